"""Settings and keys as Notepad and PowerShell save them."""

import pytest

from rig.processes import CONFIG_NAME
from rig.relay import pair
from streamkeel.config import settings
from streamkeel.config.keys import read_key
from streamkeel.config.settings import SettingsError


def save(path, text, encoding):
    path.write_text("\ufeff" + text, encoding, newline="\r\n")
    return path


def test_settings_and_keys_may_have_a_mark(tmp_path):
    key = save(tmp_path / "Zoë's key", "a-key\n", "utf-8")
    file = save(tmp_path / CONFIG_NAME, f'client_key_file = "{key}"\n', "utf-8")
    named = settings.load(file).client_key_file
    assert read_key("client_key", None, named, {}) == "a-key"


def test_utf_16_is_refused_by_name(tmp_path):
    file = save(tmp_path / CONFIG_NAME, "[log]\n", "utf-16-le")
    with pytest.raises(SettingsError, match="not UTF-8"):
        settings.load(file)
    with pytest.raises(SettingsError, match="not UTF-8"):
        read_key("client_key", None, str(file), {})


def test_pair_adds_to_settings_from_notepad(tmp_path):
    file = save(tmp_path / CONFIG_NAME, "# Zoë\n", "utf-8")
    assert pair(tmp_path, "127.0.0.1").returncode == 0
    assert file.read_bytes().startswith("# Zoë\r\n".encode())
    assert settings.load(file).relay.listen


def test_utf_16_after_utf_8_is_explained():
    added = "[log]\r\n".encode("utf-16-le").decode()
    with pytest.raises(SettingsError, match="line 2 is UTF-16"):
        settings.parse(f"# mine\n{added}")


@pytest.mark.parametrize(
    "path", [r"C:\Users\me\key", r"D:\team\file", r"~\relay", r"\\server\bin", r".\t"]
)
def test_a_backslash_between_double_quotes_is_explained(path):
    with pytest.raises(SettingsError, match=r"line 2: .* single quotes"):
        settings.parse(f'\nclient_key_file = "{path}"')
    assert settings.parse(f"client_key_file = '{path}'").client_key_file == path
    doubled = path.replace("\\", "\\\\")
    text = f'client_key_file = "{doubled}\\u00eb" # file = "{path}"'
    assert settings.parse(text).client_key_file == path + "ë"
