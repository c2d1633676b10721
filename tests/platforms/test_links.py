"""Wine pretends to make a link, so Windows' refusal is imitated here."""

from pathlib import Path

import pytest

from streamkeel.clients.gemini_cli_home import home_with_login
from streamkeel.clients.gemini_cli_settings import SettingsFile
from streamkeel.config.settings import SettingsError


def test_without_the_right_to_link_gemini_cli_is_not_started(tmp_path, monkeypatch):
    def refuse(*_, **__):
        error = OSError(22, "A required privilege is not held by the client")
        error.winerror = 1314
        raise error

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(Path, "symlink_to", refuse)
    settings = SettingsFile(tmp_path / ".gemini" / "settings.json")
    with pytest.raises(SettingsError, match=r'to "gemini-api-key" in .*Developer Mode'):
        home_with_login(tmp_path, settings, "gemini-api-key")
