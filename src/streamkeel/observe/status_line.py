"""What `streamkeel statusline` asks a gateway about one conversation."""

from urllib.parse import parse_qsl

import msgspec
import trio

from streamkeel.net.connection import Connection
from streamkeel.observe.ledger.account import plain_name
from streamkeel.observe.monitor import Monitor, Turnout
from streamkeel.routing.config import Config

_LEDGER_SECONDS = 0.5


async def serve_conversation(
    monitor: Monitor, client: Connection, config: Config
) -> None:
    """`/conversation?id=…&model=…` gives three phrases, any of which may be empty."""
    asked = dict(parse_qsl(client.query.removeprefix("?")))
    session, model = asked.get("id", ""), asked.get("model", "")
    spend = await _spend(monitor, config, session)
    latest = monitor.latest_of(session, model)
    words = {
        "target": _target(latest, config, model),
        "spend": spend,
        "trouble": _trouble(monitor, session, latest),
    }
    body = msgspec.json.encode({"streamkeel": words})
    client.respond(200, body, [(b"cache-control", b"no-store")])


def _target(latest: Turnout | None, config: Config, model: str) -> str:
    """The one that answered last, or else the one that will be asked first."""
    if latest and latest.target:
        return latest.target
    if model and (targets := config.targets(model)):
        return plain_name(targets[0].name)
    return ""


async def _spend(monitor: Monitor, config: Config, session: str) -> str:
    if not (session and monitor.ledger and config.settings.ledger.enabled):
        return ""
    spend = None
    with trio.move_on_after(_LEDGER_SECONDS):
        spend = await monitor.ledger.spend_of(plain_name(session))
    if spend is None or spend.cost_in_words == "unknown":
        return "cost unknown"
    if spend.recovery_cost:
        return f"{spend.cost_in_words} (recovery {spend.recovery_in_words})"
    return spend.cost_in_words


def _trouble(monitor: Monitor, session: str, latest: Turnout | None) -> str:
    for trace in monitor.live.values():
        if session and trace.session == session and trace.cause and not trace.outcome:
            return f"recovering, attempt {trace.attempts}: {trace.cause.phrase}"
    if latest and latest.failure:
        return f"failed: {latest.failure.phrase}"
    return ""
