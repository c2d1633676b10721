"""The scripted upstream as a process. It acts out each request's `Case`."""

import gc
import random
import socket
import sys
from collections import Counter

import trio

from rig.children import provider_tls
from rig.provider import COUNTING_PATHS
from streamkeel.lab.faults import Fault, broken, paced
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.model import rest_of, words_of
from streamkeel.lab.upstream import Play, Received, ScriptedUpstream, json_play
from streamkeel.server.listen import accept_forever, bind

from .case import Case


class Model:
    def __init__(self) -> None:
        self._attempts: Counter[int] = Counter()

    def __call__(self, request: Received) -> Play:
        case = Case.find(request.data)
        if case is None:  # the health check, or a mangled request
            return json_play(200, {})
        attempt = self._attempts[case.number]
        self._attempts[case.number] += 1
        if case.then_status and attempt >= len(case.faults):
            return json_play(case.then_status, {"error": {"message": "down"}})
        if any(name in request.path for name in COUNTING_PATHS):
            count = case.number + 1
            return json_play(200, {"input_tokens": count, "totalTokens": count})

        answer = case.answer(attempt)
        if case.manner == "obeys":
            answer = rest_of(answer, request)
        items = words_of(answer)
        if case.thinks:
            items.insert(0, Think(case.thought))
        if case.calls:
            items.append(Call("save", case.arguments))
        whole = frames(request.dialect, items)
        steps = paced(whole, case.gap)
        if attempt >= len(case.faults):
            return Play(steps)
        # A lasting outage begins late, so that the first streams are still open when
        # the last ones start.
        earliest = 0.6 if case.then_status else 0
        chance = random.Random(f"{case.seed} {case.number} {attempt}")
        share = chance.uniform(earliest, 1)
        fault = case.faults[attempt]
        play = broken(request.dialect, steps, fault, int(share * sum(map(len, whole))))
        if fault is Fault.STALL and case.stall:
            return Play([*play.steps, case.stall], "reset")
        return play


async def _serve(port: int, tls_port: int) -> None:
    tls = provider_tls("localhost")
    upstream = ScriptedUpstream(Model(), remember=False)

    async def secure(sock: socket.socket) -> None:
        sock.setblocking(False)
        try:
            wrapped = tls.wrap_socket(
                sock, server_side=True, do_handshake_on_connect=False
            )
        except OSError:  # the caller has left already
            return sock.close()
        await upstream.handle(wrapped)  # its first read shakes hands

    gc.freeze()
    gc.set_threshold(100_000)  # collections would slow the streams down
    async with trio.open_nursery() as nursery:
        found = socket.getaddrinfo("localhost", tls_port, type=socket.SOCK_STREAM)
        for family, *_, address in set(found):
            listener = socket.create_server(address, family=family, backlog=4096)
            nursery.start_soon(accept_forever, listener, secure, nursery)
        await accept_forever(bind(f"127.0.0.1:{port}"), upstream.handle, nursery)


if __name__ == "__main__":
    trio.run(_serve, *map(int, sys.argv[1:]))
