"""A scripted provider, in any dialect, as strict about a history as the real ones."""

import base64
from dataclasses import dataclass, replace

from streamkeel.core.call_draft import CALL_AGAIN
from streamkeel.core.notes import INTRODUCTION
from streamkeel.core.resume import GO_ON
from streamkeel.lab.faults import Fault, broken
from streamkeel.lab.frames import Call, frames
from streamkeel.lab.model import turns
from streamkeel.lab.upstream import Play, json_play

GOOGLE_STAND_IN = "skip_thought_signature_validator"
COUNTING_PATHS = ("countTokens", "count_tokens", "input_tokens")


class Rejected(Exception):
    """A request breaks the provider's rules."""


@dataclass
class Say:
    """A signed reply. With `cut_in`, it breaks inside the frame with those words."""

    items: list
    cut_in: str | None = None
    fault: Fault = Fault.RESET


def error(dialect, status, message):
    if dialect == "anthropic":
        kind = "invalid_request_error" if status == 400 else "api_error"
        return json_play(
            status, {"type": "error", "error": {"type": kind, "message": message}}
        )
    return json_play(status, {"error": {"code": status, "message": message}})


def under_its_own_name(request, whole):
    """Claude Code drops the thinking of a reply that names another model."""
    return [
        frame.replace(b'"scripted"', f'"{request.body.get("model")}"'.encode())
        for frame in whole
    ]


def cut(dialect, whole, words, fault):
    at = next(index for index, frame in enumerate(whole) if words.encode() in frame)
    middle = sum(map(len, whole[:at])) + len(whole[at]) // 2
    play = broken(dialect, whole, fault, middle)
    # The pause lets the good frames reach the client before the fault.
    return replace(play, steps=[*play.steps[:at], 0.2, *play.steps[at:]])


class Provider:
    """Each request takes the next of `replies`, and the last reply repeats.

    A reply is a `Say`, a `Play`, or a function that gives one. A request that breaks
    the provider's rules gets a 400 and takes none.
    """

    def __init__(self, *replies):
        self.replies = list(replies)
        self.requests = []
        self.counts = []
        self.rejections = []
        self._signers = {}  # the dialect, by signature
        self._call_signatures = {}  # Gemini's, by call id

    def __call__(self, request):
        if any(name in request.path for name in COUNTING_PATHS):
            return self._count(request)
        self.requests.append(request)
        try:
            getattr(self, f"_check_{request.dialect}")(request.body)
        except Rejected as reason:
            self.rejections.append(str(reason))
            return error(request.dialect, 400, str(reason))
        reply = self.replies[0]
        if len(self.replies) > 1:
            del self.replies[0]
        if callable(reply):
            reply = reply(request)
        if isinstance(reply, Play):
            return reply
        return self._play(request, reply)

    def _count(self, request):
        self.counts.append(request)
        if request.dialect == "gemini":
            return json_play(200, {"totalTokens": 1234})
        return json_play(200, {"input_tokens": 1234})

    def _play(self, request, say):
        dialect = request.dialect
        label = f"{dialect} reply {len(self.requests)}"
        signature = base64.b64encode(label.encode()).decode()
        calls = [item for item in say.items if isinstance(item, Call)]
        # The client never sees a resume's prompt, so what was signed against it must
        # not come back.
        last_words = turns(request)[-1][1]
        resumed = any(ours in last_words for ours in (GO_ON, INTRODUCTION, CALL_AGAIN))
        if dialect == "gemini" and calls:
            expected = GOOGLE_STAND_IN if resumed else signature
            self._call_signatures[calls[0].id] = expected
        elif not resumed:
            self._signers[signature] = dialect
        whole = frames(dialect, say.items, signature=signature)
        if say.cut_in:
            return cut(dialect, whole, say.cut_in, say.fault)
        return Play(whole)

    def _check_gemini(self, body):
        waiting = []
        for content in body["contents"]:
            parts = content["parts"]
            _require(parts, "contents.parts must not be empty.")
            _require(
                _names(parts, "functionResponse") == waiting,
                "Function response parts must match the function call parts.",
            )
            waiting = _names(parts, "functionCall")
            self._check_gemini_signatures(parts)
        last_role = body["contents"][-1]["role"]
        _require(last_role == "user", "Requests must end with a user turn.")

    def _check_gemini_signatures(self, parts):
        """Stricter than Google: a signed call must come back signed, in any turn."""
        first_call = next((part for part in parts if "functionCall" in part), None)
        for part in parts:
            signature = part.get("thoughtSignature")
            if part is first_call:
                _require(signature, "Function call is missing a thought_signature.")
                call_id = part["functionCall"].get("id")
                valid = signature == self._call_signatures.get(call_id, GOOGLE_STAND_IN)
            else:
                valid = signature is None or self._signers.get(signature) == "gemini"
            _require(valid, "Corrupted thought signature.")

    def _check_anthropic(self, body):
        waiting = []
        for message in body["messages"]:
            blocks = message["content"]
            _require(blocks, "messages: all messages must have non-empty content")
            if isinstance(blocks, str):
                blocks = [{"type": "text", "text": blocks}]
            answered = _fields(blocks, "tool_result", "tool_use_id")
            _require(
                sorted(answered) == sorted(waiting),
                "`tool_use` ids must match `tool_result` blocks",
            )
            waiting = _fields(blocks, "tool_use", "id")
            for signature in _fields(blocks, "thinking", "signature"):
                ours = self._signers.get(signature) == "anthropic"
                _require(ours, "Invalid `signature` in `thinking` block")
            texts = _fields(blocks, "text", "text")
            _require(all(texts), "messages: text content blocks must be non-empty")

    def _check_openai(self, body):
        waiting = []
        for message in body["messages"]:
            if message["role"] == "tool":
                _require(
                    message["tool_call_id"] in waiting,
                    "A tool message must answer a tool call.",
                )
                waiting.remove(message["tool_call_id"])
                continue
            _require(not waiting, "tool_calls must be followed by tool messages.")
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            _require(
                not waiting or "reasoning_content" in message,
                "Missing `reasoning_content` field.",
            )

    def _check_responses(self, body):
        waiting = []
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind in ("function_call", "custom_tool_call"):
                waiting.append(item["call_id"])
            elif kind.endswith("call_output"):
                _require(item["call_id"] in waiting, "No tool call found for output.")
                waiting.remove(item["call_id"])
            elif kind == "reasoning":
                ours = self._signers.get(item.get("encrypted_content")) == "responses"
                _require(ours, "The encrypted content could not be verified.")
        _require(not waiting, "No tool output found for function call.")


def _names(parts, kind):
    return [part[kind]["name"] for part in parts if kind in part]


def _fields(blocks, kind, name):
    return [block[name] for block in blocks if block["type"] == kind]


def _require(condition, message):
    if not condition:
        raise Rejected(message)
