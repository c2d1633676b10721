"""A relay pair as a user sets it up: `streamkeel pair`, and two real processes.

client -> near end -> FaultyLink -> far end (TLS) -> scripted provider
"""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import trio

from rig.children import HOST, free_port
from rig.processes import (
    CONFIG_NAME,
    PATIENCE,
    STREAMKEEL,
    Daemon,
    environment,
    in_thread,
    serve,
)
from streamkeel.lab.faulty_link import FaultyLink, Mishap
from streamkeel.net.dialing import dial_tcp
from streamkeel.server.listen import accept_forever, bind, url_of


def pair(scratch, *arguments):
    """`streamkeel pair` on the settings file in `scratch`."""
    return subprocess.run(
        [*STREAMKEEL, "pair", "--config", CONFIG_NAME, *arguments],
        env=environment(scratch),
        cwd=scratch,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def paired(scratch, settings, port):
    """The far end's settings as `pair` leaves them, and the near end's."""
    scratch.mkdir(parents=True, exist_ok=True)
    (scratch / CONFIG_NAME).write_text(settings)
    done = pair(scratch, f"{HOST}:{port}")
    assert done.returncode == 0, done.stderr
    return (scratch / CONFIG_NAME).read_text(), done.stdout


@contextmanager
def link_to(port, mishaps=Mishap):
    """A `FaultyLink` with a `port`, in a thread."""

    async def accept():
        async with trio.open_nursery() as nursery:
            await accept_forever(listener, link.handle, nursery)

    link = FaultyLink(partial(dial_tcp, HOST, port), mishaps)
    with bind(f"{HOST}:0") as listener, in_thread(accept):
        link.port = int(url_of(listener).rpartition(":")[2])
        yield link


@dataclass
class RealPair:
    near: Daemon
    link: FaultyLink
    far: Daemon


@contextmanager
def real_pair(scratch, far_settings, mishaps=Mishap):
    port = free_port()
    far_settings, near_settings = paired(scratch / "far", far_settings, port)
    with serve(scratch / "far", far_settings) as far, link_to(port, mishaps) as link:
        near_settings = near_settings.replace(f":{port}", f":{link.port}")
        with serve(scratch / "near", near_settings) as near:
            yield RealPair(near, link, far)
