"""The launcher as a host sees it: real processes, pipes and signals.

Tests wait for events, not for time.
"""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from rig.agy_scripts import (
    OLD_ERROR,
    REPORT,
    STREAM_ARGS,
    act_out,
    database_path,
    healthy_turn,
    history,
    install,
    prompt,
    result,
    row,
    step,
    update,
)

PLAIN = str(Path(sys.executable).with_name("streamkeel-agy"))
SUBCOMMAND = [
    sys.executable,
    "-c",
    "import sys, streamkeel.agy.cli as c; sys.exit(c.main(sys.argv[1:]))",
]
PATIENCE = 60  # only a failing test waits this long


class Host:
    def __init__(self, home):
        self.home = home
        self.binary = install(home / "bin/agy")
        self.env = {"HOME": str(home), "PATH": str(home / "bin")}
        self.process = None
        act_out(database_path(home), history())

    def spawn(self, command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(
            command, env=self.env, bufsize=0, start_new_session=True, **pipes | options
        )

    def run(self, *command, prompts=()):
        self.spawn(command)
        out, err = self.process.communicate(b"".join(map(prompt, prompts)), PATIENCE)
        return self.process.returncode, out, err.decode()

    def statuses(self, *prompts, command=(PLAIN,)):
        code, out, _ = self.run(*command, *STREAM_ARGS, prompts=prompts)
        assert code == 0
        return [
            event["result"]["status"]
            for event in map(json.loads, out.splitlines())
            if "result" in event
        ]

    def start(self, *actions):
        """Returns once the stand-in has performed the actions."""
        self.spawn([PLAIN, *STREAM_ARGS])
        self.agy_pid = self.read("init")["pid"]
        self.send([*actions, update(4, "user_input")])
        self.read("step_update")

    def send(self, actions):
        self.process.stdin.write(prompt(actions))

    def read(self, kind):
        while kind not in (event := json.loads(read_line(self.process.stdout))):
            pass
        return event[kind]

    def read_stderr(self):
        return read_line(self.process.stderr).decode().strip()

    def wait(self):
        return self.process.wait(PATIENCE)

    def configure(self, text):
        path = self.home / ".config/streamkeel/config.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def log(self):
        return (self.home / ".local/state/streamkeel/agy.log").read_text()

    def assert_no_orphan(self):
        deadline = time.monotonic() + PATIENCE
        while running_in_group(self.process.pid):
            assert time.monotonic() < deadline
            time.sleep(0.02)


def read_line(pipe):
    assert select.select([pipe], [], [], PATIENCE)[0]
    return pipe.readline()


def running_in_group(group):
    """Zombies do not count: a container may have nobody to reap them."""
    running = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, its_group = stat.read_text().rpartition(")")[2].split()[:3]
            if int(its_group) == group and state != "Z":
                running.append(int(stat.parent.name))
    return running


needs_proc = pytest.mark.skipif(
    sys.platform != "linux", reason="lists processes through /proc"
)


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path / "a home?#")  # the database's path goes into a URI
    yield host
    with host.process, suppress(ProcessLookupError):
        os.killpg(host.process.pid, signal.SIGKILL)


def test_one_response(host):
    code, out, err = host.run(PLAIN, *STREAM_ARGS, prompts=[healthy_turn()])
    assert (code, err) == (0, "")
    assert out.partition(b"\n")[2] == act_out(
        host.home / "expected.db", healthy_turn(error=None)
    )
    assert "turn at step 4: corrected" in host.log()


def test_responses_around_tool_calls_with_updates_out_of_order(host):
    rows = [
        row(4, "user_input"),
        row(5, "agent_response"),
        row(6, "tool", status=7),
        row(7, "tool"),
        row(8, "agent_response"),
    ]
    updates = [
        update(5, "agent_response", "Look", "ACTIVE"),
        update(4, "user_input"),
        update(8, "agent_response", "Found it."),
        update(7, "tool"),
        update(6, "tool", state="ERROR"),
        update(5, "agent_response", "ing. "),
    ]
    assert host.statuses([*rows, *updates, result("Looking. Found it.")]) == ["SUCCESS"]


def test_queued_prompts_and_a_new_error_with_the_old_wording(host):
    failed = [
        *step(6, "user_input"),
        *step(7, "error_message", OLD_ERROR),
        *step(8, "agent_response", "Hm"),
    ]
    assert host.statuses(healthy_turn(4), [*failed, result("Hm")], healthy_turn(9)) == [
        "SUCCESS",
        "ERROR",
        "SUCCESS",
    ]
    assert "turn at step 6: refused: rule 5" in host.log()


@pytest.mark.parametrize(
    "args",
    [STREAM_ARGS, STREAM_ARGS[2:]],
    ids=["session", "one prompt"],
)
@pytest.mark.parametrize(
    ("ending", "code"),
    [([REPORT, ["exit", 3]], 3), ([["exit", 3]], 3), ([REPORT], 0)],
)
def test_a_run_that_fails_after_its_result_prints_no_success(host, args, ending, code):
    status, out, err = host.run(PLAIN, *args, prompts=[[*healthy_turn(), *ending]])
    assert status == code
    assert out.partition(b"\n")[2] == act_out(host.home / "expected.db", healthy_turn())
    assert (REPORT[1] in err) == (REPORT in ending)
    assert "rule 8" in host.log()


def test_a_session_goes_on_after_a_reported_failure(host):
    host.start(["ignore_signals"])
    host.send([REPORT, *healthy_turn(4)])
    assert host.read("result")["status"] == "ERROR"
    assert signals_before_marker(host) == [REPORT[1]]
    host.send(healthy_turn(6))
    assert host.read("result")["status"] == "SUCCESS"


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_a_report_counts_though_stderr_cannot_be_written(host, redirection):
    shell = ["/bin/sh", "-c", f'"$@" {redirection}', "sh", PLAIN]
    turn = [["stderr", "noise " * 50_000], REPORT, *healthy_turn()]
    assert host.statuses(turn, command=shell) == ["ERROR"]
    assert "AGY_ERROR" in host.log()


def test_the_binary_replaced_in_mid_run(host):
    host.start()
    host.send(healthy_turn(4))
    assert host.read("result")["status"] == "SUCCESS"
    install(host.home / "update", "#!/bin/sh\n").replace(host.binary)
    host.send(healthy_turn(6))
    assert host.read("result")["status"] == "ERROR"
    assert "rule 7" in host.log()


def test_rows_in_the_wal_are_read_and_no_file_changes(host):
    database = database_path(host.home)
    files = [database, database.with_suffix(".db-wal")]
    *steps, ending = healthy_turn()
    # Killed, the stand-in leaves its WAL behind.
    # A reader that could write would fold it in on closing.
    host.run(host.binary, *STREAM_ARGS, prompts=[[*steps, ["die", signal.SIGKILL]]])
    contents = [file.read_bytes() for file in files]
    assert contents[1]
    streamed = [action for action in steps if action[0] == "event"]
    host.start()
    host.send([*streamed, ending])
    assert host.read("result")["status"] == "SUCCESS"
    host.send([["die", signal.SIGKILL]])
    host.wait()
    assert [file.read_bytes() for file in files] == contents


@pytest.mark.parametrize(
    ("ending", "code"),
    [(["exit", 3], 3), (["die", signal.SIGKILL], -9), (["die", signal.SIGPIPE], -13)],
)
def test_output_and_exit_status_are_agys(host, ending, code):
    text = "\x00\xff\r\n" * 100_000 + "no newline"
    status, out, err = host.run(
        PLAIN, *STREAM_ARGS, prompts=[[["print", text], ending]]
    )
    assert (status, out.partition(b"\n")[2], err) == (code, text.encode("latin-1"), "")


def test_a_closed_stdin_is_no_obstacle(host):
    install(host.binary, "#!/bin/sh\necho hello\n")
    assert host.run("/bin/sh", "-c", '"$@" <&-', "sh", PLAIN, *STREAM_ARGS) == (
        0,
        b"hello\n",
        "",
    )


def test_a_tool_left_running_does_not_keep_the_launcher(host):
    host.start(["start_tool"])
    host.send([["print", "last words\n"], ["exit", 0]])
    assert host.wait() == 0
    assert host.process.stdout.read() == b"last words\n"


def test_agy_learns_that_the_host_has_stopped_reading(host):
    host.start()
    host.process.stdout.close()
    host.send([["print", "x" * 20_000]] * 100)
    assert host.wait() == -signal.SIGPIPE


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_lost_to_a_full_disk_is_no_success(host):
    install(host.binary, "#!/bin/sh\necho hello\n")
    code, _, err = host.run(
        "/bin/sh", "-c", '"$@" >/dev/full', "sh", PLAIN, *STREAM_ARGS
    )
    assert code == 1
    assert "No space left" in err


def test_forgetting_the_dashes_gets_a_hint(host):
    code, _, err = host.run(*SUBCOMMAND, "-p", "hi")
    assert code == 2
    assert "arguments for agy go after --" in err


def test_a_host_that_signals_and_reads_no_more_is_not_kept_waiting(host):
    install(
        host.binary,
        f"#!{sys.executable}\nimport os\nos.write(2, b'up\\n')\n"
        "while 1: os.write(1, b'x' * 9999)",
    )
    host.spawn([PLAIN, *STREAM_ARGS])
    assert host.read_stderr() == "up"
    assert select.select([host.process.stdout], [], [], PATIENCE)[0]
    host.process.terminate()
    assert host.wait() == -signal.SIGTERM


@needs_proc
@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_interrupts_agy(host, send, number):
    host.start()
    send(host.process.pid, number)
    assert host.read("result")["error"] == "interrupted"
    assert host.wait() == 1
    assert host.process.stderr.read().decode() == f"{number.name}\n"
    host.assert_no_orphan()


def signals_before_marker(host):
    """Signals are passed on in order, so a duplicate would come before the marker."""
    os.kill(host.process.pid, signal.SIGUSR1)
    return list(iter(host.read_stderr, "SIGUSR1"))


def test_each_signal_arrives_once_however_it_was_sent(host):
    host.start(["ignore_signals"])
    for send in (os.killpg, os.kill, os.kill, os.killpg, os.killpg, os.kill):
        send(host.process.pid, signal.SIGINT)
        assert host.read_stderr() == "SIGINT"
        assert signals_before_marker(host) == []


def test_a_signal_cancels_the_turn_even_if_agy_carries_on(host):
    host.start(["ignore_signals"])
    host.process.send_signal(signal.SIGINT)
    assert host.read_stderr() == "SIGINT"
    host.send(healthy_turn())
    assert host.read("result")["status"] == "ERROR"
    assert "rule 1" in host.log()


@needs_proc
def test_ctrl_c_at_a_terminal(host):
    keyboard, terminal = pty.openpty()
    take_terminal = (
        "import os, sys, fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY)\n"
    )
    take_terminal += "os.execv(sys.argv[1], sys.argv[1:])"
    host.spawn(
        [sys.executable, "-c", take_terminal, PLAIN, *STREAM_ARGS], stdin=terminal
    )
    os.close(terminal)
    with open(keyboard, "wb", buffering=0) as keys:
        keys.write(prompt([["ignore_signals"], update(4, "user_input")]))
        host.read("step_update")
        keys.write(b"\x03")
        assert host.read_stderr() == "SIGINT"
        assert signals_before_marker(host) == []
        keys.write(b"\x04")
        assert host.wait() == 0
    host.assert_no_orphan()


@needs_proc
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_hosts_escalation_leaves_no_orphan(host, send):
    host.start(["ignore_signals"])
    host.send([["await_file", str(host.home / "never")]])
    assert host.agy_pid in running_in_group(host.process.pid)
    for number in (signal.SIGINT, signal.SIGTERM):
        send(host.process.pid, number)
        assert host.read_stderr() == number.name
        assert signals_before_marker(host) == []
    send(host.process.pid, signal.SIGKILL)
    assert host.wait() == -signal.SIGKILL
    host.assert_no_orphan()


@pytest.mark.parametrize("command", [[PLAIN], [*SUBCOMMAND, "--"]])
def test_anything_but_stream_json_becomes_agy(host, command):
    install(host.binary, '#!/bin/sh\nprintf "%s|" $$ "$@"; exit 7\n')
    code, out, err = host.run(
        *command, "explain", "--binary", "a b", "--", "", "--help"
    )
    assert (code, out.decode(), err) == (
        7,
        f"{host.process.pid}|explain|--binary|a b|--||--help|",
        "",
    )


@pytest.mark.parametrize("args", [[], STREAM_ARGS])
def test_agy_inherits_no_signal_settings_of_ours(host, args):
    install(host.binary, "#!/bin/sh\nkill -PIPE $$\n")
    assert host.run(PLAIN, *args)[0] == -signal.SIGPIPE


def test_the_launcher_does_not_find_itself(host):
    (host.home / "link").mkdir()
    (host.home / "link/agy").symlink_to(PLAIN)
    install(host.home / "copy/agy", Path(PLAIN).read_text())
    install(host.home / "wrapper/agy", f'#!/bin/sh\nexec {PLAIN} "$@"\n')
    host.env["PATH"] = os.pathsep.join(
        str(host.home / name) for name in ("link", "copy", "wrapper", "bin")
    )
    assert host.statuses(healthy_turn(), command=["agy"]) == ["SUCCESS"]
    host.binary.unlink()
    code, out, err = host.run("agy", "--version")
    assert (code, out) == (127, b"")
    assert "is this launcher" in err


@pytest.mark.parametrize("args", [[], STREAM_ARGS])
def test_an_agy_that_cannot_run_is_named(host, args):
    install(host.binary, "not a program")
    assert host.run(PLAIN, *args) == (
        126,
        b"",
        f"streamkeel agy: cannot run {host.binary}: Exec format error\n",
    )
    host.binary.unlink()
    code, _, err = host.run(PLAIN, *args)
    assert code == 127
    assert "agy is not on PATH" in err


def test_options_and_settings_choose_the_binary_and_the_log(host):
    moved = host.binary.rename(host.home / "elsewhere")
    config = host.home / "other.toml"
    config.write_text('[agy]\nbinary = "~/elsewhere"\nlog_file = "~/logs/agy"')
    assert host.statuses(
        healthy_turn(4), command=[*SUBCOMMAND, "--config", config, "--"]
    ) == ["SUCCESS"]
    assert "corrected" in (host.home / "logs/agy").read_text()
    host.configure('[agy]\nbinary = "/absent"\nconversations = ["other"]')
    assert host.statuses(
        healthy_turn(6), command=[*SUBCOMMAND, "--binary", moved, "--"]
    ) == ["ERROR"]


@pytest.mark.parametrize(
    "text", ["[agy", '[agy]\nconversation = ["other"]', "[agy]\nbinary = 1"]
)
def test_broken_settings_run_agy_with_no_corrections(host, text):
    host.configure(text)
    code, out, err = host.run(PLAIN, *STREAM_ARGS, prompts=[healthy_turn()])
    assert code == 0
    assert out.partition(b"\n")[2] == act_out(host.home / "expected.db", healthy_turn())
    assert "config.toml" in err
    assert "no corrections" in err


def test_a_slip_elsewhere_in_the_settings_does_not_lose_the_binary(host):
    host.binary.rename(host.home / "elsewhere")
    host.configure('lisen = 1\n[agy]\nbinary = "~/elsewhere"')
    assert host.statuses(healthy_turn()) == ["ERROR"]


def test_an_unwritable_log_goes_to_stderr(host):
    host.configure('[agy]\nlog_file = "~/bin"')
    _, out, err = host.run(PLAIN, *STREAM_ARGS, prompts=[healthy_turn()])
    assert b'"SUCCESS"' in out
    assert "corrected" in err
    assert "cannot write to" in err
