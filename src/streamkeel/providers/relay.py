"""Another streamkeel, as the far end of a relay pair."""

from urllib.parse import urlsplit

from streamkeel.config.keys import GATEWAY_KEY_HEADER
from streamkeel.config.settings import SettingsError
from streamkeel.core.dialect import Dialect
from streamkeel.core.target import Access
from streamkeel.net.proxies import is_loopback
from streamkeel.protocols.relay.dialect import Relayed
from streamkeel.protocols.relay.names import REPLIES
from streamkeel.providers.base import Provider


class RelayProvider(Provider):
    """Its key has a header of its own, so that a client's login can travel too."""

    def vendor_url(self) -> str:
        raise self._error("set base_url, as `streamkeel pair` prints it")

    def dialect(self, model: str) -> Dialect:
        return Relayed()

    def key_header(self, key: str) -> tuple[bytes, bytes]:
        return GATEWAY_KEY_HEADER, key.encode()

    async def lend(self, path: str) -> Access:
        """A reply's id is masked like a key, since a proxy's error may quote it."""
        access = await super().lend(path)
        if not path.startswith(REPLIES):
            return access
        return access._replace(secrets=[*access.secrets, path.removeprefix(REPLIES)])

    def advice_on_credentials(self) -> str:
        return "use the key that `streamkeel pair` prints on the far machine"

    def check(self) -> None:
        super().check()
        url, fingerprint = urlsplit(self.base_url), self.settings.certificate_sha256
        if url.path.endswith("/v1"):  # which a far end would take for a wrong key
            raise self._error("a relay's base_url must not end in /v1")
        if url.scheme == "https":
            self.pin = bytes.fromhex(fingerprint) if fingerprint else None
        elif fingerprint:
            raise self._error("certificate_sha256 needs an https:// base_url")
        elif not (self.settings.allow_plain_http or is_loopback(url.hostname or "")):
            raise self._error(
                "plain HTTP would show your key and prompts to the network; run "
                "`streamkeel pair` on the far machine, or inside a VPN or a tunnel set "
                "allow_plain_http = true"
            )

    def _error(self, problem: str) -> SettingsError:
        return SettingsError(f"upstreams.{self.name}: {problem}")
