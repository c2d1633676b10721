"""The rules, through the relay's own loop, with a real database and a mock clock."""

import hashlib
import itertools
import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agy_scripts import (
    INIT,
    NAME,
    OLD_ERROR,
    REPORT,
    START,
    healthy_turn,
    history,
    result,
    row,
    step,
    update,
)
from rig.agy_stand_in import Conversation, field
from streamkeel.agy import corrector, database, events, relay
from streamkeel.agy.binary import Binary
from streamkeel.config.settings import Agy

BINARY = b"version one"
NO_LIMITS = Agy()
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=8)


class Outcome(NamedTuple):
    printed: bytes
    relayed: bytes
    log: str
    seconds: float  # when the last byte went out

    @property
    def statuses(self):
        lines = [
            line
            for line in self.relayed.split(b"\n")
            if line.startswith(b'{"event":"result"')
        ]
        return [json.loads(line)["result"]["status"] for line in lines]


async def inline(read):
    """The mock clock would run ahead of a thread."""
    await trio.lowlevel.checkpoint()
    return read()


def run(actions, *, past=None, options=NO_LIMITS, chunk_bytes=2**16, last_prompt=False):
    """Besides the stand-in's actions: ["sleep", seconds], ["signal"], ["caught_up"],
    ["stderr_held_up"] and ["call", function of the folder].
    """
    printed, relayed, log, sent_at = bytearray(), bytearray(), [], [0]

    async def send(data):
        if data:
            relayed.extend(data)
            sent_at.append(trio.current_time())

    async def main(folder, conversation):
        pipe, pipe_end = trio.testing.memory_stream_one_way_pair()
        async with trio.open_nursery() as nursery:
            judge = corrector.Corrector(
                nursery,
                Binary(folder / "agy"),
                folder,
                options,
                log.append,
                lambda: last_prompt,
            )
            nursery.start_soon(
                relay.copy_output,
                lambda: pipe_end.receive_some(chunk_bytes),
                send,
                judge,
            )
            for action in [INIT, *actions]:
                match action:
                    case ["sleep", seconds]:
                        await trio.sleep(seconds)
                    case ["signal"]:
                        judge.cancel_turn()
                    case ["stderr", text]:
                        judge.signs.read_stderr(text.encode())
                    case ["stderr_held_up"]:
                        judge.signs.stderr_is_held_up = True
                    case ["exit", code]:
                        judge.signs.exit_code = code
                    case ["caught_up"]:
                        judge.note_caught_up()
                    case ["call", function]:
                        function(folder)
                    case _ if output := conversation.perform(action):
                        printed.extend(output)
                        await pipe.send_all(output)
                        await trio.testing.wait_all_tasks_blocked()
            await pipe.aclose()

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(corrector, "_in_thread", inline),
    ):
        Path(folder, "agy").write_bytes(BINARY)
        conversation = Conversation(Path(folder, f"{NAME}.db"))
        with closing(conversation.db):
            for action in history() if past is None else past:
                conversation.perform(action)
            trio.run(
                main,
                Path(folder),
                conversation,
                clock=trio.testing.MockClock(autojump_threshold=0),
            )
    return Outcome(bytes(printed), bytes(relayed), "\n".join(log), sent_at[-1])


def assert_refused(outcome, reason):
    assert outcome.relayed == outcome.printed
    assert "refused" in outcome.log
    assert reason in outcome.log


class Case(NamedTuple):
    """A healthy turn that ends with an old error."""

    error: str
    steps: list
    response: str
    last: int  # the index of its last response

    def run(
        self, before_result=(), *, response=None, past=None, chunk_bytes=2**16, **fields
    ):
        ending = result(
            self.response if response is None else response,
            **{"error": self.error} | fields,
        )
        actions = [*self.steps, *before_result, ending]
        return run(actions, past=past or history(self.error), chunk_bytes=chunk_bytes)

    def then(self, *actions):
        """Runs with two more steps: `actions` at `last + 1`, and a closing response."""
        closing_response = step(self.last + 2, "agent_response", "So.")
        return self.run([*actions, *closing_response], response=self.response + "So.")


@st.composite
def cases(draw):
    kinds = st.sampled_from(
        [
            "agent_response",
            "tool",
            "failed tool",
            "subagent",
            "system_message",
            "checkpoint",
        ]
    )
    rows, updates, response = (
        [row(START, "user_input")],
        [[update(START, "user_input")]],
        "",
    )
    for index, kind in enumerate(draw(st.lists(kinds, max_size=5)), START + 1):
        if kind == "failed tool":
            rows.append(row(index, "tool", status=draw(st.sampled_from([4, 6, 7]))))
            updates.append([update(index, "tool", state="ERROR")])
            continue
        deltas = (
            draw(st.lists(st.text(max_size=5), max_size=3))
            if kind == "agent_response"
            else []
        )
        rows.append(row(index, kind))
        updates.append(
            [
                *(update(index, kind, delta, "ACTIVE") for delta in deltas),
                update(index, kind),
            ]
        )
        response += "".join(deltas)
    last = START + len(rows)
    rows.append(row(last, "agent_response"))
    updates.append([update(last, "agent_response", "Done.")])
    shuffled = itertools.chain.from_iterable(draw(st.permutations(updates)))
    error = "Error: " + draw(st.text(max_size=200))
    return Case(error, [*rows, *shuffled], response + "Done.", last)


@settings(seeded, max_examples=60)
@given(cases(), st.integers(1, 300))
def test_a_healthy_turn_is_corrected_and_nothing_else_changes(case, chunk_bytes):
    outcome = case.run(chunk_bytes=chunk_bytes)
    same_turn_reported_well = case.run(error=None)
    assert outcome.relayed == same_turn_reported_well.printed != outcome.printed
    assert "corrected" in outcome.log
    assert outcome.seconds == 1


def sql(script):
    return [["sql", script]]


def call(function):
    return [["call", function]]


def replace_database(folder):
    path = folder / f"{NAME}.db"
    shutil.copy(path, folder / "copy")
    (folder / "copy").replace(path)


# Each entry breaks one condition of a case that would be corrected.
# It is (the logged reason, how).
BREAKS = {
    "signalled": ("rule 1", lambda c: c.run([["signal"]])),
    "finished as interrupted": (
        "rule 1",
        lambda c: c.run(finished_reason="interrupted"),
    ),
    "print timeout": ("rule 1", lambda c: c.run(finished_reason="print_timeout")),
    "status cancelled": ("rule 1", lambda c: c.run(status="CANCELED")),
    "interrupted twice": (
        "rule 1",
        lambda c: c.run(error="interrupted", past=history("interrupted")),
    ),
    "another conversation": ("rule 1", lambda c: c.run(conversation_id="other")),
    "longer response": ("rule 2", lambda c: c.run(response=c.response + " ")),
    "shorter response": ("rule 2", lambda c: c.run(response=c.response[:-1])),
    "response active again": (
        "rule 2",
        lambda c: c.run([update(c.last, "agent_response", state="ACTIVE")]),
    ),
    "empty last response": (
        "rule 2",
        lambda c: c.run(step(c.last + 1, "agent_response")),
    ),
    "earlier response active": (
        "rule 2",
        lambda c: c.then(
            row(c.last + 1, "agent_response"),
            update(c.last + 1, "agent_response", state="ACTIVE"),
        ),
    ),
    "new wording": ("rule 3", lambda c: c.run(error=c.error + "!")),
    "blank error": ("rule 3", lambda c: c.run(error=" ")),
    "text in a reply": (
        "rule 3",
        lambda c: c.run(past=[row(3, "agent_response", c.error)]),
    ),
    "error row edited": (
        "rule 4",
        lambda c: c.run(sql("UPDATE steps SET metadata = x'01' WHERE idx = 3")),
    ),
    "history added": (
        "rule 4",
        lambda c: c.run([row(1, "tool")], past=history(c.error)[2:]),
    ),
    "error row added": (
        "rule 4",
        lambda c: c.run(history(c.error), past=history()[:3]),
    ),
    "history removed": (
        "rule 4",
        lambda c: c.run(sql("DELETE FROM steps WHERE idx = 1")),
    ),
    "history retyped": ("rule 4", lambda c: c.run([row(1, "tool")])),
    "file replaced": (
        "rule 4",
        lambda c: c.run(sql("PRAGMA wal_checkpoint") + call(replace_database)),
    ),
    "new error, old wording": (
        "rule 5",
        lambda c: c.then(*step(c.last + 1, "error_message", c.error)),
    ),
    "error row only": (
        "rule 5",
        lambda c: c.run([row(c.last + 1, "error_message", c.error)]),
    ),
    "error streamed only": (
        "rule 5",
        lambda c: c.run([update(c.last, "agent_response", state="ERROR")]),
    ),
    "second user input": ("rule 5", lambda c: c.then(*step(c.last + 1, "user_input"))),
    "ends with a tool": ("rule 5", lambda c: c.run(step(c.last + 1, "tool"))),
    "tool running": (
        "rule 5",
        lambda c: c.then(row(c.last + 1, "tool", status=2), update(c.last + 1, "tool")),
    ),
    "response generating": (
        "rule 5",
        lambda c: c.run([row(c.last, "agent_response", status=8)]),
    ),
    "response failed": (
        "rule 5",
        lambda c: c.run([row(c.last, "agent_response", status=7)]),
    ),
    "response cancelled": (
        "rule 5",
        lambda c: c.run([row(c.last, "agent_response", status=6)]),
    ),
    "ends with a cancelled tool": (
        "rule 5",
        lambda c: c.run([row(c.last + 1, "tool", status=6)]),
    ),
    "tool interrupted": (
        "rule 5",
        lambda c: c.then(
            row(c.last + 1, "tool", status=12),
            update(c.last + 1, "tool"),
        ),
    ),
    "unknown status": (
        "rule 5",
        lambda c: c.run([row(c.last, "agent_response", status=99)]),
    ),
    "no user row": (
        "rule 5",
        lambda c: c.run(sql(f"DELETE FROM steps WHERE idx = {START}")),
    ),
    "row not streamed": ("rule 6", lambda c: c.then(row(c.last + 1, "tool"))),
    "step not saved": ("rule 6", lambda c: c.then(update(c.last + 1, "tool"))),
    "types differ": (
        "rule 6",
        lambda c: c.then(row(c.last + 1, "checkpoint"), update(c.last + 1, "tool")),
    ),
    "step from the history": ("rule 6", lambda c: c.run([update(1, "agent_response")])),
    "binary edited": (
        "rule 7",
        lambda c: c.run(call(lambda folder: (folder / "agy").write_bytes(b"two"))),
    ),
    "binary removed": (
        "rule 7",
        lambda c: c.run(call(lambda folder: (folder / "agy").unlink())),
    ),
    "reported on stderr": ("rule 8", lambda c: c.run([REPORT, ["caught_up"]])),
    "stderr unread": ("rule 8", lambda c: c.run([["stderr_held_up"]])),
    "new column": (
        "schema",
        lambda c: c.run(sql("ALTER TABLE steps ADD COLUMN more blob")),
    ),
    "new version": ("schema", lambda c: c.run(sql("PRAGMA user_version = 2"))),
    "no database": (
        "No such file",
        lambda c: c.run(call(lambda folder: (folder / f"{NAME}.db").unlink())),
    ),
    "unknown state": (
        "unknown state",
        lambda c: c.run([update(c.last, "agent_response", state="PAUSED")]),
    ),
    "step retyped": ("changed its type", lambda c: c.run([update(c.last, "tool")])),
    "foreign step": (
        "not from",
        lambda c: c.run([update(c.last, "agent_response", conversation_id="x")]),
    ),
    "unknown event": (
        "unknown kind",
        lambda c: c.run([["event", {"event": "warning"}]]),
    ),
    "not JSON": ("not JSON", lambda c: c.run([["print", "panic: \xff\n"]])),
}


@pytest.mark.parametrize("name", BREAKS)
@seeded
@given(case=cases())
def test_breaking_any_one_condition_prevents_the_correction(name, case):
    reason, broken = BREAKS[name]
    assert_refused(broken(case), reason)


@settings(seeded, max_examples=100)
@given(
    st.lists(
        st.binary(max_size=30) | st.sampled_from([b"\n", b"\r\n", b'{"event":"result"'])
    ),
    st.integers(1, 40),
)
def test_any_other_output_is_byte_identical(parts, chunk_bytes):
    outcome = run(
        [["print", part.decode("latin-1")] for part in parts], chunk_bytes=chunk_bytes
    )
    assert outcome.relayed == outcome.printed


def test_a_blank_response_is_refused():
    assert_refused(run(healthy_turn(text=" \n")), "blank")


@pytest.mark.parametrize("number", [1, 2, 3, 9, 40])
@pytest.mark.parametrize("prefix", ["", "API error (attempt 1): UNAVAILABLE: "])
def test_the_old_error_is_found_in_any_field(number, prefix):
    payload = field(24, field(3, field(number, (prefix + OLD_ERROR).encode())))
    rewrite = sql(f"UPDATE steps SET step_payload = x'{payload.hex()}' WHERE idx = 3")
    assert run(healthy_turn(), past=[*history(), *rewrite]).statuses == ["SUCCESS"]


@pytest.mark.parametrize("text", ["Half a sen", ""])
def test_a_response_that_is_done_only_in_its_row_is_refused(text):
    begun = [
        *step(4, "user_input"),
        *step(5, "agent_response", "Look. "),
        *step(6, "tool"),
    ]
    cut = [row(7, "agent_response", text), update(7, "agent_response", text, "ACTIVE")]
    assert_refused(run([*begun, *cut, result("Look. " + text)]), "7 is still ACTIVE")


DEALT_WITH = {
    "subagent": step(5, "subagent"),
    "subagent of its own type": [["row", 5, 127, 3, ""], update(5, "subagent")],
    "tool of a new type": [["row", 5, 140, 3, ""], update(5, "tool")],
    "background tool": [row(5, "tool"), update(5, "tool", state="ACTIVE")],
    "cancelled tool": [row(5, "tool", status=6), update(5, "tool", state="ACTIVE")],
    "invalid tool": [row(5, "tool", status=4), update(5, "tool")],
    "invalid tool, never streamed": [row(5, "tool", status=4)],
}


@pytest.mark.parametrize("name", DEALT_WITH)
def test_a_tool_that_was_dealt_with_is_no_obstacle(name):
    answer = [*step(6, "agent_response", "Hi"), result("Hi")]
    outcome = run([*step(4, "user_input"), *DEALT_WITH[name], *answer])
    assert outcome.statuses == ["SUCCESS"]


def test_a_checkpoint_after_the_answer_is_no_obstacle():
    *steps, ending = healthy_turn()
    assert run([*steps, *step(6, "checkpoint"), ending]).statuses == ["SUCCESS"]
    assert run([*healthy_turn(), row(6, "checkpoint")]).statuses == ["SUCCESS"]


@pytest.mark.parametrize("delay", [0, 0.5, 0.9])
@pytest.mark.parametrize(
    ("sign", "reason"),
    [
        (row(6, "error_message", OLD_ERROR), "row 6 is an error"),
        (row(5, "agent_response", status=7), "row 5 is not done"),
        (row(6, "tool", status=2), "row 6 is not done"),
        (REPORT, "AGY_ERROR"),
        (["exit", 3], "status 3"),
        (["exit", -9], "status -9"),
    ],
)
def test_a_failure_that_shows_just_after_the_result_is_seen(delay, sign, reason):
    assert_refused(run([*healthy_turn(), ["sleep", delay], sign]), reason)


@pytest.mark.parametrize(
    ("delay", "code", "status"),
    [(0.2, 0, "SUCCESS"), (6, 0, "SUCCESS"), (6, 3, "ERROR"), (60, 0, "ERROR")],
)
def test_the_last_turn_of_a_run_waits_for_the_exit_status(delay, code, status):
    outcome = run([*healthy_turn(), ["sleep", delay], ["exit", code]], last_prompt=True)
    assert outcome.statuses == [status]
    assert outcome.seconds == pytest.approx(min(delay, 10), abs=0.1)


def test_a_turn_with_another_queued_behind_it_does_not_wait_for_the_exit():
    outcome = run([*healthy_turn(), row(6, "user_input")], last_prompt=True)
    assert (outcome.statuses, outcome.seconds) == (["SUCCESS"], 1)


@pytest.mark.parametrize(
    ("pause", "status"),
    [([["caught_up"]], "SUCCESS"), ([], "ERROR")],
)
def test_a_report_stands_until_agy_is_idle_between_turns(pause, status):
    outcome = run([REPORT, ["caught_up"], *healthy_turn(4), *pause, *healthy_turn(6)])
    assert outcome.statuses == ["ERROR", status]


def test_a_success_is_neither_touched_nor_logged():
    outcome = run(healthy_turn(error=None))
    assert (outcome.relayed, outcome.log) == (outcome.printed, "")


def test_the_log_quotes_nothing_from_the_conversation():
    outcome = run(
        [*healthy_turn(text="secret"), *healthy_turn(6, "secret", "secret error")]
    )
    assert outcome.statuses == ["SUCCESS", "ERROR"]
    assert "secret" not in outcome.log
    assert OLD_ERROR not in outcome.log


def test_bookkeeping_rows_and_cleared_history_are_no_obstacle():
    clear_history = sql(
        "UPDATE steps SET status = 5, step_payload = NULL WHERE idx = 1"
    )
    turn = [
        *step(4, "user_input"),
        ["row", 5, 98, 3, ""],
        *clear_history,
        *step(6, "agent_response", "Hi"),
    ]
    assert run([*turn, result("Hi")]).statuses == ["SUCCESS"]


def test_evidence_does_not_carry_into_the_next_turn():
    doubtful = [["print", "noise\n"], ["signal"], *healthy_turn(4)]
    outcome = run([*doubtful, *healthy_turn(6), result("Ready\n")])
    assert outcome.statuses == ["ERROR", "SUCCESS", "ERROR"]


def test_a_queued_prompts_rows_do_not_count_against_the_turn_before():
    *steps, ending = healthy_turn()
    assert run(
        [*steps, row(6, "user_input"), row(7, "error_message"), ending]
    ).statuses == ["SUCCESS"]


def turn_with_late_row(*wait):
    streamed = [update(5, "agent_response", "Hi"), result("Hi")]
    return [*step(4, "user_input"), *streamed, *wait, row(5, "agent_response")]


def test_late_rows_are_awaited():
    outcome = run(turn_with_late_row(["sleep", 2]))
    assert outcome.statuses == ["SUCCESS"]
    assert outcome.seconds == pytest.approx(2, abs=0.1)


def test_late_rows_are_awaited_only_briefly():
    outcome = run(turn_with_late_row(["sleep", 60]))
    assert_refused(outcome, "step 5 has no row")
    assert outcome.seconds == pytest.approx(2.5, abs=0.1)


def test_a_signal_releases_a_held_result_at_once():
    outcome = run(turn_with_late_row(["sleep", 0.5], ["signal"]))
    assert_refused(outcome, "signal")
    assert outcome.seconds == 0.5


def test_a_real_failure_is_not_kept_waiting():
    outcome = run(
        [
            *step(4, "user_input"),
            update(5, "agent_response", "Hi"),
            update(6, "error_message"),
            result("Hi"),
        ]
    )
    assert_refused(outcome, "error within this turn")
    assert outcome.seconds == 0


def test_a_stuck_disk_does_not_hold_the_result_for_ever():
    with mock.patch.object(
        corrector.Corrector, "_check_binary", lambda _: trio.sleep_forever()
    ):
        outcome = run(healthy_turn())
    assert_refused(outcome, "took over")
    assert outcome.seconds == 10


@pytest.mark.parametrize(("unlock_after", "status"), [(1, "SUCCESS"), (60, "ERROR")])
def test_a_locked_database_is_retried_briefly(monkeypatch, unlock_after, status):
    monkeypatch.setattr(database, "_LOCK_WAIT_SECONDS", 0)
    *steps, ending = healthy_turn()
    lock = sql("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    unlock = sql("PRAGMA locking_mode = NORMAL; BEGIN EXCLUSIVE; COMMIT")
    outcome = run([*steps, *lock, ending, ["sleep", unlock_after], *unlock])
    assert outcome.statuses == [status]
    assert outcome.seconds == pytest.approx(min(unlock_after, 2.5), abs=0.1)


@pytest.mark.parametrize("broken", ["parse_event", "read_snapshot", "as_success"])
def test_an_error_of_ours_changes_nothing(monkeypatch, broken):
    real = getattr(corrector, broken)

    def fail(argument):
        if broken == "parse_event" and b"user_input" not in argument:
            return real(argument)
        raise KeyError("secret")

    monkeypatch.setattr(corrector, broken, fail)
    outcome = run(healthy_turn())
    assert_refused(outcome, "an error in streamkeel (KeyError)")
    assert "secret" not in outcome.log


@pytest.mark.parametrize("oversized", ["step", "result"])
def test_an_oversized_line_passes_and_spoils_only_its_turn(oversized):
    *steps, ending = healthy_turn()
    padding = "x" * (events.MAX_LINE_BYTES + 2**20)
    if oversized == "step":
        steps.append(update(5, "agent_response", padding=padding))
    else:
        ending = result("Ready\n", padding=padding)
    outcome = run([*steps, ending, *healthy_turn(6)], chunk_bytes=2**19)
    assert outcome.statuses == ["ERROR", "SUCCESS"]
    assert outcome.relayed.splitlines()[:-1] == outcome.printed.splitlines()[:-1]
    assert "longer than 16 MiB" in outcome.log


def test_only_the_start_of_a_result_waits_for_its_line_to_end():
    assert run([["print", '{"event":"step_update"'], ["sleep", 60]]).seconds == 0
    assert run([["print", '{"event":"result"'], ["sleep", 60]]).seconds == 1


def test_a_result_that_has_partly_gone_out_is_left_alone():
    *steps, (_, event) = healthy_turn()
    line = json.dumps(event) + "\n"
    assert_refused(
        run([*steps, ["print", line[:40]], ["sleep", 2], ["print", line[40:]]]),
        "already",
    )


def test_a_last_result_with_no_newline_is_corrected():
    *steps, (_, event) = healthy_turn()
    outcome = run([*steps, ["print", json.dumps(event)]])
    assert outcome.statuses == ["SUCCESS"]
    assert outcome.relayed.endswith(b"}")


def test_an_id_cannot_name_a_file_elsewhere():
    assert_refused(
        run(
            [
                ["event", {"event": "init", "conversation_id": "../x"}],
                *healthy_turn()[-1:],
            ]
        ),
        "plain",
    )


def test_lists_confine_corrections():
    digest = hashlib.sha256(BINARY).hexdigest()
    listed = Agy(conversations=("other", NAME), binary_sha256=(digest.upper(),))
    assert run(healthy_turn(), options=listed).statuses == ["SUCCESS"]
    assert_refused(
        run(healthy_turn(), options=Agy(conversations=("other",))), "agy.conversations"
    )
    assert_refused(
        run(healthy_turn(), options=Agy(conversations=())), "agy.conversations"
    )
    assert_refused(run(healthy_turn(), options=Agy(binary_sha256=("0" * 64,))), digest)
    assert_refused(
        run(healthy_turn(), options=Agy(binary_sha256=())), "agy.binary_sha256"
    )
