"""Reading agy's lines, payloads and arguments."""

import os
from pathlib import Path

import pytest
from agy.stand_in import field, payload
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamkeel.agy.binary import Binary
from streamkeel.agy.events import Result, Unreadable, as_success, parse_event
from streamkeel.agy.invocation import conversations_folder, streams_json
from streamkeel.agy.rows import error_texts

seeded = settings(derandomize=True, database=None, deadline=None)
RESULT = (
    b'{"event":"result","result":{"conversation_id":"c","status":"ERROR","response":"\\u003cb\\u003e",'
    b'"error":"old","duration_seconds":1.10,"usage":{"n":1e2},"finished_reason":"error"},"more":[]}\r\n'
)


def test_a_correction_keeps_the_bytes_of_every_other_value():
    assert as_success(RESULT) == (
        b'{"event":"result","result":{"conversation_id":"c","status":"SUCCESS","response":"\\u003cb\\u003e",'
        b'"duration_seconds":1.10,"usage":{"n":1e2}},"more":[]}\r\n'
    )


@seeded
@given(st.integers(0, len(RESULT)), st.integers(0, 8), st.binary(max_size=4))
@example(RESULT.index(b"[]"), 0, b"[" * 100_000)
@example(RESULT.index(b"old"), 0, b"\\ud800")
@example(RESULT.index(b"more"), 0, b"\xff")
def test_a_damaged_result_is_unreadable_or_can_still_be_corrected(at, removed, inserted):
    line = RESULT[:at] + inserted + RESULT[at + removed :]
    event = parse_event(line)
    if not isinstance(event, Unreadable):
        assert parse_event(as_success(line)) == Result(event.conversation_id, "SUCCESS", event.response)


def test_both_wordings_of_an_error_are_read_past_fields_of_every_kind():
    fixed_width = b"\x11" + bytes(8) + b"\x15" + bytes(4)
    details = field(4, 1) + fixed_width + field(1, b"for people") + field(9, b"for models") + field(6, b"id")
    assert error_texts(field(1, 17) + field(24, field(3, details))) == {b"for people", b"for models"}


def test_a_truncated_payload_holds_no_text():
    whole = payload(17, 3, "x" * 200)
    assert error_texts(whole) == {b"x" * 200}
    assert not any(error_texts(whole[:size]) for size in range(len(whole)))


@seeded
@given(st.binary(max_size=40))
def test_any_payload_yields_only_its_own_bytes(details):
    assert all(text in details for text in error_texts(field(24, field(3, details))))


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("--output-format stream-json", True),
        ("-p hi -output-format=stream-json", True),
        ("--output-format stream-json --output-format json", False),
        ("--input-format stream-json", False),
        ("-- --output-format stream-json", False),
        ("--output-format", False),
    ],
)
def test_which_calls_stream_json(args, expected):
    assert streams_json(args.split()) is expected


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("", "/h/.gemini/antigravity-cli"),
        ("--gemini-dir g --app_data_dir=a", "/h/g/a"),
        ("--gemini_dir=/g", "/g/antigravity-cli"),
    ],
)
def test_where_conversations_are(args, expected):
    assert conversations_folder(args.split(), Path("/h")) == Path(expected, "conversations")


def test_a_binary_replaced_before_it_was_hashed_has_no_launch_digest(tmp_path):
    (tmp_path / "agy").write_bytes(b"one")
    (tmp_path / "new").write_bytes(b"two")
    binary = Binary(tmp_path / "agy")
    assert binary.digest_at_launch() is not None
    os.replace(tmp_path / "new", tmp_path / "agy")
    assert binary.digest_at_launch() is None
