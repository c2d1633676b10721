"""What the scripted upstream does in these tests."""

from contextlib import asynccontextmanager

import trio

from streamkeel.config import settings
from streamkeel.lab.client import exchange, request_bytes
from streamkeel.lab.faults import paced
from streamkeel.lab.frames import Think, frames
from streamkeel.lab.model import rest_of, words_of
from streamkeel.lab.rig import KEY, Rig
from streamkeel.lab.upstream import Play, json_play
from streamkeel.routing.config import Config

ANSWER = " ".join(f"wörd{n}" for n in range(40))
GATEWAY_KEY = "gateway+key/%41="
BUSY = json_play(503, {"error": {"message": "Try later."}})
NO_SUCH_MODEL = json_play(404, {"error": {"message": "No such model."}})
MUTE = Play(status=None, ending="stall")  # it accepts, and never answers


def answer(ending="clean", *, after=None, pace=0.25):
    """An obedient model, whose stream ends so after so many frames."""

    def script(request):
        whole = frames(
            request.dialect, [Think("Hm."), *words_of(rest_of(ANSWER, request))]
        )
        return Play(paced(whole[:after], pace), ending)

    return script


def two_upstreams(more="", *, top=""):
    text = f"""
        {top}
        routes = [
            {{ match = "claude-*", targets = ["first/gemini-3.8-flash", "second"] }},
        ]
        upstreams.first.kind = "gemini"
        upstreams.first.base_url = "http://localhost:1"
        upstreams.first.api_key_env = "KEY"
        upstreams.second.kind = "anthropic"
        upstreams.second.base_url = "http://localhost:2"
        upstreams.second.api_key_env = "KEY"
        {more}
    """
    return Config(
        settings.parse(text),
        {"KEY": KEY, "GATEWAY_KEY": GATEWAY_KEY, "OTHER_KEY": "other-key"},
    )


def one_upstream(more=""):
    """It is asked for whichever model the client names."""
    text = f"""
        upstreams.only.kind = "anthropic"
        upstreams.only.base_url = "http://localhost:1"
        upstreams.only.api_key_env = "KEY"
        {more}
    """
    return Config(settings.parse(text), {"KEY": KEY})


def pooled(count):
    """One upstream, whose keys are labelled KEY_1 and so on."""
    keys = {f"KEY_{n}": f"secret-value-{n}" for n in range(1, count + 1)}
    text = f"""
        upstreams.only.kind = "anthropic"
        upstreams.only.base_url = "http://localhost:1"
        upstreams.only.api_key_env = {list(keys)}
    """
    return Config(settings.parse(text), keys)


def refuse_connections(monkeypatch):
    """Call it before the rig opens. Ports in the set that it returns are then down."""
    down = set()
    dial = Rig._dial

    async def dial_unless_down(rig, host, port):
        if port in down:
            raise ConnectionRefusedError
        return await dial(rig, host, port)

    monkeypatch.setattr(Rig, "_dial", dial_unless_down)
    return down


@asynccontextmanager
async def under_way(rig, body):
    """A request whose client leaves when the block ends."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(exchange, rig.connect(), request_bytes(body))
        yield
        nursery.cancel_scope.cancel()


def locked(variable="GATEWAY_KEY"):
    return two_upstreams(top=f'client_key_env = "{variable}"')
