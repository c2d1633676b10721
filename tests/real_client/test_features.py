"""Claude Code's everyday work, on each dialect."""

import base64
import json
import struct
import zlib

import pytest
from plays import DIALECTS

from rig.claude import Claude
from rig.provider import Provider, Say, error
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.upstream import Play

pytestmark = pytest.mark.real_client
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)

OVERFLOW = {
    "gemini": "The input token count (1200000) exceeds the maximum number of "
    "tokens allowed (1048576).",
    "anthropic": "prompt is too long: 210000 tokens > 200000 maximum",
    "openai": "This model's maximum context length is 131072 tokens. "
    "However, you requested 140000 tokens.",
    "responses": "Your input exceeds the context window of this model.",
}
PDF = b"""%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 72 72]>> endobj
trailer <</Root 1 0 R>>
%%EOF
"""


def red_pixel():
    def chunk(body):
        return (
            struct.pack(">I", len(body) - 4)
            + body
            + struct.pack(">I", zlib.crc32(body))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, [header, b"IDAT" + zlib.compress(b"\0\xff\0\0"), b"IEND"])
    )


def tools_offered(request):
    tools = request.body.get("tools", [])
    if request.dialect == "gemini":
        return {
            function["name"]
            for tool in tools
            for function in tool.get("functionDeclarations", ())
        }
    return {tool.get("function", tool)["name"] for tool in tools}


@each_dialect
async def test_a_tool_loop_with_parallel_calls(claude, through_us, dialect):
    note = claude.folder / "note.txt"
    write = Call("Write", {"file_path": str(note), "content": "żółw\n"}, "a")
    read = Call("Read", {"file_path": str(note)}, "b")
    multiply = Call("Bash", {"command": "echo $((1234 * 5678))"}, "c")
    fail = Call("Read", {"file_path": str(claude.folder / "missing.txt")}, "d")
    provider = Provider(
        Say([Think("Plan."), "Writing.", write]),
        Say([Think("Check."), read, multiply, fail]),
        Say([Think("Good."), "All ", "done."]),
        Say(["Next."]),
    )
    with through_us(provider, dialect) as url:
        first = await claude.ask(url, "Work.")
        second = await claude.ask(url, "More.", "--continue")

    assert (first.status, first.answer, second.status, second.answer) == (
        0,
        "All done.",
        0,
        "Next.",
    )
    assert note.read_text() == "żółw\n"
    results = json.dumps(provider.requests[2].body, ensure_ascii=False)
    assert (
        results.count("żółw") == 2
        and "7006652" in results
        and "File does not exist" in results
    )
    assert len(provider.requests) == 4


@each_dialect
@pytest.mark.parametrize(
    ("name", "data", "mime"),
    [("dot.png", red_pixel(), b"image/png"), ("page.pdf", PDF, b"application/pdf")],
    ids=["image", "pdf"],
)
async def test_a_file_that_is_read_reaches_the_model(
    claude, through_us, dialect, name, data, mime
):
    (claude.folder / name).write_bytes(data)
    provider = Provider(
        Say([Call("Read", {"file_path": str(claude.folder / name)})]), Say(["Seen."])
    )
    with through_us(provider, dialect) as url:
        outcome = await claude.ask(url, "Look.")

    assert (outcome.status, outcome.answer) == (0, "Seen.")
    assert (
        base64.b64encode(data) in provider.requests[-1].data
        and mime in provider.requests[-1].data
    )


@each_dialect
async def test_a_subagent(claude, through_us, dialect):
    task = {
        "description": "Multiply",
        "prompt": "Find the product.",
        "run_in_background": False,
    }
    provider = Provider(
        Say([Think("Delegate."), Call("Agent", task, "outer")]),
        Say(
            [
                Think("Compute."),
                Call("Bash", {"command": "echo $((1234 * 5678))"}, "inner"),
            ]
        ),
        Say(["The subagent's report."]),
        Say(["Done."]),
    )
    with through_us(provider, dialect) as url:
        outcome = await claude.ask(url, "Ask a helper.")

    assert (outcome.status, outcome.answer) == (0, "Done.")
    _, begun, computed, reported = (request.data for request in provider.requests)
    assert b"Find the product." in begun and b"Ask a helper." not in begun
    assert b"7006652" in computed
    assert b"The subagent's report." in reported and b"7006652" not in reported


@each_dialect
async def test_context_is_counted_without_asking_the_model(claude, through_us, dialect):
    provider = Provider(Say(["Unwanted."]))
    with through_us(provider, dialect) as url:
        outcome = await claude.ask(url, "/context")

    assert outcome.status == 0 and "System prompt" in outcome.answer
    assert provider.requests == []
    assert bool(provider.counts) == (
        dialect != "openai"
    )  # which has no way to count, so we estimate


@each_dialect
async def test_an_overflow_leads_to_compaction(claude, through_us, dialect):
    provider = Provider(
        Say([Think("Hm."), Call("Bash", {"command": "echo ancient-output"})]),
        Say([Think("So."), "First answer."]),
        error(dialect, 400, OVERFLOW[dialect]),
        Say(["<summary>The story so far.</summary>"]),
        Say(["Second answer."]),
    )
    with through_us(provider, dialect) as url:
        await claude.ask(url, "Begin.")
        outcome = await claude.ask(url, "Go on.", "--continue")

    assert (outcome.status, outcome.answer) == (0, "Second answer.")
    assert any(event.get("subtype") == "compact_boundary" for event in outcome.events)
    last = provider.requests[-1].data
    assert b"The story so far." in last and b"ancient-output" not in last


async def test_web_search_on_gemini(claude, through_us):
    grounding = {
        "webSearchQueries": ["keel depth"],
        "groundingChunks": [
            {"web": {"uri": "https://example.com/keels", "title": "example.com"}}
        ],
    }
    content = {"role": "model", "parts": [{"text": "Two metres."}]}
    found = {
        "candidates": [
            {"content": content, "finishReason": "STOP", "groundingMetadata": grounding}
        ]
    }
    provider = Provider(
        Say([Call("WebSearch", {"query": "keel depth"})]),
        Play([b"data: " + json.dumps(found).encode() + b"\r\n\r\n"]),
        Say(["Done."]),
    )
    with through_us(provider) as url:
        outcome = await claude.ask(url, "Search.", ENABLE_TOOL_SEARCH="false")

    assert (outcome.status, outcome.answer) == (0, "Done.")
    _, search, after = provider.requests
    assert search.body["tools"] == [{"googleSearch": {}}]
    assert b"https://example.com/keels" in after.data and b"Two metres." in after.data


@each_dialect
async def test_a_deferred_tool_is_offered_once_it_is_found(
    tmp_path, through_us, dialect
):
    claude = Claude(
        "2.1.358", tmp_path
    )  # the older version defers no tools behind a gateway
    provider = Provider(
        Say([Call("ToolSearch", {"query": "select:CronList"}, "a")]),
        Say([Call("CronList", {}, "b")]),
        Say(["Done."]),
    )
    with through_us(provider, dialect) as url:
        outcome = await claude.ask(url, "List the jobs.")

    assert (outcome.status, outcome.answer) == (0, "Done.")
    assert ["CronList" in tools_offered(request) for request in provider.requests] == [
        False,
        True,
        True,
    ]
    assert [
        bool(result.get("is_error")) for result in outcome.blocks("tool_result")
    ] == [False, False]


async def test_a_discovered_model_can_be_chosen(claude, through_us):
    # The list is fetched in the background, so the turn lasts until it is stored.
    listed = claude.home / "cache" / "gateway-models.json"
    wait = Call(
        "Bash",
        {"command": f"until test -s {listed}; do sleep 0.1; done", "timeout": 20_000},
    )
    provider = Provider(Say([wait]), Say(["Hello."]))
    route = '[[routes]]\nmatch = "deep"\ntargets = ["up/gemini-3.1-pro"]'
    with through_us(provider, "gemini", route) as url:
        outcome = await claude.ask(
            url,
            "Hi.",
            "--model",
            "anthropic/deep",
            CLAUDE_CODE_ENABLE_GATEWAY_MODEL_DISCOVERY="1",
        )

    assert (outcome.status, outcome.answer) == (0, "Hello.")
    assert "/gemini-3.1-pro:" in provider.requests[0].path
    assert "anthropic/deep" in listed.read_text()
