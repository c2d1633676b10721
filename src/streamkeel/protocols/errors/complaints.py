"""Rejections that the gateway can meet by asking in another way.

They are told by the upstream's wording. What a server accepts depends on its version,
its model and its flags, so no table could foresee it.
"""

import re
from enum import Enum


class Complaint(Enum):
    """What an upstream objects to. Each value is the pattern that shows it."""

    TUNING = (
        r"\b(max_(completion_|output_|new_)?tokens|maxOutputTokens"
        r"|in the (completion|output)|reasoning.?(effort|value)"
        r"|thinking.?(level|budget|config)|not support thinking"
        r"|temperature|top_?[pk]|parallel_tool_calls)\b"
    )
    STREAM_OPTIONS = r"\bstream_options\b"
    STREAMED_CALLS = r"stream(?:ing|ed)?.?function.?call|\bpartial_?args\b"
    THINKING_WITH_TOOLS = r"set reasoning_effort to 'none'"
    NO_THINKING = r"does not support 'none'"
    TOOL_CHOICE = r"\btool_choice\b"
    JSON_SCHEMA = r"\b(response_format|json_schema|text\.format)\b"
    BACKGROUND = r"['\"`]background['\"`]|\bbackground (mode|responses?|requests?)\b"
    VERBOSITY = r"\bverbosity\b"
    SUMMARY = r"\breasoning.summar(y|ies)\b"
    INCLUDE = r"encrypted content is not supported|['\"`]include(\[\d+\])?['\"`]"
    MISSING_REASONING = (
        r"reasoning_content.{0,40}(is missing|must be passed back)"
        r"|missing.{0,3}reasoning_content"
    )
    USER_AFTER_TOOL = r"role 'user' after role 'tool'"
    IMAGES = (
        r"unknown variant .?image_url|not a multimodal model"
        r"|image.input is not supported"
        r"|(not|that) support (image|vision|multimodal)|image_url is only supported"
    )
    DOCUMENTS = (
        r"unknown variant .?file|unknown part type: file"
        r"|unsupported content\[\]\.type|invalid message format"
        r"|invalid value: 'file'|(not|that) support (file|pdf)"
    )
    MIME_TYPE = r"unsupported (?:function response )?mime.?type: ?([\w/+-]+)"

    # Claude, on Vertex or under another model's name
    BETAS = (
        r"Unexpected value\(s\)((?:(?!Unexpected value)[^.])*?)"
        r"for the\s+`anthropic-beta`"
    )
    EXTRA_FIELD = (  # also in Mistral's and Groq's words
        r"\b(\w++)(?:(?:: |\W{1,20}msg\W{1,20})Extra inputs are not permitted"
        r"|' is unsupported\))"
    )
    ADAPTIVE_THINKING = r"adaptive thinking is not supported"
    THINKING_BUDGET = r"thinking\.type\.enabled\W+is not supported"
    EFFORT = r"not support the effort parameter"
    SYSTEM_ROLE = r"role .?system.? is not supported|Unexpected role .?system"
    SAFEGUARDS = r"\bsafeguards\b"

    def found_in(self, text: str | None) -> list[str]:
        """An item for each match: what it names, if the pattern has one group."""
        if not text:
            return []
        return re.findall(self.value, text, re.IGNORECASE)
