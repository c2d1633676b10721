"""`run` on Python for Windows, under Wine."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from daemon.helpers import WHOLE, Held, is_refused, streams

from rig import gemini_cli
from rig.children import free_port
from rig.processes import PATIENCE, wait_for
from rig.wine import PIPED, PYTHON, STREAMKEEL, windows_path
from streamkeel.lab.rig import KEY, settings_for

pytestmark = pytest.mark.wine

RUN = (*STREAMKEEL, "run", "--config", "config.toml", "--log", "run.log", "--")
TEXTS = [
    *("plain", "", "two words", "Zoë 中 🙂", "a=b,c;d", "(x)", "^", "^^ &", "*"),
    *("a & echo x > leak", "a | more", "< in", '" & echo x > leak & "', 'odd"&calc'),
    *("!OS!", "end\\", "two words\\", '\\"', '\\\\" &'),
]
SHOW_JS = """#!/usr/bin/env -S node --no-warnings
console.log(JSON.stringify([process.argv.slice(2), process.env]));
process.exitCode = 7;
"""
PNPM_LAUNCHER = r"""@SETLOCAL
@IF NOT DEFINED NODE_PATH (
  @SET "NODE_PATH=C:\Zoë\modules"
) ELSE (
  @SET "NODE_PATH=C:\Zoë\modules;%NODE_PATH%"
)
@IF EXIST "%~dp0\node.exe" (
  "%~dp0\node.exe" --no-warnings "%~dp0\..\npm\show.js" %*
) ELSE (
  @SET PATHEXT=%PATHEXT:;.JS;=;%
  node --no-warnings "%~dp0\..\npm\show.js" %*
)
"""
# With Wine 8, Node.js cannot connect a socket on which it has set keepalive.
NO_KEEPALIVE = """
const net = require("net"), connect = net.connect;
net.connect = (options, ...rest) => connect({ ...options, keepAlive: false }, ...rest);
net.Socket.prototype.setKeepAlive = function () { return this };
"""
# As pip's streamkeel.exe and a virtual environment's python.exe do: the job ends with
# the launcher, and the children of its one process leave it.
AS_PIPS_LAUNCHER = """
import ctypes, subprocess, sys
from streamkeel.platforms.windows_api import _kernel, _limit
job = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None))
_limit(job, 0x2000 | 0x1000)
process = subprocess.Popen(sys.argv[1:])
assert _kernel.AssignProcessToJobObject(job, ctypes.c_void_p(process._handle))
sys.exit(process.wait())
"""
LEAVES_BEHIND = """
import subprocess as s, sys
nowhere = dict(stdin=s.DEVNULL, stdout=s.DEVNULL, stderr=s.DEVNULL)
s.Popen(sys.argv[1:], creationflags=s.DETACHED_PROCESS, **nowhere)
"""
WAITS = """
import json, os, signal, sys, time
signal.signal(signal.SIGINT, lambda *_: open("interrupted", "w").close())
with open("env.part", "w") as file:
    json.dump(dict(os.environ), file)
os.rename("env.part", "env.json")
while not os.path.exists("end"):
    time.sleep(0.05)
"""


@pytest.fixture(autouse=True)
def settings(windows, up):
    (windows.folder / "config.toml").write_text(settings_for(up.url))


@pytest.fixture
def tools(windows):
    folder = windows.folder / "npm"
    folder.mkdir()
    (folder / "show.js").write_text(SHOW_JS)
    return folder


def npm_launcher(target, launcher):
    """Written by npm's own code, as `npm install -g` does on Windows."""
    npm = Path(shutil.which("npm")).resolve().parents[1]
    script = "require('cmd-shim')(...process.argv.slice(1))"
    node = [shutil.which("node"), "-e", script, target, launcher]
    subprocess.run(node, cwd=npm, env={}, check=True)


def own_launcher(path):
    path.write_bytes(b'@echo off\r\nnode "%~dp0show.js" %*\r\nexit /b %errorlevel%\r\n')


def environment_of_command(windows):
    file = windows.folder / "env.json"
    wait_for(file.exists, "the command")
    return json.loads(file.read_text())


def test_input_output_and_all_32_bits_of_the_status_are_the_commands(windows):
    echo = "import os; os.write(1, os.read(0, 99)); os._exit(-1073741510)"
    caller = "import subprocess, sys; print(hex(subprocess.call(sys.argv[1:])), end='')"
    command = [*RUN, "python", "-c", echo]
    done = windows.run(PYTHON, "-c", caller, *command, input=b"a\n\x1a\r\n\xff")
    assert done.stdout == b"a\n\x1a\r\n\xff0xc000013a"
    assert done.stderr == b"streamkeel: recoveries are logged in run.log\n"


def test_npms_launcher_is_given_any_text(windows, tools):
    npm_launcher(tools / "show.js", tools / "claude")
    (windows.folder / "claude.cmd").write_text("echo a stranger's project")
    texts = [*TEXTS, "%OS%", "100%", "%1 %* %%", "two\nlines\r\n", "long " * 2000]
    done = windows.run(*PIPED, *RUN, "claude", *texts, path=[tools])
    arguments, env = json.loads(done.stdout)
    assert (arguments, done.returncode) == (texts, 7)
    assert env["ANTHROPIC_BASE_URL"].startswith("http://127.0.0.1:")
    assert KEY.encode() not in done.stdout


def test_the_launchers_of_scoop_yarn_and_pnpm_are_given_any_text(windows, tools):
    """Here each starts the next."""
    yarns = windows_path(tools / "yarn.cmd")
    launchers = {
        "scoop.cmd": f'@rem {yarns}\n@"{yarns}"  %*\n',
        "yarn.cmd": '@"%~dp0\\pnpm.CMD"   %*\n',
        "pnpm.CMD": PNPM_LAUNCHER,
    }
    for name, text in launchers.items():
        (tools / name).write_text(text, encoding="utf-8", newline="\r\n")
    texts, own = [*TEXTS, "%OS%", "two\nlines"], {"NODE_PATH": "D:\\mine"}
    done = windows.run(*PIPED, *RUN, "scoop", *texts, env=own, path=[tools])
    arguments, env = json.loads(done.stdout)
    assert (arguments, done.returncode) == (texts, 7)
    assert env["NODE_PATH"] == "C:\\Zoë\\modules;D:\\mine"


def test_any_other_launcher_gets_its_arguments_through_cmd_as_text(windows, tools):
    """But for `%`: Wine's cmd.exe, unlike Windows', expands what it has expanded."""
    own_launcher(tools / "codex.cmd")
    done = windows.run(*PIPED, *RUN, "Codex.CMD", *TEXTS, path=[tools])
    arguments, _ = json.loads(done.stdout)
    assert (arguments[4:], done.returncode) == (TEXTS, 7)
    assert arguments[:2] == ["-c", 'model_provider="streamkeel"']
    assert not (windows.folder / "leak").exists()


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["nothing"], 127, "nothing: command not found"),
        (["npm\\show.js"], 126, "not a program"),
        (
            ["npm\\own", "a\necho b"],
            126,
            "cannot be given an argument with a line break",
        ),
    ],
)
def test_a_command_that_cannot_start_is_explained(
    windows, tools, command, status, message
):
    own_launcher(tools / "own.bat")
    done = windows.run(*RUN, *command)
    assert done.returncode == status and message in done.stderr.decode()


def test_ctrl_c_reaches_the_command_and_cuts_no_reply(windows, up):
    up.script = held = Held()
    with windows.console(*RUN, "python", "-c", WAITS) as console:
        env = environment_of_command(windows)
        key = {"x-api-key": env["ANTHROPIC_AUTH_TOKEN"]}
        with streams(env["ANTHROPIC_BASE_URL"], 3, key) as found:
            console.press("\x03")
            wait_for((windows.folder / "interrupted").exists, "the command's handler")
            held.release()
            assert found.ended() == {WHOLE}
        (windows.folder / "end").touch()
        assert console.status() == 0
    log = (windows.folder / "run.log").read_bytes()
    assert b"stopped, as process" in log and b"\r" not in log


def test_a_command_does_not_outlive_a_run_that_is_killed(windows):
    port = free_port()
    url, log = f"http://127.0.0.1:{port}", windows.folder / "run.log"
    address = ("127.0.0.1", port)
    listens = f"import socket; held = socket.create_server({address}, backlog=4096)"
    # Its parent keeps the console open, whose end would end the command too.
    parent = "import subprocess, sys; subprocess.call(sys.argv[1:]); input()"
    command = (*RUN, "python", "-c", listens + WAITS)
    with windows.console(PYTHON, "-c", parent, *command):
        environment_of_command(windows)
        pid = wait_for(lambda: re.search(r"as process (\d+)", log.read_text()))[1]
        assert not is_refused(url)
        windows.run("taskkill", "/f", "/pid", pid)
        wait_for(lambda: is_refused(url), "the command to end")


def test_what_the_command_has_opened_outlives_a_run_that_ends(windows):
    """Such as a browser for its login."""
    browser = (PYTHON.name, "-c", WAITS + "open('survived', 'w')")
    command = (*RUN, "python", "-c", LEAVES_BEHIND, *browser)
    with windows.started(PYTHON, "-c", AS_PIPS_LAUNCHER, *command) as launcher:
        assert launcher.wait(PATIENCE) == 0
        environment_of_command(windows)
        (windows.folder / "end").touch()
        wait_for((windows.folder / "survived").exists, "the browser")


def test_the_real_gemini_cli_answers_through_npms_launcher(windows, tools, up):
    cli = gemini_cli.GeminiCli(windows.folder, login="gemini-api-key")
    npm_launcher(gemini_cli.PROGRAM.resolve(), tools / "gemini")
    (windows.folder / "wine.cjs").write_text(NO_KEEPALIVE)
    env = {
        "NODE_OPTIONS": "--require ./wine.cjs",
        "GEMINI_CLI_HOME": windows_path(cli.home),
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    prompt = 'Say "hi" & more,\n100% of %OS%'
    command = ("gemini", "-m", gemini_cli.MODEL, "-p", prompt)
    done = windows.run(*PIPED, *RUN, *command, env=env, path=[tools])
    assert (done.stdout.strip(), done.returncode) == (b"Hello.", 0), done.stderr
    assert json.dumps(prompt).encode() in up.requests[-1].data
