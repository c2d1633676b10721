"""The Messages API, as we speak it to an upstream."""

from msgspec import structs

from streamkeel.core.dialect import Ask, Decoder, Outbound
from streamkeel.core.failure import Headers, Json
from streamkeel.protocols import headers as crossing
from streamkeel.protocols.anthropic import encode
from streamkeel.protocols.anthropic.decode import AnthropicDecoder
from streamkeel.protocols.anthropic.translated.reply import TranslatedDecoder
from streamkeel.protocols.anthropic.translated.request import TranslatedRequest
from streamkeel.protocols.json_dialect import JsonDialect


class Messages(JsonDialect):
    """The client's own request, changed as little as possible, or a translation."""

    name = "anthropic"
    names_stop_sequence = True
    may_end_empty_after_results = True
    content_fields = frozenset(("messages", "system", "tools"))
    option_header = b"anthropic-beta"

    def encode(self, ask: Ask) -> Outbound:
        if not ask.is_native:
            request = TranslatedRequest(ask)
            ours = _with_headers(ask, request.headers)
            return request.described(self.addressed(ours, dict(request.body)))
        outbound = self.addressed(ask, encode.request_body(ask))
        # A client that reached the model it asked for hears a complaint, and adapts.
        is_renamed = ask.target.model != ask.prompt.model
        return encode.finished(
            ask, outbound, mends=is_renamed or not self.passes_through
        )

    def addressed(self, ask: Ask, body: Json) -> Outbound:
        return Outbound(f"/v1/messages{ask.prompt.query}", body, _headers(ask))

    def encode_count(self, ask: Ask) -> Outbound:
        if ask.is_native:
            return self.addressed_count(ask, encode.prompt_body(ask))
        body = TranslatedRequest(ask).to_count()
        return self.addressed_count(_with_headers(ask, []), body)

    def addressed_count(self, ask: Ask, body: Json) -> Outbound:
        path = f"/v1/messages/count_tokens{ask.prompt.query}"
        return Outbound(path, body, _headers(ask))

    def decoder(self, ask: Ask, outbound: Outbound) -> Decoder:
        if ask.is_native:
            return AnthropicDecoder(ask, outbound)
        return TranslatedDecoder(ask, outbound)

    def is_adapted(self, ask: Ask) -> bool:
        if not ask.is_native:
            return True
        is_clients_own = self.passes_through and ask.target.model == ask.prompt.model
        return not (is_clients_own and encode.is_claude(ask))

    def takes_prefill(self, ask: Ask) -> bool:
        return super().takes_prefill(ask) and not ask.prompt.thinks

    def may_take_prefill(self, ask: Ask) -> bool:
        if encode.is_claude(ask) or not ask.is_native:
            return self.takes_prefill(ask)
        return not ask.plain  # most servers that copy this protocol take one

    def headers_for_client(self, headers: Headers) -> Headers:
        return crossing.for_client(headers)


def _with_headers(ask: Ask, headers: Headers) -> Ask:
    """In place of the client's, which were meant for another vendor."""
    prompt = structs.replace(ask.prompt, headers=headers, query="")
    return structs.replace(ask, prompt=prompt)


def _headers(ask: Ask) -> Headers:
    headers = ask.prompt.headers
    if not ask.target.provider.passes_credentials:
        headers = crossing.without_credentials(headers)
    if b"anthropic-version" in dict(headers):
        return headers
    return [*headers, (b"anthropic-version", b"2023-06-01")]
