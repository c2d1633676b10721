"""The far end's paths, keys and memory."""

import itertools
import json
import weakref
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio
from plays import says
from relay.pair import FAR_KEY, NEAR, Pair, far_config, in_order, open_pair

from streamkeel.config import settings
from streamkeel.config.settings import SettingsError
from streamkeel.lab.client import question, request_bytes
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.rig import open_rig
from streamkeel.lab.upstream import Play, in_turn, json_play
from streamkeel.net.upstreams import Upstreams
from streamkeel.routing.config import Config
from streamkeel.server.gateway import Gateway

PATH = "/relay/1/replies/" + "ab" * 16
KEY = {"x-streamkeel-key": FAR_KEY}
ENVELOPE = {
    "protocol": "anthropic",
    "path": "/v1/messages",
    "query": "",
    "received": 0,
    "request": question(),
}
# What version 1 of the relay says. A near end of an earlier release must still read it.
LOG = (
    b'{"status":200,"headers":[["x-streamkeel-request-id","ID"]]}\n'
    b'{"step":"start","usage":{"input":7}}\n'
    b'{"step":"open","channel":"THINKING"}\n'
    b'{"step":"think","text":"Hm."}\n'
    b'{"step":"sign","signature":"s"}\n'
    b'{"step":"open","channel":"TEXT"}\n'
    b'"Hello."\n\0'
    b'{"step":"hold","added_later":1}\n'
    b'{"step":"call","id":"c","name":"Write","arguments":"{}"}\n'
    b'{"step":"finish","stop":"CALL","usage":{"input":7,"output":3}}\n\4'
)


async def ask_far(pair, method, path=PATH, body=b"", headers=KEY):
    return await pair.send_to_far(request_bytes(body, headers, method, path))


async def test_a_near_end_reads_a_version_1_log(autojump_clock):
    marks = {"x-streamkeel-relay": "1", "x-streamkeel-reply": "t"}
    config = Config(settings.parse(NEAR), {"FAR_KEY": FAR_KEY})
    async with open_rig(config, in_turn(Play([LOG], headers=marks))) as rig:
        seen = await rig.send(question(), {"x-api-key": "the-clients-own"})
    assert [block["type"] for block in seen.blocks] == ["thinking", "text", "tool_use"]
    assert seen.message["usage"]["output_tokens"] == 3
    [sent] = rig.upstream.requests
    assert {**sent.body, "received": 0} == {**ENVELOPE, "added": []}
    assert "the-clients-own" not in str(sent.headers)


async def test_a_reply_can_be_read_from_any_offset(autojump_clock):
    async with open_pair("gemini", says("Hello.")) as pair:
        log = (await ask_far(pair, "POST", body=ENVELOPE)).body.replace(b"\0", b"")
        for offset in (0, 1, 77, len(log) - 1, len(log)):
            rest = await ask_far(pair, "GET", f"{PATH}?from={offset}")
            assert rest.complete and rest.body.replace(b"\0", b"") == log[offset:]


@pytest.mark.parametrize(
    ("method", "path", "headers", "status", "words"),
    [
        ("GET", PATH, {"x-streamkeel-key": "another"}, 401, "key is missing or wrong"),
        ("DELETE", PATH, {}, 401, "key is missing or wrong"),
        ("GET", PATH[:-1] + "0", KEY, 404, "no reply has this id"),
        ("GET", PATH + "?tag=other", KEY, 404, "no reply has this id"),
        ("GET", PATH + "?from=99999", KEY, 416, "the reply has only"),
        ("GET", PATH + "?from=-1", KEY, 400, "a number of bytes"),
        ("POST", "/relay/1/replies/1", KEY, 400, "32 to 64 random"),
        ("POST", PATH[:-1] + "0?from=5", KEY, 409, "only 0 bytes"),
        ("POST", "/relay/2/replies/" + "ab" * 16, KEY, 404, "there is nothing at"),
    ],
)
async def test_a_refusal_names_its_cause_and_harms_no_reply(
    autojump_clock, method, path, headers, status, words
):
    async with open_pair("gemini", says("Hello.")) as pair:
        whole = await ask_far(pair, "POST", body=ENVELOPE)
        refused = await ask_far(pair, method, path, headers=headers)
        again = await ask_far(pair, "GET")
    assert refused.status == status and words in refused.json["message"]
    assert again.body.replace(b"\0", b"") == whole.body.replace(b"\0", b"")


async def test_only_the_key_that_began_a_reply_reads_it(autojump_clock):
    async with open_pair("gemini", says("Hello.")) as pair:
        await ask_far(pair, "POST", body=ENVELOPE)
        pair.far.config = far_config("gemini", key="a-new-key")
        for method in ("GET", "POST", "DELETE"):
            seen = await ask_far(pair, method, headers={"x-api-key": "a-new-key"})
            assert seen.status == 403 and b"another key" in seen.body


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        {**ENVELOPE, "protocol": "smoke"},
        {**ENVELOPE, "request": {"model": 5}},
        {**ENVELOPE, "added": [{"place": -1, "role": "USER", "text": ""}]},
    ],
)
async def test_a_bad_envelope_is_an_error_in_the_log(autojump_clock, body):
    async with open_pair("gemini", says("Hello.")) as pair:
        seen = await ask_far(pair, "POST", body=body)
    head, failure, _ = seen.body.replace(b"\0", b"").split(b"\n")
    assert json.loads(head)["status"] == json.loads(failure)["status"] == 400


async def test_a_wrong_key_at_the_near_end_is_one_request(autojump_clock):
    async with open_pair("gemini", says("Hello."), near_key="mistyped-key") as pair:
        seen = await pair.send(question())
    assert (seen.status, len(pair.link.uploads)) == (401, 1)
    assert 'upstream "relay"' in seen.json["error"]["message"]


@pytest.mark.parametrize(
    ("play", "words"),
    [
        (json_play(404, {"error": "no"}), "not the far end of a relay"),
        (Play([b"<html>"]), "not a streamkeel gateway"),
    ],
)
async def test_a_server_that_is_no_far_end_is_named(autojump_clock, play, words):
    config = Config(settings.parse(NEAR), {"FAR_KEY": FAR_KEY})
    async with open_rig(config, in_turn(play)) as rig:
        seen = await rig.send(question())
    assert words in seen.json["error"]["message"] and seen.end_time < 1


async def test_counts_and_the_model_list_are_the_far_ends(autojump_clock):
    async with open_pair("gemini", json_play(200, {"totalTokens": 1234})) as pair:
        count = await pair.send(question(), path="/v1/messages/count_tokens")
        headers = {"anthropic-version": "2023-06-01"}
        models = await pair.send(b"", headers, "GET", "/v1/models")
    assert count.json == {"input_tokens": 1234}
    assert [model["id"] for model in models.json["data"]] == [
        "anthropic/up/gemini-3.8-flash"
    ]


async def test_a_pool_gets_past_a_key_that_the_far_end_refuses(autojump_clock):
    near = NEAR.replace('"FAR_KEY"', '["OLD_KEY", "FAR_KEY"]')
    async with open_rig(far_config("gemini"), says("Hello.")) as rig:
        pair = Pair(rig, in_order(Mishap(), Mishap(bytes_down=50)), near, FAR_KEY)
        seen = await pair.send(question())
        models = await pair.send(b"", None, "GET", "/v1/models")
        await pair.near.upstreams.close_idle()
    assert (seen.text, len(rig.upstream.requests)) == ("Hello.", 1)
    assert len(models.json["data"]) == 1


@asynccontextmanager
async def ring_of_two():
    """Each gateway names the other as its far end."""
    async with open_pair("gemini", says("Hello.")) as pair:

        async def dial_near(host, port):
            assert len(pair.link.uploads) < 10
            return pair.connect(pair.near.handle)

        pair.rig.gateway = Gateway(pair.near.config, Upstreams({}, dial_near))
        yield pair


async def test_two_ends_that_name_each_other_are_told_so(autojump_clock):
    async with ring_of_two() as pair:
        seen = await pair.send(question())
    assert seen.status == 508
    assert seen.json["error"]["message"].count("pointed at itself") == 1


async def test_nor_do_they_ask_each_other_for_models_for_ever(autojump_clock):
    async with ring_of_two() as pair:
        seen = await pair.send(b"", None, "GET", "/v1/models")
    assert (seen.json["data"], len(pair.link.uploads)) == ([], 1)


async def test_an_ordinary_client_costs_no_buffer(autojump_clock):
    async with open_pair("gemini", says("Hello.")) as pair:
        await pair.rig.send(question(), KEY)
    assert (len(pair.far.far_end.replies), pair.far.generation.budget.bytes) == (0, 0)


async def test_held_replies_stay_within_the_limit_and_then_go(autojump_clock):
    long_reply = says(*["x" * 2000] * 20, every=1)
    gone = itertools.repeat(Mishap(seconds=2)).__next__
    far = "[limits]\nbuffered_mb = 1"
    async with open_pair("gemini", long_reply, mishaps=gone, far=far) as pair:
        budget, sizes = pair.far.generation.budget, []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pair.far.tend)
            for _ in range(60):
                nursery.start_soon(pair.send, question())
            for _ in range(150):
                await trio.sleep(1)
                pair.far_is_up = False  # to the near ends
                sizes.append(budget.bytes)
            nursery.cancel_scope.cancel()
    assert 2**19 < max(sizes) <= 2**20
    assert (sizes[-1], len(pair.far.far_end.replies)) == (0, 0)


async def test_a_forgotten_reply_is_freed_without_a_collection(autojump_clock):
    async with open_pair("gemini", says("Hello.")) as pair:
        await ask_far(pair, "POST", body=ENVELOPE)
        await trio.sleep(1)
        find = partial(pair.far.far_end.replies.find, PATH.rpartition("/")[2])
        held = weakref.ref(find())
        await trio.sleep(120)
        assert find() is None and held() is None


async def test_delivered_replies_make_room_for_new_ones(autojump_clock):
    far = "[limits]\nbuffered_mb = 1"
    async with open_pair("gemini", says("x" * 30_000), far=far) as pair:
        for _ in range(60):
            assert len((await pair.send(question())).text) == 30_000
        assert pair.far.generation.budget.bytes < 2**18


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("", "set base_url"),
        ('base_url = "https://far.example/v1/"', "must not end in /v1"),
        ('base_url = "http://far.example"', "plain HTTP would show"),
        (
            f'base_url = "http://localhost"\ncertificate_sha256 = "{"0" * 64}"',
            "needs an https://",
        ),
    ],
)
def test_unsafe_settings_are_refused(more, words):
    text = f'[upstreams.relay]\nkind = "streamkeel"\n{more}'
    with pytest.raises(SettingsError, match=words):
        Config(settings.parse(text), {})


def test_plain_http_can_be_allowed():
    text = NEAR.replace("localhost", "10.0.0.2") + "allow_plain_http = true"
    assert Config(settings.parse(text), {"FAR_KEY": FAR_KEY}).targets("any")
