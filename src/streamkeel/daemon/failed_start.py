"""A start that fails under systemd: say why, and leave no connection waiting."""

import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

import trio

from streamkeel.config.settings import SettingsError
from streamkeel.core.failure import HttpError
from streamkeel.daemon import logs
from streamkeel.net.connection import Connection
from streamkeel.server.listen import accept_all_queued
from streamkeel.server.refusal import refuse

_ANSWER_SECONDS = 2
# The caller has shown no key, so the reason itself is only for the journal.
_APOLOGY = (
    "streamkeel: the gateway cannot start with its settings; "
    "`journalctl -p err -t streamkeel` on its machine says why"
)


def explain(error: SettingsError, env: Mapping[str, str]) -> str:
    if not _names_a_systemd_credential(str(error), env):
        return str(error)
    return (
        f"{error}; systemd copies it from the file that LoadCredential= names in the "
        "unit, so put the key there and restart"
    )


def report(error: SettingsError, env: Mapping[str, str]) -> None:
    line = f"streamkeel: {explain(error, env)}"
    if logs.is_journal(env):
        line = logs.JOURNAL_ERROR + logs.printable(line)
    print(line, file=sys.stderr)


def _names_a_systemd_credential(line: str, env: Mapping[str, str]) -> bool:
    if "INVOCATION_ID" not in env:
        return False
    folder = env.get("CREDENTIALS_DIRECTORY")
    if not folder:
        return False
    return folder in line


async def turn_away(listeners: Sequence[socket.socket]) -> None:
    """For as long as one connection waits, systemd would start us again and again."""
    with trio.move_on_after(_ANSWER_SECONDS):
        async with trio.open_nursery() as nursery:
            for listener in listeners:
                await accept_all_queued(listener, _apologize, nursery)


async def _apologize(sock: socket.socket) -> None:
    client = Connection(sock)
    try:
        with suppress(OSError, HttpError):
            await client.read_head()
            refuse(client, HttpError(503, _APOLOGY))
    finally:
        await client.close()
