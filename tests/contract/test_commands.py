"""`streamkeel replay` and `streamkeel demo`, as people run them."""

import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from contract.streams import FOLDER

from rig.processes import PATIENCE, STREAMKEEL, environment, send
from streamkeel import cli
from streamkeel.core import marks
from streamkeel.core.reply import Reply
from streamkeel.lab.client import question
from streamkeel.lab.frames import frames

FILE = FOLDER / "gemini" / "thinking_text.sse"
BODY = FILE.read_bytes()
IN_TEXT = BODY.index(b" grip.")


@pytest.fixture
def command(capsys, monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["streamkeel", *map(str, words)])
        try:
            status = cli.main()
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@contextmanager
def started(scratch, *words, program=STREAMKEEL, **env):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell starts a background job with SIGINT ignored, which children would inherit.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*program, *map(str, words)],
        cwd=scratch,
        env=environment(scratch, **env),
        **options,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def url_from(process):
    return next(
        found[0]
        for line in process.stdout
        if (found := re.search(r"http://127\.0\.0\.1:\d+", line))
    )


def stop(process, how):
    process.send_signal(how)
    out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, err) == (0, "")
    return out


def test_a_healthy_stream(command):
    done = command("replay", FILE)
    assert done.status == 0
    assert done.out.startswith(f"upstream: gemini, all {len(BODY)} bytes\n")
    assert 'text "Keels add grip."' in done.out
    assert done.out.endswith("outcome:  clean, 1 attempt\ncontract: kept\n")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("reset", "connection was lost"),
        ("eof", "stream ended early"),
        ("stall", "went silent"),
        ("error", "sent a malformed frame"),  # the half frame comes first
        ("garbage", "sent a malformed frame"),
    ],
)
def test_a_fault_shows_the_terminal_sequence(command, fault, cause):
    done = command(
        "replay",
        FILE,
        "--cut-at",
        IN_TEXT,
        "--fault",
        fault,
        "--stop-reason",
        "end_turn",
    )
    assert done.status == 0
    assert f"[streamkeel: the upstream {cause}; this reply is incomplete]" in done.out
    assert re.search(r"message_delta +end_turn", done.out)


def test_recovery_mends_it(command):
    done = command("replay", FILE, "--cut-at", IN_TEXT, "--recover")
    assert re.findall(r'delta +1 text "(.*)"', done.out) == ["Keels add", " grip."]
    assert (
        "outcome:  recovered (the upstream connection was lost), 2 attempts" in done.out
    )


def test_an_early_fault_shows_the_http_error(command):
    done = command("replay", FILE, "--cut-at", 0)
    assert done.status == 0
    assert "HTTP 502, retry-after: 1" in done.out
    assert "api_error" in done.out


def test_a_sweep_counts_every_run(command):
    done = command("replay", FILE, "--sweep", "--step", 10)
    points = len(BODY) // 10 + 1
    assert done.status == 0
    assert [sum(map(int, row.split()[1:])) for row in done.out.splitlines()[2:-1]] == [
        points
    ] * 5
    assert done.out.endswith(f"contract: kept in all {5 * points} runs\n")


def test_a_gateway_that_hides_a_failure_is_caught(command, monkeypatch):
    monkeypatch.setattr(marks, "notice", lambda cause: "")
    once = command("replay", FILE, "--cut-at", IN_TEXT)
    swept = command("replay", FILE, "--sweep", "--fault", "eof", "--step", 50)
    assert (once.status, swept.status) == (1, 1)
    assert "contract: BROKEN, rule 9" in once.out
    assert re.search(r"BROKEN by --fault eof --cut-at \d+, rule 9", swept.out)


def test_control_characters_stay_text(command, tmp_path):
    (path := tmp_path / "bell.sse").write_bytes(
        b"".join(frames("openai", ["\x1b[2J\x9b31m\x07\r\u202e\x7f é"]))
    )
    done = command("replay", path)
    assert r"\u001b[2J\x9b31m\u0007\r\u202e\x7f é" in done.out
    assert done.out.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "saved",
    [
        BODY.replace(b"\r\n", b"\n"),
        b"\xef\xbb\xbf" + BODY,
        b"\r\n\r\n" + BODY + b"\r\n",
        BODY.rstrip(),
    ],
    ids=["LF", "BOM", "blank lines", "no last line end"],
)
def test_a_file_as_an_editor_saves_it(command, tmp_path, saved):
    (path := tmp_path / "saved.sse").write_bytes(saved)
    out = command("replay", path).out
    assert "".join(re.findall(r'delta +1 text "(.*)"', out)) == "Keels add grip."
    assert out.endswith("outcome:  clean, 1 attempt\ncontract: kept\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.sse"], "missing.sse: No such file"),
        ([FOLDER], "Is a directory"),
        ([FOLDER / "README.md"], "no `data:` line"),
        ([FILE, "--cut-at", 9999], f"from 0 to {len(BODY)}"),
        ([FILE, "--cut-at", -1], f"from 0 to {len(BODY)}"),
        ([FILE, "--fault", "flood"], "invalid choice"),
        ([FILE, "--sweep", "--cut-at", 0], "--sweep cannot be used with --cut-at"),
        ([FILE, "--sweep", "--step", 0], "--step must be 1 or more"),
        ([FILE, "--port", 0], "--port needs --serve"),
        ([FILE, "--serve", "--port", 70000], "not a port"),
        ([FILE, "--real-time"], "--real-time is for a .jsonl recording"),
        (["a.jsonl", "--fault", "eof"], "--fault is for a response body"),
        (["missing.jsonl", "--real-time"], "missing.jsonl: No such file"),
    ],
)
def test_bad_input_is_named(command, words, message):
    done = command("replay", *words)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


@pytest.mark.parametrize("words", [("replay", FILE), ("demo",)], ids=["replay", "demo"])
def test_a_port_that_is_taken(command, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command(*words, "--serve", "--port", taken.getsockname()[1])
    assert done.status == 2
    assert "cannot listen on 127.0.0.1" in done.err


def test_serving_a_broken_stream_and_then_a_whole_one(tmp_path):
    with started(
        tmp_path, "replay", FILE, "--serve", "--cut-at", IN_TEXT, "--recover"
    ) as process:
        url = url_from(process)
        first, second = (
            send(url, question(), path="/any?key=secret") for _ in range(2)
        )
        assert (first.complete, BODY[:IN_TEXT].startswith(first.body)) == (False, True)
        assert (second.complete, second.body) == (True, BODY)
        assert stop(process, signal.SIGINT) == "request for /any\n" * 2


def test_a_terminal_that_shows_only_ascii(tmp_path):
    path = FOLDER / "openai" / "reasoning_text.sse"
    with started(tmp_path, "replay", path, PYTHONIOENCODING="ascii") as process:
        assert r"\u9f99\u9aa8" in process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == 0


def test_a_reader_that_leaves_causes_no_traceback(tmp_path):
    with started(tmp_path, "replay", FILE, "--sweep") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(PATIENCE)) == ("", 141)


def test_the_demo(tmp_path):
    with started(tmp_path, "demo", HTTP_PROXY="not a proxy") as process:
        out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, err) == (0, "")
    assert re.findall(r"^   without +(\w+)", out, re.MULTILINE) == ["BROKEN"] * 6
    assert re.findall(r"^   with +(\w+)", out, re.MULTILINE) == ["WHOLE"] * 5 + [
        "ENDED"
    ]
    assert re.search(
        r"cut three times.*\n.*\n.*WHOLE +39 of 39 words.*in 4 attempts", out
    )
    assert re.search(r"thinks for longer.*\n.*\n.*WHOLE +39 of 39.*in 3 attempts", out)
    assert re.search(r"call takes longer.*\n.*\n.*byte for byte, in 3 attempts", out)
    assert re.search(r"relay pair.*\n.*\n.*byte for byte, in 1 attempt, over", out)
    assert max(map(len, out.splitlines())) <= 80


def test_the_demo_reports_what_happens_even_if_the_gateway_fails(command, monkeypatch):
    monkeypatch.setattr(Reply, "cut", lambda *_: None)
    done = command("demo")
    assert done.status == 1
    assert re.search(r"stays down\n.*\n   with +BROKEN", done.out)


def test_the_demo_keeps_a_gateway_up(tmp_path):
    with started(tmp_path, "demo", "--serve") as process:
        url = url_from(process)
        assert "<title>" in send(url, method="GET", path="/").body.decode()
        assert send(
            url, question(model="claude-opus-5-6", max_tokens=1000)
        ).text.startswith("A keel is")
        stop(process, signal.SIGTERM)


@pytest.mark.parametrize(
    "words",
    [("replay", FOLDER / "anthropic" / "server_tool.sse", "--sweep"), ("demo",)],
)
def test_ctrl_c_causes_no_traceback(tmp_path, words):
    with started(tmp_path, *words) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=PATIENCE)[1], process.returncode) == (
            "",
            130,
        )


CTRL_C_IN_A_FINALIZER = """
import signal, sys, weakref
from streamkeel import cli
from streamkeel.lab import replay_run

def open_rig(*arguments, real=replay_run.open_rig):
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
    return real(*arguments)

replay_run.open_rig = open_rig
sys.exit(cli.main())
"""


def test_ctrl_c_is_not_lost_where_python_ignores_exceptions(tmp_path):
    program = (sys.executable, "-c", CTRL_C_IN_A_FINALIZER)
    with started(tmp_path, "replay", FILE, program=program) as process:
        _, err = process.communicate(timeout=PATIENCE)
    assert (err, process.returncode) == ("", 130)
