"""Each target: its oracle, its first inputs, and the files that lend it words."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from streamkeel.lab.rig import MODELS as DIALECTS

from . import client_oracles, client_seeds, http2, oracles, seeds
from .mutation import Mutator

_OTHER_PROTOCOLS = ("gemini", "openai", "responses")


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    sources: str  # globs in the package
    mutator: type = Mutator


def _for_each(names, title: str, row: Target) -> dict[str, Target]:
    """Each name is the first argument of the row's functions, and fills its `{}`."""
    return {
        title.format(name): Target(
            partial(row.check, name), partial(row.seeds, name), row.sources.format(name)
        )
        for name in names
    }


_OWN_WORDS = "protocols/{}/*.py core/reply.py"
_RELAY_WORDS = "protocols/relay/*.py core/events.py core/failure.py"
TARGETS = {
    **_for_each(
        DIALECTS,
        "{}",
        Target(client_oracles.translated_stream, seeds.streams, _OWN_WORDS),
    ),
    **_for_each(
        DIALECTS,
        "{}-native",
        Target(client_oracles.native_stream, seeds.streams, _OWN_WORDS),
    ),
    **_for_each(
        _OTHER_PROTOCOLS,
        "{}-requests",
        Target(client_oracles.request, client_seeds.requests, _OWN_WORDS),
    ),
    "background": Target(
        client_oracles.background, client_seeds.jobs, "protocols/responses/*.py"
    ),
    "envelope": Target(client_oracles.envelope, client_seeds.envelopes, _RELAY_WORDS),
    "relay-log": Target(client_oracles.relay_log, client_seeds.logs, _RELAY_WORDS),
    "relay-pair": Target(
        client_oracles.relay_pair, client_seeds.named_streams, "protocols/*/*decode.py"
    ),
    "http2": Target(http2.check, http2.seeds, "net/http2_*.py", http2.FrameMutator),
    "errors": Target(oracles.error, seeds.errors, "protocols/errors/*.py"),
    "requests": Target(
        oracles.request,
        seeds.messages_requests,
        "protocols/anthropic/*.py protocols/translation/*.py core/repair.py",
    ),
    "signatures": Target(
        oracles.signatures,
        seeds.signatures,
        "core/marks.py protocols/openai/messages.py",
    ),
    "recordings": Target(
        oracles.recordings,
        seeds.recordings,
        "observe/recording.py config/settings.py core/target.py",
    ),
    "agy": Target(oracles.agy, seeds.agy_output, "agy/events.py agy/turn.py"),
}
