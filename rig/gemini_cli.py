"""Runs the real Gemini CLI headless under `streamkeel run`, with a scratch home."""

import json

from rig.claude import CACHE, run_client
from rig.processes import STREAMKEEL, environment

VERSION = "0.72.0"
PROGRAM = CACHE / f"gemini-{VERSION}/node_modules/.bin/gemini"
MODEL = "gemini-3.8-flash"
OFFLINE = {
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "advanced": {"autoConfigureMemory": False},
}


class GeminiCli:
    """Its home and its working folder are under `scratch`. It has a saved `login`."""

    def __init__(self, scratch, login=None):
        if not PROGRAM.exists():
            package = f"@google/gemini-cli@{VERSION}"
            install = f"npm install --prefix .cache/gemini-{VERSION} {package}"
            raise FileNotFoundError(f"Gemini CLI {VERSION} is missing; run: {install}")
        self.scratch = scratch
        self.home, self.folder = scratch / "home", scratch / "project"
        self.settings = self.home / ".gemini" / "settings.json"
        self.settings.parent.mkdir(parents=True)
        self.folder.mkdir()
        saved = dict(OFFLINE)
        if login:
            saved["security"] = {"auth": {"selectedType": login}}
        self.settings.write_text(json.dumps(saved))

    def command(self, gateway_settings, *options):
        config = self.scratch / "config.toml"
        config.write_text(gateway_settings)
        run = [*STREAMKEEL, "run", "--quiet", "--config", config]
        return [*run, "--", PROGRAM, *options]

    def environment(self, **more):
        env = {"TMPDIR": str(self.scratch), "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        return environment(self.home, **env | more)

    async def ask(self, gateway_settings, prompt, *options, seconds=120, **env):
        """One turn. Pass "--resume" for the next, and "-m" to skip the CLI's router."""
        options = ("--yolo", "-o", "stream-json", "-p", prompt, *options)
        command = self.command(gateway_settings, *options)
        return await run_client(command, self.environment(**env), self.folder, seconds)


def printed(outcome):
    said = (event for event in outcome.events if event.get("role") == "assistant")
    return "".join(event["content"] for event in said)


def result(outcome):
    """Its own last word, which can be an error although the exit status is 0."""
    [last] = [event for event in outcome.events if event["type"] == "result"]
    return last
