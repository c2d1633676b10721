"""Google's own SDK reads our replies, over real loopback sockets."""

import os
from contextlib import asynccontextmanager

import pytest
import trio
from core.helpers import cut_after
from frontends.gemini_talk import DIALECTS, MODEL
from google import genai
from google.genai import errors, types
from plays import NO_RECOVERY, error, says
from pydantic import BaseModel

from rig.provider import Provider, Say
from streamkeel.lab.demo_stage import gateway_at, listening
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.rig import config_for
from streamkeel.lab.upstream import ScriptedUpstream, in_turn, json_play

in_thread = trio.to_thread.run_sync


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GOOGLE_", "GEMINI_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@asynccontextmanager
async def sdk_for(dialect, *plays, more=NO_RECOVERY, vertexai=False):
    upstream = ScriptedUpstream(in_turn(*plays))
    async with (
        listening(upstream.handle) as upstream_url,
        gateway_at(config_for(dialect, more, url=upstream_url)) as url,
    ):
        options = types.HttpOptions(base_url=url, timeout=60_000)
        with genai.Client(api_key="k", vertexai=vertexai, http_options=options) as sdk:
            yield sdk, upstream


@pytest.mark.parametrize("dialect", ["gemini", "anthropic", "openai"])
@pytest.mark.parametrize("streams", [True, False])
async def test_its_own_tool_loop_works(dialect, streams):
    paths = []

    def read(path: str, lines: int | None = None) -> str:
        """Read a file."""
        paths.append(path)
        return "keel"

    def talk():
        thinking = types.ThinkingConfig(include_thoughts=True)
        config = types.GenerateContentConfig(tools=[read], thinking_config=thinking)
        chat = sdk.chats.create(model=MODEL, config=config)
        if not streams:
            return [chat.send_message(words).text for words in ("Go.", "On.")]
        replies = (chat.send_message_stream(words) for words in ("Go.", "On."))
        return ["".join(chunk.text or "" for chunk in reply) for reply in replies]

    thought = Think("Hm??>>~~")  # whose base64 differs between the two alphabets
    calling = Say([thought, Call("read", {"path": "a"})])
    provider = Provider(calling, Say(["A ", "keel."]), Say(["No more."]))
    async with sdk_for(dialect, provider) as (sdk, _):
        assert await in_thread(talk) == ["A keel.", "No more."]

    assert paths == ["a"] and provider.rejections == []
    assert (b"Hm??>>~~" in provider.requests[-1].data) == (dialect != "gemini")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("vertexai", [False, True])
async def test_it_raises_on_a_cut(dialect, vertexai):
    texts = []

    def read():
        for chunk in sdk.models.generate_content_stream(model=MODEL, contents="Go."):
            texts.append(chunk.text)

    async with sdk_for(dialect, cut_after("Half an "), vertexai=vertexai) as (sdk, _):
        with pytest.raises(errors.APIError, match="this reply is incomplete"):
            await in_thread(read)

    assert texts[0] == "Half an "


async def test_it_sees_no_keepalive():
    def read():
        chunks = sdk.models.generate_content_stream(model=MODEL, contents="Go.")
        return [chunk.text for chunk in chunks]

    more = "[timeouts]\nkeepalive = 0.02"
    async with sdk_for("openai", says("A", "B", every=0.1), more=more) as (sdk, _):
        assert await in_thread(read) == ["A", "B", ""]


class Boat(BaseModel):
    name: str
    keels: list[int] | None


async def test_a_schema_a_count_the_models_and_an_error():
    def talk():
        config = {"response_mime_type": "application/json", "response_schema": Boat}
        ask = {"model": MODEL, "contents": "Go."}
        reply = sdk.models.generate_content(**ask, config=config)
        assert reply.parsed == Boat(name="a", keels=None)
        assert reply.usage_metadata.total_token_count == 101
        assert sdk.models.count_tokens(**ask).total_tokens == 7
        assert [m.name for m in sdk.models.list()] == ["models/up/claude-opus-5-6"]
        with pytest.raises(errors.ClientError, match="401 UNAUTHENTICATED"):
            sdk.models.generate_content(**ask)

    boat, count = says('{"name":"a","keels":null}'), json_play(200, {"input_tokens": 7})
    async with sdk_for("anthropic", boat, count, error(401)) as (sdk, upstream):
        await in_thread(talk)

    assert b"OBJECT" not in upstream.requests[0].data
