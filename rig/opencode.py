"""Runs the real OpenCode headless, with an empty environment and a scratch home."""

import json

from rig.claude import CACHE, run_client
from rig.processes import STREAMKEEL, environment

VERSION = "1.19.5"
PROGRAM = CACHE / f"opencode-{VERSION}/node_modules/opencode-ai/bin/opencode.exe"
RUN = ("run", "--title", "test", "--format", "json")
OFFLINE = {
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "npm_config_offline": "true",  # or it installs its plugin kit
}


def project_in(scratch):
    folder = scratch / "project"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


async def ask_opencode(scratch, url, prompt, seconds=180):
    """Set up by hand, for a gateway that is already running."""
    options = {"baseURL": f"{url}/v1", "apiKey": "dummy"}
    settings = json.dumps({"provider": {"anthropic": {"options": options}}})
    env = {**_environment(scratch), "OPENCODE_CONFIG_CONTENT": settings}
    command = [PROGRAM, *RUN, "-m", "anthropic/claude-sonnet-4-6", prompt]
    return await run_client(command, env, project_in(scratch), seconds)


async def run_opencode(scratch, settings, *arguments, env=None, seconds=180):
    """Under `streamkeel run`, through a gateway with these `settings`."""
    folder, config = project_in(scratch), scratch / "gateway.toml"
    config.write_text(settings)
    command = [*STREAMKEEL, "run", "--config", config, "--", PROGRAM, *RUN, *arguments]
    env = {**_environment(scratch), **(env or {})}
    return await run_client(command, env, folder, seconds)


def printed(outcome):
    texts = (event for event in outcome.events if event["type"] == "text")
    return "".join(event["part"]["text"] for event in texts)


def _environment(scratch):
    return {**environment(scratch), "TMPDIR": str(scratch), **OFFLINE}
