"""The real Claude Code in a terminal, through `streamkeel run`.

The interactive client also tries its vendor's hosts, so it runs in a network namespace
that has only loopback. The scripted upstream stays in the test, with a listener that
was made inside.

    with interactive(Claude("2.1.358", tmp_path), script, settings_for) as terminal:
        terminal.enter("Hello")
        terminal.wait_for("Hi there")
"""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import trio

from rig.children import Unavailable
from rig.processes import PATIENCE, STREAMKEEL, in_thread, wait_for
from streamkeel.lab.rig import KEY
from streamkeel.lab.upstream import ScriptedUpstream
from streamkeel.server.listen import accept_forever, url_of

_ISOLATED = ("unshare", "--map-root-user", "--net")
_SOCKET = "tmux.sock"  # relative, as a socket's whole path must be short
# Runs in the namespace: hands a listener out, and becomes tmux's server.
_INSIDE = f"""
import os, socket, subprocess, sys
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
listener = socket.create_server(("127.0.0.1", 0))
with socket.socket(fileno=int(sys.argv[1])) as way_out:
    socket.send_fds(way_out, [b"."], [listener.fileno()])
os.execvp("tmux", ["tmux", "-u", "-S", "{_SOCKET}", "-f", "/dev/null", "-D"])
"""
_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


class Terminal:
    """A tmux pane to type into and to read. `upstream` is the scripted one."""

    def __init__(self, home, env, upstream):
        self.upstream = upstream
        self._home = home
        self._env = env

    def tmux(self, *arguments, check=True):
        # Without -N it could start a server of its own, outside the namespace.
        return subprocess.run(
            ["tmux", "-u", "-N", "-S", _SOCKET, *map(str, arguments)],
            cwd=self._home,
            env=self._env,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
            check=check,
        )

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p").stdout

    def wait_for(self, text):
        """The screen, once it shows `text`."""
        try:
            wait_for(lambda: text in self.screen, repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error} in:\n{self.screen}") from None
        return self.screen

    def press(self, *keys):
        """By tmux's names, such as Enter, Escape or Down."""
        self.tmux("send-keys", *keys)

    def enter(self, line):
        """An Enter that came with the text would be taken for part of a paste."""
        self.tmux("send-keys", "-l", "--", line)
        self.wait_for(line)
        self.press("Enter")


@contextmanager
def interactive(claude, script, settings, *options, client_settings=None, **env):
    """A `Terminal` at Claude Code's prompt. Raises `Unavailable` if there can be none.

    `settings(url)` gives the gateway's TOML for the upstream's URL. `options` go to
    the client, and `client_settings` into its settings.json.
    """
    _check_tools()
    _skip_first_questions(claude)
    (claude.home / "settings.json").write_text(json.dumps(client_settings or {}))
    config = claude.home / "streamkeel.toml"
    usual = {"PATH": _PATH, "LANG": "C.UTF-8", "SHELL": "/bin/sh", "UPSTREAM_KEY": KEY}
    env = {**claude.environment(), **usual, **env}
    upstream = ScriptedUpstream(script)

    async def accept():
        async with trio.open_nursery() as nursery:
            await accept_forever(listener, upstream.handle, nursery)

    with _namespace(claude.home, env) as listener, in_thread(accept):
        config.write_text(settings(url_of(listener)))
        terminal = Terminal(claude.home, env, upstream)
        keep_last_screen = ("set-option", "-g", "remain-on-exit", "on")
        wait_for(lambda: not terminal.tmux(*keep_last_screen, check=False).returncode)
        terminal.tmux(
            *("new-session", "-d", "-x", 140, "-y", 60, "-c", claude.folder),
            *(*STREAMKEEL, "run", "--quiet", "--config", config, "--"),
            *(claude.program, *options),
        )
        terminal.wait_for("❯")
        yield terminal


def _check_tools():
    for program in ("tmux", "unshare", "ip"):
        if not shutil.which(program, path=_PATH):
            raise Unavailable(f"{program} is not installed")
    trial = subprocess.run(
        [*_ISOLATED, "ip", "link", "set", "lo", "up"],
        env={"PATH": _PATH},
        capture_output=True,
        text=True,
    )
    if trial.returncode:
        raise Unavailable(f"no network namespace can be made: {trial.stderr.strip()}")


def _skip_first_questions(claude):
    answers = {
        "hasCompletedOnboarding": True,
        "theme": "dark",
        "projects": {str(claude.folder): {"hasTrustDialogAccepted": True}},
    }
    (claude.home / ".claude.json").write_text(json.dumps(answers))


@contextmanager
def _namespace(home, env):
    """Gives a listener on its loopback. The end of tmux hangs up on all inside."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        server = subprocess.Popen(
            [*_ISOLATED, sys.executable, "-c", _INSIDE, str(theirs.fileno())],
            cwd=home,
            env=env,
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
        try:
            theirs.close()
            ours.settimeout(PATIENCE)
            _, [descriptor], _, _ = socket.recv_fds(ours, 1, 1)
            with socket.socket(fileno=descriptor) as listener:
                listener.setblocking(False)
                yield listener
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(5)
            server.kill()
            server.wait()
