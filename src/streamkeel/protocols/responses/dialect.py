"""Responses, as we speak it to an upstream."""

from streamkeel.core.dialect import Ask, Decoder, Outbound
from streamkeel.protocols.json_dialect import JsonDialect
from streamkeel.protocols.responses import encode
from streamkeel.protocols.responses.decode import ResponsesDecoder

# The path that counts takes only these.
_COUNTED_FIELDS = (
    *("model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("reasoning", "text", "truncation", "previous_response_id", "conversation"),
)


class Responses(JsonDialect):
    """OpenAI's newer API, in which a reply is a list of items."""

    name = "responses"
    content_fields = frozenset(("input", "instructions", "tools"))

    def encode(self, ask: Ask) -> Outbound:
        return encode.request(ask)

    def decoder(self, ask: Ask, outbound: Outbound) -> Decoder:
        return ResponsesDecoder(ask, outbound)

    def encode_count(self, ask: Ask) -> Outbound:
        body = self.encode(ask).body
        counted = {name: body[name] for name in _COUNTED_FIELDS if name in body}
        return Outbound(f"{encode.PATH}/input_tokens", counted)
