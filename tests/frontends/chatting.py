"""Short names for a Chat Completions client's requests."""

from streamkeel.lab.callers.chat import CHAT_CALLER
from streamkeel.lab.frames import OPENAI_DONE, Call
from streamkeel.lab.upstream import Play

PATH = "/v1/chat/completions"
UPSTREAMS = ("gemini", "anthropic", "openai", "responses")
TRANSLATED = ("gemini", "anthropic", "responses")
ANSWER = " ".join(f"word{number}" for number in range(60))
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
READ = {"type": "function", "function": {"name": "read", "parameters": SCHEMA}}
CALL = Call("read", {"path": "a.txt"})
PNG = "data:image/png;base64,aGVsbG8="


def user(content):
    return {"role": "user", "content": content}


def called(call_id, arguments='{"path": "a.txt"}', **fields):
    function = {"name": "read", "arguments": arguments}
    call = {"id": call_id, "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call], **fields}


def result(call_id, content="Its text."):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def body(*messages, **fields):
    messages = list(messages) or [user("Tell me about keels.")]
    return {"model": "test-model", "stream": True, "messages": messages, **fields}


async def chat(rig, *messages, headers=None, **fields):
    """The response, which must keep the contract."""
    seen = await rig.send(body(*messages, **fields), headers, path=PATH)
    assert CHAT_CALLER.violations(seen) == []
    return seen


def gist(seen):
    return CHAT_CALLER.gist(seen)


def sent(rig):
    """The body of the latest upstream request."""
    return rig.upstream.requests[-1].body


def streams(*chunks):
    return Play([*chunks, OPENAI_DONE])
