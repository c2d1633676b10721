"""A Responses client on a Responses upstream."""

import pytest
from core.helpers import gateway
from plays import error, says

from streamkeel.core.call_draft import CALL_AGAIN
from streamkeel.lab import responses_frames as write
from streamkeel.lab.call_writer import continued_arguments
from streamkeel.lab.callers.responses import PATH, response_of
from streamkeel.lab.callers.responses_contract import violations
from streamkeel.lab.model import turns
from streamkeel.lab.rig import at_once
from streamkeel.lab.upstream import Play

MODEL = "gpt-6.3-astra"
PATCH = {"type": "custom", "name": "patch"}


def reply(*items):
    return Play(write.numbered(write.reply(items, write.counts(10, 5))))


def passed(*plays, to=MODEL, headers=None, **fields):
    """The reply's items, and the upstream's requests."""
    body = {"model": "gpt-6-sol", "input": "Go.", "stream": True, **fields}

    async def run():
        async with gateway("responses", *plays, model=to) as rig:
            return await rig.send(body, headers, path=PATH), rig.upstream.requests

    seen, requests = at_once(run)
    assert violations(seen) == []
    return response_of(seen).get("output"), requests


def test_items_of_every_kind_come_through_as_they_were():
    finder = {"execution": "client", "call_id": "c3", "arguments": {"query": "tide"}}
    items = [
        list(write.reasoning(["Hm."], "SEALED")),
        list(write.whole_item({"type": "web_search_call", "id": "ws_1", "novel": 1})),
        list(write.message(["So."], phase="commentary", novel=2)),
        list(write.function_call("run", ['{"a":1}'], "c1", namespace="shell")),
        list(write.custom_call("patch", ["*** ", "Begin"], "c2")),
        list(write.whole_item({"type": "tool_search_call", "id": "ts_1", **finder})),
        list(write.whole_item({"type": "chart", "id": "ch_1"})),
    ]
    output, _ = passed(reply(*items))
    for got, events in zip(output, items, strict=True):
        sent = events[-1]["item"]
        for part in [*got.get("content", ()), *sent.get("content", ())]:
            part.pop("logprobs", None)
        assert sent.items() <= got.items()


def test_the_clients_key_stays_behind_and_its_other_headers_go():
    headers = {"authorization": "Bearer mine", "x-novel": "1"}
    _, [request] = passed(says("So."), headers=headers)
    assert request.headers["x-novel"] == "1"
    assert "mine" not in str(request.headers)


@pytest.mark.parametrize(
    ("to", "reasoning"),
    [
        ("gpt-6-sol", {"effort": "minimal"}),  # the very one that it asked for
        (MODEL, {"effort": "low"}),
        ("gpt-4.1", None),
        ("unknown", {"effort": "minimal"}),
    ],
)
def test_the_effort_is_fitted_to_another_model(to, reasoning):
    _, [request] = passed(says("So."), to=to, reasoning={"effort": "minimal"})
    assert request.body.get("reasoning") == reasoning


def test_an_option_is_mended_only_for_another_model():
    plays = error(400, "Unsupported value: 'text.verbosity'."), says("So.")
    text = {"verbosity": "low", "novel": 1}
    _, requests = passed(*plays, text=text)
    assert [request.body["text"] for request in requests] == [text, {"novel": 1}]
    output, requests = passed(*plays, to="gpt-6-sol", text=text)
    assert (output, len(requests)) == (None, 1)


def test_a_server_with_only_functions_gets_a_custom_tool_as_one():
    called = reply(write.function_call("patch", ['{"input":"*** Begin"}']))
    [item], requests = passed(error(400, "Unknown tool type."), called, tools=[PATCH])
    assert [r.body["tools"][0]["type"] for r in requests] == ["custom", "function"]
    assert (item["type"], item["input"]) == ("custom_tool_call", "*** Begin")


def test_a_cut_custom_call_is_continued():
    lines = [f'line {number} says "{number**2}"\n' for number in range(90)]
    whole = "".join(lines)
    cut = Play(reply(write.custom_call("patch", lines)).steps[:60], "reset")

    def goes_on(request):
        _, told = turns(request)[-1]
        assert CALL_AGAIN in told
        rest = continued_arguments(told, {"input": whole})["input"]
        assert len(rest) < len(whole) / 2
        return reply(write.custom_call("patch", [rest]))

    [item], _ = passed(cut, goes_on, tools=[PATCH])
    assert (item["type"], item["input"]) == ("custom_tool_call", whole)


def test_json_with_no_schema_is_asked_for_as_any_json():
    wanted = {"format": {"type": "json_object"}}
    _, requests = passed(error(400, "Bad."), says("{}"), text=wanted)
    assert requests[1].body["text"] == wanted
    assert "JSON" in requests[1].body["input"][0]["content"]


def test_a_built_in_call_is_given_once_though_the_reply_is_cut_after_it():
    patch = {"type": "apply_patch_call", "id": "ap_1", "call_id": "c1"}
    whole = reply(write.whole_item(patch))
    output, requests = passed(Play(whole.steps[:-1], "reset"), whole)
    assert ([item["call_id"] for item in output], len(requests)) == (["c1"], 2)
