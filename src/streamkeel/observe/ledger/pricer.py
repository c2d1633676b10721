"""Asking the price table, in a process of its own."""

import os
import subprocess
import sys

import msgspec
import trio

from streamkeel.observe.ledger.prices import Listing, Tariff

# -P, or a module in the agent's working folder could stand in for one of ours.
_COMMAND = (sys.executable, "-P", "-m", "streamkeel.observe.ledger.price_table")
_PASSED_ON = ("PYTHON", "HOME", "LD_LIBRARY_PATH")  # and so no key
_SECONDS = 120


async def look_up(listings: list[Listing]) -> dict[Listing, Tariff] | None:
    """None if the table cannot be read."""
    env = {name: os.environ[name] for name in os.environ if name.startswith(_PASSED_ON)}
    try:
        with trio.fail_after(_SECONDS):
            process = await trio.run_process(
                _COMMAND,
                stdin=msgspec.json.encode(listings),
                capture_stdout=True,
                stderr=subprocess.DEVNULL,
                env=env,
                deliver_cancel=_kill,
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
