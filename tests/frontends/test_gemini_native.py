"""Between a Gemini client and Gemini, all that we do not know passes through."""

import json

import pytest
from core.helpers import cut_after, gateway, goes_on_with
from frontends.gemini_talk import (
    ANSWER,
    SSE,
    WHOLE,
    asking,
    gist,
    model,
    post,
    sent,
    user,
)
from plays import NO_RECOVERY, error, says

from streamkeel.lab.callers.gemini_contract import parts_in, responses_in
from streamkeel.lab.frames import Call, Think, data_frame, gemini_chunk
from streamkeel.lab.gemini_frames import checkpoint_chunk, finish_chunk, streamed_call
from streamkeel.lab.model import words_of
from streamkeel.lab.upstream import Play

each_method = pytest.mark.parametrize("method", [SSE, WHOLE])
YES = says("Yes.")
DUMMY = "skip_thought_signature_validator"
CALL = {"functionCall": {"name": "read", "args": {}, "id": "a/b", "new": 1}}
RESULT = {"functionResponse": {"name": "read", "id": "a/b", "response": {"x": [1]}}}
CODE = {
    "executableCode": {"language": "PYTHON", "code": "1"},
    "thoughtSignature": "Yw==",
}
IMAGE = {"inlineData": {"mimeType": "image/png", "data": "aW1n"}}
TOOLS = [{"functionDeclarations": [{"name": "read", "behavior": "BLOCKING"}]}]


async def test_a_request_goes_on_untouched(autojump_clock):
    closing = {"text": "", "thoughtSignature": "ZW5k"}
    body = asking(
        {**user("Go.", {"hologram": {}}, {**IMAGE, "mediaResolution": {}}), "new": 1},
        model(
            {"text": "Hm.", "thought": True, "thoughtSignature": "dGg="},
            {"text": "Look.", "partMetadata": {"a": 1}, "thoughtSignature": "dA=="},
            CODE,
            {**CALL, "thoughtSignature": "c2ln"},
        ),
        user(RESULT),
        model("Done.", closing),
        user("More."),
        safetySettings=[{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}],
        cachedContent="cachedContents/1",
        tools=[*TOOLS, {"codeExecution": {}}, {"googleSearch": {}}],
        toolConfig={"retrievalConfig": {"languageCode": "de"}},
        generationConfig={"temperature": 2, "responseModalities": ["IMAGE"], "seed": 1},
        new_field={"a_b": 1},
    )
    headers = {"x-vertex-ai-llm-request-type": "shared", "x-goog-api-key": "theirs"}
    async with gateway("gemini", YES) as rig:
        await post(rig, body, headers=headers)

    assert sent(rig) == body
    passed = rig.upstream.requests[0].headers
    assert passed["x-vertex-ai-llm-request-type"] == "shared"
    assert "theirs" not in passed.values()


@each_method
async def test_a_reply_comes_back_untouched(autojump_clock, method):
    parts = [
        {"text": "Look.", "partMetadata": {"a": 1}},
        CODE,
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}},
        IMAGE,
        {"text": "So.", "thoughtSignature": "dA=="},
        {"functionCall": {"name": "read", "args": {}}, "thoughtSignature": "c2ln"},
        {**CALL, "new": 2},
        {"text": "", "thoughtSignature": "ZW5k"},
    ]
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 4, "thoughtsTokenCount": 3}
    usage |= {"toolUsePromptTokenCount": 2, "totalTokenCount": 19, "trafficType": "X"}
    top = {"modelVersion": "v", "responseId": "r", "new": [1]}
    stream = [
        gemini_chunk(part, usage, {"citationMetadata": {"citations": [at]}}, **top)
        for at, part in enumerate(parts)
    ]
    beside = {"finishReason": "RECITATION", "safetyRatings": [{"a": 1}], "index": 0}
    stream.append(data_frame({"candidates": [beside]}))
    async with gateway("gemini", Play(stream)) as rig:
        seen = await post(rig, asking(), method)

    assert parts_in(seen) == parts
    last = responses_in(seen)[-1]
    [candidate] = last.pop("candidates")
    del candidate["content"]
    assert candidate == {**beside, "citationMetadata": {"citations": list(range(8))}}
    assert last == {**top, "usageMetadata": usage}
    assert rig.trace.usage.reasoning == 3


def essence(responses):
    candidates = [c for response in responses for c in response.get("candidates", [])]
    parts = [p for c in candidates for p in c.get("content", {}).get("parts", [])]
    return {
        "text": "".join(p.get("text", "") for p in parts if not p.get("thought")),
        "signatures": [p["thoughtSignature"] for p in parts if "thoughtSignature" in p],
        "calls": [
            p["functionCall"]["name"]
            for p in parts
            if p.get("functionCall", {}).get("name")
        ],
        "grounding": [c.get("groundingMetadata") or None for c in candidates[-1:]],
        "reason": [c["finishReason"] for c in candidates[-1:]],
        "feedback": [r["promptFeedback"] for r in responses if "promptFeedback" in r],
    }


@each_method
async def test_recorded_replies_come_back_as_they_were(
    autojump_clock, recorded_streams, method
):
    paths = [p for p in recorded_streams.glob("gemini/*.sse") if "error" not in p.name]
    assert len(paths) > 10
    for path in paths:
        stream = path.read_bytes()
        theirs = [json.loads(x[5:]) for x in stream.splitlines() if x[:5] == b"data:"]
        async with gateway("gemini", Play([stream]), more=NO_RECOVERY) as rig:
            seen = await post(rig, asking(), method)
        assert essence(responses_in(seen)) == essence(theirs), path.name


async def test_the_history_is_repaired(autojump_clock):
    stray = {"functionResponse": {"name": "gone", "response": {"output": "Stray."}}}
    async with gateway("gemini", YES) as rig:
        await post(
            rig, asking(user("Go."), model(CALL), user(stray), model(), user("On."))
        )

    _, called, answered = sent(rig)["contents"]
    assert called == model({**CALL, "thoughtSignature": DUMMY})
    result, *texts = answered["parts"]
    assert result["functionResponse"]["id"] == "a/b"
    assert "No result" in result["functionResponse"]["response"]["error"]
    assert [part["text"] for part in texts[1:]] == ["Stray.", "On."]


async def test_a_signature_that_is_rejected_gives_way_to_the_stand_in(autojump_clock):
    history = (user("Go."), model({**CALL, "thoughtSignature": "b2xk"}), user(RESULT))
    async with gateway(
        "gemini", error(400, "Corrupted thought signature."), YES
    ) as rig:
        assert gist(await post(rig, asking(*history))).text == "Yes."

    assert sent(rig)["contents"][1] == model({**CALL, "thoughtSignature": DUMMY})


async def test_the_clients_own_fault_is_not_tried_in_another_form(autojump_clock):
    async with gateway("gemini", error(400, "Unknown name: temperature")) as rig:
        seen = await post(rig, asking(generationConfig={"temperature": 9}))

    assert seen.json["error"]["message"].startswith("Unknown name: temperature")
    assert len(rig.upstream.requests) == 1


async def test_options_are_fitted_to_another_model(autojump_clock):
    thinking = {"thinkingBudget": 8192, "includeThoughts": True}
    config = {"temperature": 1, "seed": 7, "thinkingConfig": thinking}
    async with gateway("gemini", YES) as rig:
        await post(rig, asking(generationConfig=config), model="gemini-2.5-pro")

    assert sent(rig)["generationConfig"] == {
        "seed": 7,
        "maxOutputTokens": 65_536,
        "thinkingConfig": {"thinkingLevel": "MEDIUM", "includeThoughts": True},
    }


async def test_a_resume_keeps_the_other_fields_and_signs_nothing(autojump_clock):
    config = {"maxOutputTokens": 5000, "thinkingConfig": {"thinkingBudget": 30_000}}
    cuts = [cut_after(Think(words)) for words in ("One.", "Two.")]
    half = cut_after(*words_of(ANSWER)[:30])
    async with gateway("gemini", *cuts, half, goes_on_with(ANSWER)) as rig:
        seen = await post(rig, asking(generationConfig=config, labels={"a": "b"}))

    assert gist(seen).text == ANSWER and b"thoughtSignature" not in seen.body
    config = sent(rig)["generationConfig"]
    assert config["thinkingConfig"] == {"thinkingLevel": "MEDIUM"}
    assert 4900 < config["maxOutputTokens"] < 5000 and sent(rig)["labels"] == {"a": "b"}


async def test_a_cut_goes_on_from_its_checkpoint(autojump_clock):
    first = Play([checkpoint_chunk("One ", "token")], "reset")
    async with gateway("gemini", first, says("two.")) as rig:
        seen = await post(rig, asking())

    assert gist(seen).text == "One two." and b"token" not in seen.body
    assert sent(rig) == asking(continuationToken="token")


async def test_a_call_in_pieces_comes_whole(autojump_clock):
    stream = [*streamed_call(Call("read", {"path": "a" * 40})), finish_chunk()]
    more = '[[models]]\nmatch = "*"\nstreams_calls = true'
    async with gateway("gemini", error(400, "No."), Play(stream), more=more) as rig:
        seen = await post(rig, asking(tools=TOOLS))

    called = {"name": "read", "args": {"path": "a" * 40}, "id": "call_1"}
    assert parts_in(seen)[0] == {
        "functionCall": called,
        "thoughtSignature": "c2lnbmF0dXJl",
    }
    asked, plain = (request.body for request in rig.upstream.requests)
    assert asked["toolConfig"]["functionCallingConfig"]["streamFunctionCallArguments"]
    assert plain == asking(tools=TOOLS)


@pytest.mark.parametrize(
    "frame",
    [
        [],
        {"candidates": [None]},
        {"candidates": [{"content": {"parts": [None]}}]},
        {"candidates": [{"content": {"parts": [{"functionCall": None}, {}]}}]},
        {"candidates": [{"content": None, "index": None}], "usageMetadata": 1},
    ],
)
async def test_an_odd_frame_does_no_harm(autojump_clock, frame):
    async with gateway("gemini", Play([data_frame(frame)]), YES) as rig:
        assert gist(await post(rig, asking())).text == "Yes."


async def test_fields_that_are_null_do_not_stand_in_the_way_of_recovery(autojump_clock):
    parts = [{"text": text, "inlineData": None} for text in ("", ANSWER[:40])]
    half = data_frame({"candidates": [{"content": {"parts": parts}}]})
    async with gateway("gemini", Play([half, 1], "reset"), goes_on_with(ANSWER)) as rig:
        seen = await post(rig, asking())

    assert (gist(seen).text, gist(seen).ending) == (ANSWER, "end")


@each_method
async def test_an_image_that_was_not_made_is_not_asked_for_again(
    autojump_clock, method
):
    verdict = data_frame({"candidates": [{"finishReason": "NO_IMAGE"}]})
    async with gateway("gemini", Play([verdict])) as rig:
        seen = await post(rig, asking(), method)

    assert responses_in(seen)[-1]["candidates"][0]["finishReason"] == "NO_IMAGE"
    assert len(rig.upstream.requests) == 1
