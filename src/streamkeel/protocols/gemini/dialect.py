"""Gemini's API, as we speak it to an upstream."""

from urllib.parse import quote

from streamkeel.core.dialect import Ask, Decoder, Outbound
from streamkeel.core.failure import Json
from streamkeel.protocols.gemini import encode, native
from streamkeel.protocols.gemini.decode import GeminiDecoder
from streamkeel.protocols.gemini.native_decode import GeminiRelayDecoder
from streamkeel.protocols.json_dialect import JsonDialect
from streamkeel.protocols.translation.conversation import Conversation


class Gemini(JsonDialect):
    """The Gemini API. A platform that serves it in another way overrides the rest."""

    name = "gemini"
    hides_calls = True
    content_fields = frozenset(("contents", "systemInstruction", "tools"))
    search = encode.SearchSupport(excludes_domains=False, needs_flag_beside_tools=True)

    def encode(self, ask: Ask) -> Outbound:
        path = self.model_path(bare_model(ask)) + ":streamGenerateContent?alt=sse"
        if ask.is_native:
            return native.request(ask, path)
        return encode.request(ask, path, self.search)

    def encode_count(self, ask: Ask) -> Outbound:
        if ask.is_native:
            body = native.counted_body(ask)
        else:
            body = encode.prompt_body(ask, Conversation(ask), self.search)
            body.pop("toolConfig", None)
        model = bare_model(ask)
        return Outbound(
            self.model_path(model) + ":countTokens", self.count(model, body)
        )

    def decoder(self, ask: Ask, outbound: Outbound) -> Decoder:
        if ask.is_native:
            return GeminiRelayDecoder(ask, outbound)
        return GeminiDecoder(ask, outbound)

    def is_adapted(self, ask: Ask) -> bool:
        if not ask.is_native:
            return True
        return native.is_renamed(ask) or native.may_ask_for_pieces(ask)

    def model_path(self, model: str) -> str:
        return "/v1beta/models/" + quote(model, safe="")

    def count(self, model: str, body: Json) -> Json:
        return {"generateContentRequest": {"model": f"models/{model}", **body}}


def bare_model(ask: Ask) -> str:
    return ask.target.model.removeprefix("models/")
