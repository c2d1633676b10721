"""Follows the stream, fetches the evidence that the rules need, and corrects a result or refuses to."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import trio

from streamkeel.agy import rules
from streamkeel.agy.binary import Binary
from streamkeel.agy.database import read_snapshot
from streamkeel.agy.events import Result, as_success, parse_event
from streamkeel.agy.rows import Snapshot
from streamkeel.agy.rules import Objection
from streamkeel.agy.turn import Turn, TurnTracker
from streamkeel.settings import Agy

LATE_ROWS_SECONDS = 2.5  # agy does not promise to commit a turn's rows before it prints the result
POLL_SECONDS = 0.05
HOLD_LIMIT_SECONDS = 5  # whatever the disk does, the host gets its result

T = TypeVar("T")


class _Reading(Generic[T]):
    """A blocking read that runs beside the relay. If it fails, only the one who asks for it fails."""

    def __init__(self, nursery: trio.Nursery, read: Callable[[], T]) -> None:
        self._done = trio.Event()
        self._outcome: T | Exception
        nursery.start_soon(self._run, read)

    async def _run(self, read: Callable[[], T]) -> None:
        try:
            self._outcome = await _in_thread(read)
        except Exception as error:
            self._outcome = error
        self._done.set()

    async def value(self) -> T:
        await self._done.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


class Corrector:
    """Give every line to `observe`. When that returns a turn, `settle` it before the next line."""

    def __init__(
        self, nursery: trio.Nursery, binary: Binary, folder: Path, settings: Agy, log: Callable[[str], None]
    ) -> None:
        self._nursery = nursery
        self._binary = binary
        self._folder = folder
        self._settings = settings
        self._log = log
        self._tracker = TurnTracker()
        self._digest_at_launch = _Reading(nursery, binary.digest_at_launch)
        self._at_first_event: _Reading[Snapshot | Objection] | None = None
        self._hold = trio.CancelScope()

    def cancel_turn(self) -> None:
        self._tracker.current.cancelled = True
        self._hold.cancel()

    def observe(self, line: bytes) -> Turn | None:
        """Returns the turn that `line` ends, unless it succeeded."""
        turn = self._tracker.current
        try:
            had_begun = bool(turn.steps)
            ended = self._tracker.observe(parse_event(line))
            if turn.steps and not had_begun and not self._out_of_scope(turn):
                self._at_first_event = _Reading(self._nursery, self._reader(turn))
        except Exception as error:
            turn.add_doubt(_our_error(error))
            return None
        if ended is None or (ended.result and ended.result.status == "SUCCESS"):
            return None
        self._hold = trio.CancelScope()  # from here on, a signal releases the result as it is
        return ended

    async def settle(self, turn: Turn, line: bytes) -> bytes:
        """Returns the line for the host: `line` itself, unless every rule holds."""
        objection: Objection | None = Objection(f"the checks took more than {HOLD_LIMIT_SECONDS} s")
        try:
            with self._hold, trio.move_on_after(HOLD_LIMIT_SECONDS):
                objection = await self._find_objection(turn)
            if self._hold.cancel_called:
                objection = Objection("rule 1: a signal cancelled the turn")
            if objection is None:
                line = as_success(line)
        except Exception as error:
            objection = Objection(_our_error(error))
        outcome = f"refused: {objection.reason}" if objection else "corrected: the error is an earlier turn's"
        self._log(f"conversation {turn.conversation_id!r}, turn at step {turn.user_input_index}: {outcome}")
        return line

    async def _find_objection(self, turn: Turn) -> Objection | None:
        """The cheap checks come first, so that a plain failure is not kept waiting."""
        if turn.doubt or turn.result is None:
            return Objection(turn.doubt or "the result is unreadable")
        return (
            self._out_of_scope(turn)
            or rules.combined(rules.judge_stream(turn, turn.result))
            or await self._check_database(turn, turn.result)
            or await self._check_binary()
        )

    async def _check_database(self, turn: Turn, result: Result) -> Objection | None:
        assert self._at_first_event is not None  # rule 2 holds, so this turn had a first event
        before = await self._at_first_event.value()
        if isinstance(before, Objection):
            return before
        give_up_at = trio.current_time() + LATE_ROWS_SECONDS
        while True:
            after = await _in_thread(self._reader(turn))
            if isinstance(after, Objection):
                objection: Objection | None = after
            else:
                objection = rules.combined(rules.judge_rows(turn, result, before, after))
            if objection is None or not objection.may_clear or trio.current_time() >= give_up_at:
                return objection
            await trio.sleep(POLL_SECONDS)

    async def _check_binary(self) -> Objection | None:
        at_launch = await self._digest_at_launch.value()
        now = await _in_thread(self._binary.digest_now)
        changed = rules.combined(rules.judge_binary(at_launch, now))
        return changed or rules.binary_out_of_scope(at_launch, self._settings)

    def _out_of_scope(self, turn: Turn) -> Objection | None:
        return rules.conversation_out_of_scope(turn.conversation_id, self._settings)

    def _reader(self, turn: Turn) -> Callable[[], Snapshot | Objection]:
        return partial(read_snapshot, self._folder / f"{turn.conversation_id}.db")


async def _in_thread(read: Callable[[], T]) -> T:
    return await trio.to_thread.run_sync(read, abandon_on_cancel=True)


def _our_error(error: Exception) -> str:
    return f"an error in streamkeel ({type(error).__name__})"  # its message could quote a prompt
