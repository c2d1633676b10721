"""What all dialects have in common."""

from collections.abc import Mapping

import msgspec

from streamkeel.core.dialect import Ask, Decoder, Dialect, Outbound
from streamkeel.core.failure import Failure
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.errors.judge import classify
from streamkeel.protocols.translation import plain
from streamkeel.protocols.unfenced import Unfenced

_OF_MEDIA = (Complaint.IMAGES, Complaint.DOCUMENTS, Complaint.MIME_TYPE)


class _Count(msgspec.Struct):
    input_tokens: int = 0
    total_tokens: int = msgspec.field(default=0, name="totalTokens")


class JsonDialect(Dialect):
    """One reader of errors and counts serves all, as gateways relay each other's."""

    def begin(self, ask: Ask) -> tuple[Outbound, Decoder]:
        outbound, decoder = super().begin(ask)
        wants_json = ask.prompt.schema is not None
        if wants_json and self.is_adapted(ask) and not self.is_gateway:
            decoder = Unfenced(decoder)
        return outbound, decoder

    def judge(self, status: int, body: bytes, headers: Mapping[str, str]) -> Failure:
        return classify(status, body, headers)

    def is_beyond_mending(self, failure: Failure, plain_form: Outbound) -> bool:
        """What the person has just attached must stay."""
        if plain.NO_MEDIA in plain_form.simplified:
            return False
        return any(complaint.found_in(failure.detail) for complaint in _OF_MEDIA)

    def read_count(self, body: bytes) -> int | None:
        try:
            count = msgspec.json.decode(body, type=_Count)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        return max(count.input_tokens, count.total_tokens, 0) or None
