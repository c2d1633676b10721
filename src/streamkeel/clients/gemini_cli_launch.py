"""How `run` sets Gemini CLI up.

The environment wins over any `.env` file, but a saved login wins over the environment.
With a key for the Gemini API or Vertex AI the CLI goes where it is told, and with any
other login it goes straight to Google.
"""

import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

from streamkeel.clients.gemini_cli_home import home_with_login, own_home
from streamkeel.clients.gemini_cli_settings import FOLDER, LOGIN, SETTINGS, SettingsFile
from streamkeel.clients.launch import Doorway, Launch
from streamkeel.config.settings import SettingsError
from streamkeel.platforms import HAS_SEATBELT
from streamkeel.platforms.folders import managed_folder

_API_KEY, _VERTEX = "gemini-api-key", "vertex-ai"
_KEY_VARIABLES = {_API_KEY: "GEMINI_API_KEY", _VERTEX: "GOOGLE_API_KEY"}
PROGRAMS = ("gemini", "gemini.js", "gemini-cli")
_SANDBOX_OPTION = re.compile(r"--sandbox(=true)?|-[dy]*s[dy]*")
_OFF = ("", "0", "false", "none")


def prepare(launch: Launch, position: int, doorway: Doorway) -> Launch:
    after = launch.command[position + 1 :]
    arguments = list(takewhile(lambda word: word != "--", after))
    env = dict(launch.env)
    own = own_home(env)
    system, defaults = _system_files(env)
    project = SettingsFile(Path.cwd() / FOLDER / SETTINGS)
    user = SettingsFile(own / FOLDER / SETTINGS)
    files = [system, project, user, defaults]  # the first wins
    _refuse_sandbox(arguments, env, files)
    _refuse_other_logins(files, above_user=[system, project])

    # The CLI ignores a file that it does not trust, so any of these may be the one.
    logins = [file.get(*LOGIN) for file in files]
    if user.get(*LOGIN) not in (_API_KEY, _VERTEX):
        login = _VERTEX if _enforced(files) == _VERTEX else _API_KEY
        logins.append(login)
        env["GEMINI_CLI_HOME"] = str(home_with_login(own, user, login))
        trust = own / FOLDER / "trustedFolders.json"
        env.setdefault("GEMINI_CLI_TRUSTED_FOLDERS_PATH", str(trust))
    env["GEMINI_CLI_AUTH_OVERRIDE"] = ""  # it would win over the saved login
    env["GOOGLE_GEMINI_BASE_URL"] = env["GOOGLE_VERTEX_BASE_URL"] = doorway.url
    for kind, variable in _KEY_VARIABLES.items():
        if kind in logins:  # with both keys, it would print warnings
            env[variable] = doorway.key
    return Launch(launch.command, env)


def _system_files(env: Mapping[str, str]) -> tuple[SettingsFile, SettingsFile]:
    folder = managed_folder("gemini-cli", on_macos="GeminiCli")
    system = Path(env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or folder / SETTINGS)
    defaults = env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
    beside = system.with_name("system-defaults.json")
    return SettingsFile(system), SettingsFile(Path(defaults or beside))


def _enforced(files: list[SettingsFile]) -> object:
    given = (file.get("security", "auth", "enforcedType") for file in files)
    return next(filter(None, given), None)


def _refuse_other_logins(
    files: list[SettingsFile], *, above_user: list[SettingsFile]
) -> None:
    for file in files:
        names = ["enforcedType"]
        if file in above_user:
            names.append("selectedType")
        for name in names:
            login = file.get("security", "auth", name)
            if login and login not in (_API_KEY, _VERTEX):
                advice = f'remove it, or set it to "{_API_KEY}"'
                if file.path.parent.parent == Path.cwd():
                    advice += ", or start in another folder"
                raise SettingsError(
                    f"{file.path} sets security.auth.{name} to a login that would keep "
                    f"Gemini CLI from this gateway; {advice}"
                )


def _refuse_sandbox(
    arguments: list[str], env: Mapping[str, str], files: list[SettingsFile]
) -> None:
    source, sandbox = _sandbox(arguments, env, files)
    sandbox = str(sandbox).strip().lower()
    is_seatbelt = HAS_SEATBELT and sandbox in ("1", "true", "sandbox-exec")
    if sandbox in _OFF or is_seatbelt or env.get("SANDBOX"):
        return  # it runs on this machine's network
    raise SettingsError(
        f"{source} puts Gemini CLI in a container, which cannot reach this gateway; "
        "turn the sandbox off, or use `streamkeel serve` where it can be reached"
    )


def _sandbox(
    arguments: list[str], env: Mapping[str, str], files: list[SettingsFile]
) -> tuple[str, object]:
    """What decides on the sandbox, and how."""
    for word in arguments:
        if _SANDBOX_OPTION.fullmatch(word):
            return f"`{word}`", True
    if named := env.get("GEMINI_SANDBOX", "").strip():
        return "GEMINI_SANDBOX", named
    if {"--no-sandbox", "--sandbox=false"} & set(arguments):
        return "", False
    for file in files:
        setting = file.get("tools", "sandbox")
        if isinstance(setting, dict):
            setting = bool(setting.get("enabled")) and setting.get("command", True)
        if setting is not None:
            return f"tools.sandbox in {file.path}", setting
    return "", False
