"""Without a client key, a gateway answers only the user who runs it."""

import socket

from streamkeel.core.failure import HttpError
from streamkeel.net.connection import Connection
from streamkeel.platforms import peers
from streamkeel.server.listen import family_of

_PROXY_HEADERS = (b"forwarded", b"x-forwarded-", b"x-real-ip")


class Owner:
    """The user who runs the gateway, and the test of whether a caller is that user.

    Whoever cannot be shown to be the owner is refused. That includes root, under
    which programs such as port forwarders carry other people's connections.
    """

    def __init__(self) -> None:
        self._peers = peers.Peers()

    def check(self, client: Connection) -> None:
        """Raises a 403 that says what to do."""
        for name, _ in client.headers:
            if name.startswith(_PROXY_HEADERS):
                raise _refusal("a proxy hides who is calling")
        uid = self._peers.uid_of(client.wire.socket)
        if uid is None:
            raise _refusal("the system cannot tell who is calling")
        if not peers.is_ours(uid):
            raise _refusal(f"this call is from another (uid {uid})")

    def obstacle(self, host: str | None) -> str | None:
        """What keeps us from knowing callers on `host`, or else on a Unix socket."""
        if not peers.CAN_BE_KNOWN:
            return "this system cannot tell which user is calling"
        if peers.strangers_have_our_uid():
            return "in this user namespace, all other users look like this one"
        if host is not None and not self._knows_own_call(host):
            return (
                "the kernel will not say which user is calling "
                "(under systemd, RestrictAddressFamilies= must allow AF_NETLINK)"
            )
        return None

    def _knows_own_call(self, host: str) -> bool:
        """A sandbox or an imitation of Linux can fail at any step, so we try it."""
        family = family_of(host)
        try:
            with socket.socket(family) as listener, socket.socket(family) as caller:
                listener.settimeout(1)
                listener.bind((host, 0))
                listener.listen()
                caller.settimeout(1)
                caller.connect(listener.getsockname())
                with listener.accept()[0] as call:
                    return peers.is_ours(self._peers.uid_of(call))
        except OSError:
            return False


def _refusal(reason: str) -> HttpError:
    return HttpError(
        403,
        "streamkeel: without a client key this gateway answers only the user who "
        f"runs it, and {reason}; set client_key_env or client_key_file in its "
        "settings, and send that key",
    )
