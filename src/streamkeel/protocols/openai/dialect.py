"""Chat completions, as we speak it to an upstream."""

import re

from streamkeel.core.dialect import Ask, Decoder, Outbound
from streamkeel.core.failure import Headers
from streamkeel.protocols import headers as crossing
from streamkeel.protocols.json_dialect import JsonDialect
from streamkeel.protocols.openai import encode, native_encode
from streamkeel.protocols.openai.decode import OpenAIDecoder
from streamkeel.protocols.openai.native_decode import NativeChatDecoder

_OPENAIS_MODELS = re.compile(r"gpt-\d|o\d")


class ChatCompletions(JsonDialect):
    """OpenAI's older API, which most other servers copy."""

    name = "openai"
    content_fields = frozenset(("messages", "tools"))

    def __init__(self, limit_field: str | None = None) -> None:
        self._limit_field = limit_field

    def encode(self, ask: Ask) -> Outbound:
        limit_field = self._limit_field or _usual_limit_field(ask)
        if not ask.is_native:
            return encode.request(ask, limit_field)
        if not ask.plain:
            return native_encode.request(ask, limit_field)
        outbound = encode.request(ask, limit_field)
        return native_encode.as_plain_form(ask, outbound)

    def decoder(self, ask: Ask, outbound: Outbound) -> Decoder:
        if ask.is_native:
            return NativeChatDecoder(ask, outbound)
        return OpenAIDecoder(ask, outbound)

    def is_adapted(self, ask: Ask) -> bool:
        return not ask.is_native or native_encode.is_renamed(ask)

    def may_take_prefill(self, ask: Ask) -> bool:
        """A client that asked for this very model knows what it does with one."""
        return self.takes_prefill(ask) or not self.is_adapted(ask)

    def headers_for_client(self, headers: Headers) -> Headers:
        return crossing.for_client(headers)


def _usual_limit_field(ask: Ask) -> str:
    if ask.is_native and not native_encode.is_renamed(ask):
        for name in native_encode.LIMIT_FIELDS:
            if ask.prompt.extras.get(name):
                return name
    if _OPENAIS_MODELS.match(ask.target.model):
        return "max_completion_tokens"
    return "max_tokens"
