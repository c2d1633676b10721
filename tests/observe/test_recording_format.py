"""version-1.jsonl was written by the first release.

Never regenerate it: later releases must open it.
"""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkeel.lab import recording_replay
from streamkeel.observe.recording import RecordingError, parse

SAMPLE = Path(__file__).with_name("version-1.jsonl")
DATA = SAMPLE.read_bytes()
LINES = DATA.splitlines(keepends=True)


def test_the_command_replays_the_version_1_sample(tmp_path):
    command = [sys.executable, "-m", "streamkeel", "replay", SAMPLE]
    done = subprocess.run(
        command, env={"HOME": str(tmp_path)}, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("events:   the same as recorded\ncontract: kept\n")
    assert "attempt on second/claude-test" in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        (b'\\"text\\":\\" sideways', b'\\"text\\":\\" upwards', "event "),
        (b'"attempts":3', b'"attempts":0', "outcome: recorded recovered, replayed cut"),
        (b'"target":"second', b'"target":"third', "attempts: "),
    ],
)
def test_a_replay_that_goes_another_way_says_so(tmp_path, capsys, old, new, report):
    (path := tmp_path / "changed.jsonl").write_bytes(DATA.replace(old, new, 1))
    assert recording_replay.main(path, real_time=False) == 1
    assert f"DIFFERENT, {report}" in capsys.readouterr().out


def test_the_order_of_an_events_keys_is_no_difference(tmp_path):
    stop = (b'\\"type\\":\\"content_block_stop\\"', b'\\"index\\":0')
    swapped = DATA.replace(b",".join(stop), b",".join(reversed(stop)))
    assert swapped != DATA
    (path := tmp_path / "swapped.jsonl").write_bytes(swapped)
    assert recording_replay.main(path, real_time=False) == 0


def test_an_editors_habits_change_nothing():
    assert parse(b"\xef\xbb\xbf\r\n" + DATA.replace(b"\n", b" \r\n\r\n\t")) == parse(
        DATA
    )


def test_a_field_from_a_later_release_is_passed_over():
    for field in (b'"at":', b'"idle":', b'"kind":', b'"stop_reason":', b'"prefill":'):
        assert field in DATA
        assert parse(DATA.replace(field, b'"new":1,' + field)) == parse(DATA)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b" \n", "empty"),
        (b'{"type":"user"}\n', "line 1: this is not a streamkeel recording"),
        (DATA.replace(b'"version":1', b'"version":3'), "format version 3"),
        (
            DATA.replace(b'"query":', b'"protocol":"x","query":'),
            "line 2: .*protocol `x`",
        ),
        (b"".join(LINES[:-1]), "stops before the request has ended"),
        (DATA[:-20], f"line {len(LINES)}: "),
        (DATA + DATA, "a file holds one request"),
        (b"".join(LINES[:2] + LINES[3:]), "line 3: it comes before any attempt"),
        (b"".join([*LINES[:-1], LINES[2], LINES[-1]]), "its time is before"),
        (
            DATA.replace(b'"max_tokens":', b'"other":'),
            "line 2: the request is not valid.*max_tokens",
        ),
        (DATA.replace(b'"id":"', b'"id":"\\r\\n', 1), r"line 1: .*\$.id"),
        (DATA.decode().encode("utf-16"), "line 1: .*UTF-8"),
        (DATA.replace(b'"body":{', b'"body":{"a":' + b"[" * 100_000), "line 2: "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, message):
    with pytest.raises(RecordingError, match=message):
        parse(data)


JUNK = st.binary(max_size=4) | st.sampled_from(
    [b"null", b"-1", b"1e999", b"[]", b'"', b"\n", b"\\ud800"]
)


@given(st.integers(0, len(DATA)), st.integers(0, 8), JUNK)
def test_damage_gives_the_one_error_or_a_recording_that_can_be_written_again(
    at, length, junk
):
    recording = None
    with suppress(RecordingError):
        recording = parse(DATA[:at] + junk + DATA[at + length :])
    assert recording is None or parse(recording.encode()) == recording
