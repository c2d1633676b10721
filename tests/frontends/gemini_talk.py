"""Short names for talking to the gateway in Gemini's protocol."""

from streamkeel.lab.callers.gemini import GEMINI_CALLER
from streamkeel.lab.rig import MODELS

DIALECTS = tuple(MODELS)
TRANSLATED = tuple(dialect for dialect in DIALECTS if dialect != "gemini")
MODEL = MODELS["gemini"]
SSE, ARRAY, WHOLE = (
    "streamGenerateContent?alt=sse",
    "streamGenerateContent",
    "generateContent",
)
ANSWER = " ".join(f"word{number}" for number in range(60))
TOOLS = {"read": {"type": "object", "properties": {"path": {"type": "string"}}}}
gist = GEMINI_CALLER.gist


def user(*parts):
    return _content("user", parts)


def model(*parts):
    return _content("model", parts)


def _content(role, parts):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"role": role, "parts": parts}


def asking(*contents, **fields):
    return {"contents": list(contents) or [user("Hello.")], **fields}


async def post(rig, body, method=SSE, model=MODEL, headers=None):
    """Every reply must keep the contract."""
    seen = await rig.send(body, headers, path=f"/v1beta/models/{model}:{method}")
    if method != "countTokens" or seen.status != 200:
        assert GEMINI_CALLER.violations(seen) == []
    return seen


async def send(rig, posted):
    seen = await rig.send(posted.body, posted.headers, path=posted.path)
    assert GEMINI_CALLER.violations(seen) == []
    return seen


def sent(rig):
    return rig.upstream.requests[-1].body
