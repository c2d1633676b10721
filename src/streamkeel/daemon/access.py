"""When a daemon may run without a client key."""

from collections.abc import Sequence

from streamkeel.config.settings import SettingsError
from streamkeel.net.proxies import is_loopback
from streamkeel.platforms import peers
from streamkeel.routing.config import Config
from streamkeel.server.owner import Owner

REQUIRE_KEY_HELP = "refuse settings that have no client key, as the system unit does"
_SET_A_KEY = "set client_key_env or client_key_file"


class SystemNeedsKey(SettingsError):
    """No daemon on this system goes without a client key. `run` makes its own."""


class KeyRule:
    """The rule that each settings file must pass: at start, on reload and in `check`.

    A key may be left out only if every caller is local and can be told from the owner.
    `hosts` has the address of each listener, or None for a Unix socket.
    """

    def __init__(self, hosts: Sequence[str | None], *, key_required: bool) -> None:
        self.owner = Owner()
        self._hosts = hosts
        self._key_required = key_required

    def check(self, config: Config) -> None:
        if config.client_key is not None:
            return
        if self._key_required:
            raise SettingsError(
                f"this gateway needs a client key (--require-key); {_SET_A_KEY}"
            )
        for host in self._hosts:
            if host is not None and not is_loopback(host):
                raise SettingsError(
                    f"listening on {host} would let other machines spend your "
                    f"upstream keys; {_SET_A_KEY}, or listen on 127.0.0.1"
                )
            if obstacle := self.owner.obstacle(host):
                risk = "any user could spend your upstream keys"
                kind = SettingsError if peers.CAN_BE_KNOWN else SystemNeedsKey
                raise kind(f"{obstacle}, so {risk}; {_SET_A_KEY}")
