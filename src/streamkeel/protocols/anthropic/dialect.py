"""The Messages API, as we speak it to an upstream."""

from streamkeel.core.dialect import Ask, Decoder, Outbound
from streamkeel.core.failure import Headers, Json
from streamkeel.protocols import headers as crossing
from streamkeel.protocols.anthropic import encode
from streamkeel.protocols.anthropic.decode import AnthropicDecoder
from streamkeel.protocols.json_dialect import JsonDialect


class Messages(JsonDialect):
    """The client's own request, changed as little as possible."""

    name = "anthropic"
    names_stop_sequence = True
    may_end_empty_after_results = True
    content_fields = frozenset(("messages", "system", "tools"))
    option_header = b"anthropic-beta"

    def encode(self, ask: Ask) -> Outbound:
        outbound = self.addressed(ask, encode.request_body(ask))
        # A client that reached the model it asked for hears a complaint, and adapts.
        is_renamed = ask.target.model != ask.prompt.model
        return encode.finished(
            ask, outbound, mends=is_renamed or not self.passes_through
        )

    def addressed(self, ask: Ask, body: Json) -> Outbound:
        return Outbound(f"/v1/messages{ask.prompt.query}", body, _headers(ask))

    def encode_count(self, ask: Ask) -> Outbound:
        path = f"/v1/messages/count_tokens{ask.prompt.query}"
        return Outbound(path, encode.prompt_body(ask), _headers(ask))

    def decoder(self, ask: Ask, outbound: Outbound) -> Decoder:
        return AnthropicDecoder(ask, outbound)

    def is_adapted(self, ask: Ask) -> bool:
        is_clients_own = self.passes_through and ask.target.model == ask.prompt.model
        return not (is_clients_own and encode.is_claude(ask))

    def takes_prefill(self, ask: Ask) -> bool:
        return super().takes_prefill(ask) and not ask.prompt.thinks

    def may_take_prefill(self, ask: Ask) -> bool:
        if encode.is_claude(ask):
            return self.takes_prefill(ask)
        return not ask.plain  # most servers that copy this protocol take one

    def headers_for_client(self, headers: Headers) -> Headers:
        return crossing.for_client(headers)


def _headers(ask: Ask) -> Headers:
    headers = ask.prompt.headers
    if not ask.target.provider.passes_credentials:
        headers = crossing.without_credentials(headers)
    if b"anthropic-version" in dict(headers):
        return headers
    return [*headers, (b"anthropic-version", b"2023-06-01")]
