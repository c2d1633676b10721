"""Log lines, as text or JSON."""

import logging
import os
import select
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache

import msgspec

from streamkeel.platforms import streams

MAX_WAITING_LINES = 10_000
_BATCH_SECONDS = 0.05  # under load the thread wakes this often, not once a request
_LAST_WRITE_SECONDS = 1
JOURNAL_ERROR = "<3>"
_JOURNAL_INFO = "<6>"
_JOURNAL_PRIORITIES = {
    logging.CRITICAL: "<2>",
    logging.ERROR: JOURNAL_ERROR,
    logging.WARNING: "<4>",
}


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if character.isprintable():
        return character
    return repr(character)[1:-1]


class LogHandler(logging.Handler):
    """Queues lines for a thread to write, so a stalled reader freezes no stream.

    The queue is bounded. Lines that find it full are dropped, and a later line gives
    their number. After `finish`, the thread writes what is left and ends.
    """

    def __init__(self, descriptor: int, style: str, *, journal: bool) -> None:
        super().__init__()
        self.style = style  # a reload may change it
        self._descriptor = descriptor
        self._journal = journal
        self._lines: deque[str] = deque()
        self._dropped = 0
        self._finishing = False
        self._wanted = threading.Event()
        self._writer = threading.Thread(
            target=self._write_until_finished, name="log", daemon=True
        )
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._lines) >= MAX_WAITING_LINES:
            self._dropped += 1
            return
        self._report_dropped()
        self._lines.append(self.format(record))
        if not self._wanted.is_set():
            self._wanted.set()

    def format(self, record: logging.LogRecord) -> str:
        """No tracebacks, as an exception's message can quote a prompt or a key."""
        if self.style == "json":
            line = _as_json(record)
        elif self._journal:  # which keeps the time and the level itself
            line = printable(record.getMessage())
        else:
            line = _as_text(record)
        if self._journal:
            return _JOURNAL_PRIORITIES.get(record.levelno, _JOURNAL_INFO) + line
        return line

    def finish(self) -> None:
        self._report_dropped()
        self._finishing = True
        self._wanted.set()
        self._writer.join(_LAST_WRITE_SECONDS)

    def _report_dropped(self) -> None:
        if not self._dropped:
            return
        message = "%d log lines were dropped, because nothing was reading them"
        count = (self._dropped,)
        record = logging.LogRecord("", logging.WARNING, "", 0, message, count, None)
        self._lines.append(self.format(record))
        self._dropped = 0

    def _write_until_finished(self) -> None:
        while not self._finishing:
            self._wanted.wait()
            self._wanted.clear()
            self._write_waiting_lines()
            if not self._finishing:
                time.sleep(_BATCH_SECONDS)
        while self._lines:
            self._write_waiting_lines()

    def _write_waiting_lines(self) -> None:
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        text = "".join(f"{line}\n" for line in lines)
        with suppress(OSError):  # a closed pipe or a full disk, and nowhere to say so
            self._write(text.encode())

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[streams.write(self._descriptor, data) :]
            except BlockingIOError:  # a program that shares it made it non-blocking
                select.select([], [self._descriptor], [])


def _as_json(record: logging.LogRecord) -> str:
    entry = {
        "time": _timestamp(record),
        "level": record.levelname.lower(),
        "message": printable(record.getMessage()),
    }
    return msgspec.json.encode(entry | getattr(record, "fields", {})).decode()


def _as_text(record: logging.LogRecord) -> str:
    message = printable(record.getMessage())
    if record.levelno != logging.INFO:
        message = f"{record.levelname.lower()}: {message}"
    return f"{_timestamp(record)} {message}"


def _timestamp(record: logging.LogRecord) -> str:
    return f"{_date_and_time(int(record.created))}.{int(record.msecs):03}Z"


@lru_cache(maxsize=1)
def _date_and_time(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def is_journal(env: Mapping[str, str]) -> bool:
    """Whether stderr leads to systemd's journal."""
    stderr = os.fstat(2)
    return env.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"


@contextmanager
def to_stderr(
    style: str, env: Mapping[str, str], *, stderr: int = 2
) -> Iterator[LogHandler]:
    log = LogHandler(stderr, style, journal=is_journal(env))
    # No line shows these, so no record need gather them.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.getLogger("streamkeel").setLevel(logging.INFO)
    logging.root.addHandler(log)
    try:
        yield log
    finally:
        log.finish()


def fill_standard_descriptors() -> None:
    """If stderr is closed, the next socket would take its number, and get the log."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
