"""Asking the price table, in a process of its own."""

import subprocess
import sys

import msgspec
import trio

from streamkeel.observe.ledger.prices import Listing, Tariff
from streamkeel.platforms.helpers import helper_options

# -P, or a module in the agent's working folder could stand in for one of ours.
_COMMAND = (sys.executable, "-P", "-m", "streamkeel.observe.ledger.price_table")
_SECONDS = 120


async def look_up(listings: list[Listing]) -> dict[Listing, Tariff] | None:
    """None if the table cannot be read."""
    try:
        with trio.fail_after(_SECONDS):
            process = await trio.run_process(
                _COMMAND,
                stdin=msgspec.json.encode(listings),
                capture_stdout=True,
                stderr=subprocess.DEVNULL,
                deliver_cancel=_kill,
                **helper_options(),
            )
        tariffs = msgspec.json.decode(process.stdout, type=list[Tariff])
    except (
        OSError,
        subprocess.SubprocessError,
        trio.TooSlowError,
        msgspec.DecodeError,
    ):
        return None
    return dict(zip(listings, tariffs, strict=True))


async def _kill(process: trio.Process) -> None:
    process.kill()
