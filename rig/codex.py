"""Runs the real Codex under `streamkeel run`, with an empty environment."""

from rig.claude import CACHE, run_client
from rig.processes import STREAMKEEL, environment

VERSION = "0.177.4"
PROGRAM = CACHE / f"codex-{VERSION}/node_modules/.bin/codex"
EXEC = ("exec", "--json", "--skip-git-repo-check", "-s", "danger-full-access")
OFFLINE = """
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
"""


class Codex:
    """Its home and its working folder are under `scratch`."""

    def __init__(self, scratch):
        self.scratch = scratch
        self.folder, self.home = scratch / "project", scratch / ".codex"
        self.folder.mkdir(parents=True)
        self.home.mkdir()
        (self.home / "config.toml").write_text(OFFLINE)

    async def ask(self, settings, *arguments, seconds=120):
        """One `codex exec`, through a gateway with these `settings`."""
        config = self.scratch / "gateway.toml"
        config.write_text(settings)
        command = [*STREAMKEEL, "run", "--config", config, "--", PROGRAM]
        command += [*EXEC, *arguments]
        env = environment(self.scratch)
        return await run_client(command, env, self.folder, seconds)


def messages(outcome):
    """The model's. Without `--json`, Codex prints only the last."""
    items = [e["item"] for e in outcome.events if e["type"] == "item.completed"]
    return [item["text"] for item in items if item["type"] == "agent_message"]


def complaint(outcome):
    """What a failed turn is blamed on."""
    [failed] = [event for event in outcome.events if event["type"] == "turn.failed"]
    return failed["error"]["message"]
