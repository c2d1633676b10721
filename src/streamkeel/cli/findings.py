"""The lines of `check`'s report, and its advice for each cause of failure."""

from typing import Literal, NamedTuple

from streamkeel.core.failure import Cause, Kind
from streamkeel.daemon.logs import printable
from streamkeel.providers.base import Provider

PROBE_SECONDS = 30
_CHECK_URL = "check base_url: only an openai upstream's ends in /v1"
_ADVICE = {
    Cause.UNREACHABLE: "check base_url, the network and the proxy variables",
    Cause.CERTIFICATE: (
        "check base_url, or set SSL_CERT_FILE to your own CA's certificate"
    ),
    Cause.BILLING: "add credit or enable billing for this account",
    Cause.FORBIDDEN: "enable the API and this model for the key's account or project",
    Cause.UNKNOWN_MODEL: f"correct the model's name, or {_CHECK_URL}",
    Cause.QUOTA: (
        "wait for the quota to reset, raise it, or add another target to the route"
    ),
    Cause.REDIRECT: "set base_url to the final address",
    Cause.LOOP: "set base_url to the provider's address",
    Cause.DEADLINE: (
        f"it gave no answer in {PROBE_SECONDS} s; check base_url, or try again"
    ),
    **dict.fromkeys(
        (Cause.MALFORMED, Cause.EOF),
        f"it may speak another protocol; check kind, and {_CHECK_URL}",
    ),
}

_AS_PAIR_PRINTS = "as `streamkeel pair` prints it on the far machine"
_RELAY_ADVICE = {
    Cause.CERTIFICATE: f"set certificate_sha256 {_AS_PAIR_PRINTS}",
    Cause.UNKNOWN_MODEL: "name another with --model, or add a route on the far machine",
    Cause.LASTING_ERROR: f"set base_url {_AS_PAIR_PRINTS}",
    **dict.fromkeys(
        (Cause.UNREACHABLE, Cause.RESET, Cause.STALL),
        "start `streamkeel serve` on the far machine, and let its port through any "
        f"firewall; set base_url {_AS_PAIR_PRINTS}",
    ),
}


class ReportLine(NamedTuple):
    """One finding, what was seen on the way, and what to do about it."""

    level: Literal["ok", "note", "FAIL"]
    subject: str
    message: str
    advice: str = ""
    details: tuple[str, ...] = ()

    def show(self) -> None:
        lines = [f"{self.level:5}{self.subject}: {self.message}"]
        lines += [f"     {detail}" for detail in self.details]
        if self.advice:
            lines.append(f"     -> {self.advice}")
        print("\n".join(map(printable, lines)), flush=True)


def advice_on(provider: Provider, cause: Cause | None) -> str:
    if cause is Cause.AUTH:
        return provider.advice_on_credentials()
    if cause is Cause.UNREACHABLE and provider.settings.kind in ("ollama", "lmstudio"):
        return "start its server, or set base_url"
    if provider.is_relay and cause in _RELAY_ADVICE:
        return _RELAY_ADVICE[cause]
    if cause in _ADVICE:
        return _ADVICE[cause]
    if cause and cause.kind is Kind.PASSING:
        return (
            "this may pass, so try again; "
            "if it lasts, check base_url and the provider's status"
        )
    return "check this upstream's kind, and any [[models]] entry for this model"
