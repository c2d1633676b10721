"""Short names for scripts, so that a test reads: send this, cut here, expect that."""

from plays import says

from streamkeel.config import settings
from streamkeel.lab.frames import Call, frames
from streamkeel.lab.model import rest_of, words_of
from streamkeel.lab.rig import config_for, kind_of, open_rig
from streamkeel.lab.upstream import Play, in_turn
from streamkeel.routing.config import Config

_ENDING_FRAMES = {"gemini": 1, "anthropic": 3, "openai": 3, "responses": 4}


def cut_after(*items, ending="reset", silence=0):
    """The items, but not the frames that would end their block and the reply."""

    def script(request):
        if not items:
            return Play([silence], ending)
        count = _ENDING_FRAMES[request.dialect]
        if request.dialect == "responses" and isinstance(items[-1], Call):
            count -= 1  # a call has no parts to end
        return Play([*frames(request.dialect, items)[:-count], silence], ending)

    return script


def goes_on_with(answer, *then):
    return lambda request: says(*words_of(rest_of(answer, request)), *then)(request)


def gateway(dialect, *plays, more="", model=""):
    return open_rig(config_for(dialect, more, model=model), in_turn(*plays))


def two_targets(first, second, more="", kinds=("gemini", "gemini")):
    kinds = list(map(kind_of, kinds))
    text = f"""
        upstreams.first = {{ kind = "{kinds[0]}", base_url = "http://first.localhost" }}
        upstreams.second.kind = "{kinds[1]}"
        upstreams.second.base_url = "http://second.localhost"
        routes = [{{ match = "*", targets = ["first/a", "second/b"] }}]
        {more}
    """
    scripts = {"first.localhost": in_turn(*first), "second.localhost": in_turn(*second)}
    return open_rig(
        Config(settings.parse(text), {}),
        lambda request: scripts[request.headers["host"]](request),
    )


def hosts(rig):
    return [
        request.headers["host"].partition(".")[0] for request in rig.upstream.requests
    ]


def kinds(seen):
    return [block["type"] for block in seen.blocks]
