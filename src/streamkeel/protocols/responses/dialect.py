"""Responses, as we speak it to an upstream."""

from streamkeel.core.dialect import Ask, Decoder, Outbound
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.json_dialect import JsonDialect
from streamkeel.protocols.responses import encode, passing
from streamkeel.protocols.responses.background import BackgroundTether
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

    def __init__(self, *, background: bool = False) -> None:
        self._background = background

    def begin(self, ask: Ask) -> tuple[Outbound, Decoder]:
        outbound, decoder = super().begin(ask)
        if self._goes_in_background(ask):
            outbound.tether = BackgroundTether()
        return outbound, decoder

    def encode(self, ask: Ask) -> Outbound:
        if ask.is_native and not ask.plain:
            outbound = passing.request(ask)
        else:
            outbound = encode.request(ask)
        if ask.is_native and "provider" in ask.prompt.extras:
            # It says who may see the prompt, so no form goes without it.
            outbound.body["provider"] = ask.prompt.extras["provider"]
        if self._goes_in_background(ask):
            outbound.body["background"] = True
        return outbound

    def _goes_in_background(self, ask: Ask) -> bool:
        if ask.plain or Complaint.BACKGROUND.found_in(ask.complaints):
            return False
        return self._background

    def is_adapted(self, ask: Ask) -> bool:
        return not ask.is_native or passing.is_renamed(ask)

    def may_take_prefill(self, ask: Ask) -> bool:
        """A Responses client may end its input with any item."""
        return (ask.is_native and not ask.plain) or self.takes_prefill(ask)

    def decoder(self, ask: Ask, outbound: Outbound) -> Decoder:
        return ResponsesDecoder(ask, outbound)

    def encode_count(self, ask: Ask) -> Outbound:
        outbound = self.encode(ask)
        body = outbound.body
        counted = {name: body[name] for name in _COUNTED_FIELDS if name in body}
        return Outbound(f"{encode.PATH}/input_tokens", counted, outbound.headers)
