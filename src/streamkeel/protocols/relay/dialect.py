"""The near end: a far end is its upstream."""

import secrets
from collections.abc import Mapping

import msgspec

from streamkeel.core.dialect import Ask, Decoder, Outbound
from streamkeel.core.failure import Cause, Failure, Headers
from streamkeel.protocols import headers as crossing
from streamkeel.protocols.json_dialect import JsonDialect
from streamkeel.protocols.relay import names, steps
from streamkeel.protocols.relay.decode import StepDecoder, failure_of
from streamkeel.protocols.relay.envelope import wrap
from streamkeel.protocols.relay.tether import RelayTether
from streamkeel.protocols.sse import UNREADABLE

_NO_FAR_END = (
    "it is not the far end of a relay; check that base_url has no path, and that the "
    "streamkeel there is as new as this one"
)


class Relayed(JsonDialect):
    """Whatever protocol the client speaks, and whatever model it names."""

    name = "streamkeel"
    is_gateway = True
    names_stop_sequence = True
    content_fields = frozenset(("request", "added"))

    def speaks(self, protocol: str) -> bool:
        return True

    def begin(self, ask: Ask) -> tuple[Outbound, Decoder]:
        outbound, decoder = super().begin(ask)
        outbound.path += secrets.token_hex(16)
        outbound.tether = RelayTether()
        return outbound, decoder

    def encode(self, ask: Ask) -> Outbound:
        # The far end keeps the client's own limit, of which a resume has only the rest.
        is_resume = ask.max_tokens < ask.prompt.max_tokens
        headers = [*_headers(ask), names.KEEP_ALIVE]
        return Outbound(names.REPLIES, wrap(ask), headers, unlimited=is_resume)

    def encode_count(self, ask: Ask) -> Outbound:
        return Outbound(names.COUNT, wrap(ask), _headers(ask))

    def decoder(self, ask: Ask, outbound: Outbound) -> Decoder:
        return StepDecoder(ask.prompt)

    def judge(self, status: int, body: bytes, headers: Mapping[str, str]) -> Failure:
        try:
            return failure_of(msgspec.json.decode(body, type=steps.FailStep))
        except UNREADABLE:
            if status in (404, 405):
                return Failure(Cause.LASTING_ERROR, _NO_FAR_END)
            return super().judge(status, body, headers)

    def is_adapted(self, ask: Ask) -> bool:
        return False

    def takes_prefill(self, ask: Ask) -> bool:
        return False

    def may_take_prefill(self, ask: Ask) -> bool:
        return True  # the far end puts it in words, where that is needed

    def headers_for_client(self, headers: Headers) -> Headers:
        return crossing.for_client(headers)


def _headers(ask: Ask) -> Headers:
    if ask.target.provider.passes_credentials:
        return ask.prompt.headers
    return crossing.without_credentials(ask.prompt.headers)
