"""The bad link between a relay's two ends, as a process."""

import functools
import random
import sys

import trio

from rig.children import HOST
from streamkeel.lab.faulty_link import FaultyLink, Mishap
from streamkeel.net.dialing import dial_tcp
from streamkeel.server.listen import accept_forever, bind

READY = "the link is up"
SHARE_CUT = 0.25  # of the connections
# Past the TLS handshake: a far end that cannot be reached at all is an outage.
BYTES_BEFORE_A_CUT = (1500, 3500)


async def _serve(port: int, far_port: int, seed: int) -> None:
    chance = random.Random(seed)

    def mishap() -> Mishap:
        if chance.random() < SHARE_CUT:
            return Mishap(bytes_down=chance.randint(*BYTES_BEFORE_A_CUT))
        return Mishap()

    link = FaultyLink(functools.partial(dial_tcp, HOST, far_port), mishap)
    listener = bind(f"{HOST}:{port}")
    print(READY, flush=True)
    async with trio.open_nursery() as nursery:
        await accept_forever(listener, link.handle, nursery)


if __name__ == "__main__":
    trio.run(_serve, *map(int, sys.argv[1:]))
