"""The status page: its static files, and the feed behind it."""

from collections.abc import Callable
from pathlib import Path

from streamkeel.core.failure import HttpError
from streamkeel.net.connection import Connection
from streamkeel.observe.monitor import Monitor
from streamkeel.observe.snapshot import Snapshots
from streamkeel.routing.config import Config
from streamkeel.routing.health import Health

MAX_VIEWERS = 32
_STATIC = Path(__file__).parent / "static"
_CONTENT_TYPES = {
    ".html": b"text/html; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".js": b"text/javascript; charset=utf-8",
    ".svg": b"image/svg+xml",
}
FILES = {
    f"/{path.name}".removesuffix("index.html"): path
    for path in _STATIC.iterdir()
    if path.suffix in _CONTENT_TYPES
}
# Read now, since pip may replace them under a running gateway.
_CONTENTS = {name: path.read_bytes() for name, path in FILES.items()}
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; "
    b"frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class Page:
    """Serves the page's files, and snapshots to a bounded number of viewers."""

    def __init__(
        self, monitor: Monitor, health: Health, current_config: Callable[[], Config]
    ) -> None:
        self.viewers = 0
        self._snapshots = Snapshots(monitor, health)
        self._current_config = current_config
        self._is_closed = False

    def close(self) -> None:
        """Viewers are let go, and so connect to the process that took over."""
        self._is_closed = True

    async def file(self, client: Connection, config: Config) -> None:
        content_type = _CONTENT_TYPES[FILES[client.path].suffix]
        client.respond(200, _CONTENTS[client.path], _HEADERS, content_type)

    async def events(self, client: Connection, config: Config) -> None:
        """A plain GET has one snapshot.

        A browser needs that to learn why a WebSocket was refused.
        """
        if self.viewers >= MAX_VIEWERS:
            raise HttpError(
                503,
                f"streamkeel: {MAX_VIEWERS} status pages are open already",
                retry_after=5,
            )
        upgrade = client.header(b"upgrade") or b""
        if upgrade.lower() != b"websocket":
            return client.respond(200, self._snapshots.latest(config), _HEADERS)

        from streamkeel.observe.events import serve_viewer

        def snapshot() -> bytes | None:
            if self._is_closed:
                return None
            current = self._current_config()
            if current.client_key != config.client_key:
                return None  # a new key shuts out those who had the old
            return self._snapshots.latest(current)

        self.viewers += 1
        try:
            await serve_viewer(client, snapshot)
        finally:
            self.viewers -= 1
