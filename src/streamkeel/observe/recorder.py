"""Which exchanges are recorded, and how they reach the disk."""

import logging
import os
from pathlib import Path

import trio

from streamkeel.config.settings import RecordingSettings
from streamkeel.core.prompt import Prompt
from streamkeel.net.connection import Connection
from streamkeel.observe.bugs import log_bug
from streamkeel.observe.folder import Folder, file_name
from streamkeel.observe.tape import MemoryTape
from streamkeel.observe.trace import Trace
from streamkeel.routing.config import Config
from streamkeel.routing.health import Plan

MEMORY_BYTES = 256 * 2**20  # for all tapes, running or waiting for the disk
TAPE_BYTES = 32 * 2**20
logger = logging.getLogger("streamkeel")


class Recorder:
    """Gives each exchange a tape, and saves those that are to be kept.

    All tapes share one allowance of memory. They are saved one at a time, off the
    event loop.
    """

    def __init__(self) -> None:
        self.held_bytes = 0
        self._tapes: dict[Connection, tuple[MemoryTape, int]] = {}
        self._folder = Folder()
        # Not trio's own limiter: a stuck disk must not hold up DNS look-ups.
        self._writer = trio.CapacityLimiter(1)
        self._problem = ""

    def begin(
        self,
        client: Connection,
        config: Config,
        prompt: Prompt,
        plan: Plan,
        trace: Trace,
    ) -> MemoryTape:
        tape = MemoryTape(config, prompt, client, plan, trace, self._has_room)
        self._tapes[client] = tape, prompt.size
        return tape

    async def finish(self, client: Connection) -> None:
        """Call this once the connection is closed.

        It runs to its end even when cancelled, as at shutdown.
        """
        if client not in self._tapes:
            return
        tape, request_bytes = self._tapes.pop(client)
        settings = tape.config.settings.recording
        assert settings
        try:
            if settings.keep == "failed" and tape.trace.outcome == "clean":
                return
            # Until now the request counted against limits.buffered_mb.
            tape.size += request_bytes
            self.held_bytes += request_bytes
            disk_is_busy = self._writer.borrowed_tokens > 0
            if disk_is_busy and self.held_bytes > MEMORY_BYTES:
                return self._report(settings, "too many are waiting for the disk")
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(
                    self._save, tape, settings, limiter=self._writer
                )
            self._problem = ""
        except OSError as error:
            self._report(settings, error.strerror or type(error).__name__)
        except Exception as error:
            log_bug(error, tape.trace.id)
        finally:
            self.held_bytes -= tape.size

    def _has_room(self, tape: MemoryTape, size: int) -> bool:
        settings = tape.config.settings.recording
        assert settings
        # Half, to leave room in the folder for the request and for JSON's escapes.
        if tape.size + size > min(TAPE_BYTES, settings.max_mb * 2**20 // 2):
            return False
        if self.held_bytes + size > MEMORY_BYTES:
            return False
        tape.size += size
        self.held_bytes += size
        return True

    def _save(self, tape: MemoryTape, settings: RecordingSettings) -> None:
        recording = tape.recording()
        name = file_name(tape.started, recording.end.outcome, recording.header.id)
        path = Path(os.path.expanduser(settings.directory), name)
        self._folder.add(path, recording.encode(), settings.max_mb * 2**20)

    def _report(self, settings: RecordingSettings, problem: str) -> None:
        """Once, until a save succeeds: the log may be on the same full disk."""
        if problem != self._problem:
            logger.warning(
                "cannot save a recording in %s: %s", settings.directory, problem
            )
        self._problem = problem
