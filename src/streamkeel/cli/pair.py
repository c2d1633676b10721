"""`streamkeel pair`: make this machine the far end of a relay."""

import argparse
import ipaddress
import os
import re
import secrets
import sys
from pathlib import Path

import tomlkit

from streamkeel.config import settings
from streamkeel.config.keys import read_key, secret_path
from streamkeel.config.settings import Settings, SettingsError, split_address
from streamkeel.daemon import certificate
from streamkeel.net.proxies import is_loopback
from streamkeel.platforms.files import create_private, move_over
from streamkeel.routing.config import Config
from streamkeel.server import tls

USUAL_PORT = 8443
_ADDRESS = re.compile(
    r"(\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_]([a-z0-9_.-]{0,252})))"
    r"(:(?P<port>[0-9]{1,5}))?"
)
_FILES = {
    "key_file": "relay.key",
    "certificate_file": "relay-certificate.pem",
    "private_key_file": "relay-private-key.pem",
}
_NEAR_SETTINGS = """\
# For ~/.config/streamkeel/config.toml on the near machine. Keep the key secret.
[upstreams.relay]
kind = "streamkeel"
base_url = "https://{address}"
certificate_sha256 = "{fingerprint}"
api_key = {key}
"""
_OWN_CERTIFICATE = (
    "the certificate is your own, so it stays. If the near machine trusts its "
    "authority, leave certificate_sha256 out, and it will accept the next one too."
)


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    host, given_port = _host_and_port(arguments.address)
    path = (arguments.config or settings.default_path()).absolute()
    before = settings.load(path) if os.path.exists(path) else Settings()
    port = given_port or _port_in_use(before)
    if port == split_address(before.listen)[1]:
        raise SettingsError(
            f"port {port} is for this machine's own clients (`listen`); give the relay "
            f"another, as in: streamkeel pair {_with_port(host, USUAL_PORT)}"
        )
    files = {
        setting: getattr(before.relay, setting) or str(path.with_name(name))
        for setting, name in _FILES.items()
    }
    paths = {setting: _place_of(setting, file, path) for setting, file in files.items()}
    listen = _with_port(_interface_for(host, before), port)
    try:
        is_own = _has_own_certificate(paths, path)
        _make_key(paths["key_file"], renew=arguments.renew)
        if not is_own:
            _make_certificate(paths, host, renew=arguments.renew)
        _save(path, {"listen": listen, **files})
    except OSError as error:
        raise SettingsError(f"{error.filename}: {error.strerror}") from None
    after = settings.load(path)
    print(_near_settings(after, paths, _with_port(host, port)), end="", flush=True)
    if is_own:
        print(f"streamkeel: {_OWN_CERTIFICATE}", file=sys.stderr)
    _say_what_is_next(after, path, arguments.config, port)
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="streamkeel pair",
        description="On the far machine: make a key and a certificate, set `serve` up "
        "to use them, and print the near machine's settings.",
    )
    parser.add_argument(
        "address",
        metavar="HOST[:PORT]",
        help=f"this machine, as the near one reaches it (default port: {USUAL_PORT})",
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help=settings.CONFIG_HELP
    )
    parser.add_argument(
        "--renew",
        action="store_true",
        help="replace the key, and a certificate that `pair` made, which shuts all "
        "near ends out",
    )
    return parser.parse_args(argv)


def _host_and_port(address: str) -> tuple[str, int | None]:
    text = address.strip().lower().removeprefix("https://").rstrip("/")
    if text.count(":") > 1 and not text.startswith("["):
        text = f"[{text}]"
    found = _ADDRESS.fullmatch(text)
    if found and _is_reachable(found["v6"] or found["name"]):
        host = found["v6"] or found["name"]
        if found["port"] is None:
            return host, None
        if 0 < int(found["port"]) < 2**16:
            return host, int(found["port"])
    raise SettingsError(
        f"{address!r} is not this machine's HOST[:PORT], such as far.example.com:8443"
    )


def _is_reachable(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return ":" not in host


def _port_in_use(before: Settings) -> int:
    if before.relay.listen:
        return split_address(before.relay.listen)[1]
    return USUAL_PORT


def _interface_for(host: str, before: Settings) -> str:
    """A machine's public address is often not one of its own, so it listens on all.

    One that was chosen stays, such as a VPN's, unless `host` could not reach it.
    """
    if before.relay.listen:
        chosen, _ = split_address(before.relay.listen)
        lacks_v6 = chosen == "0.0.0.0" and ":" in host
        if not (is_loopback(chosen) or lacks_v6):
            return chosen
    if host == "localhost":
        return "127.0.0.1"
    if is_loopback(host):
        return host
    return "::" if ":" in host else "0.0.0.0"


def _with_port(host: str, port: int) -> str:
    if ":" in host:
        return f"[{host}]:{port}"
    return f"{host}:{port}"


def _place_of(setting: str, file: str, settings_path: Path) -> Path:
    """Outside its unit, a credential's name says nothing of where the file is."""
    place = secret_path(file, os.environ)
    if not (place.is_absolute() or os.path.exists(place)):
        raise SettingsError(
            f"{settings_path}: relay.{setting}: there is no {file} in this folder; run "
            "`streamkeel pair` in the one that holds it, or give its whole path"
        )
    return place


def _has_own_certificate(paths: dict[str, Path], settings_path: Path) -> bool:
    """Other servers may use that one or its key, and nothing could bring them back."""
    public, private = paths["certificate_file"], paths["private_key_file"]
    if private == settings_path.with_name(_FILES["private_key_file"]):
        return False  # as we name it, so a damaged one can be renewed
    if public.exists():
        return not certificate.is_ours(public.read_bytes())
    return private.exists()


def _make_key(path: Path, *, renew: bool) -> None:
    """One that exists stays, so that a second near end does not shut the first out."""
    if renew or not path.exists():
        _write_private(path, f"sk-streamkeel-{secrets.token_hex(24)}\n".encode())


def _make_certificate(paths: dict[str, Path], host: str, *, renew: bool) -> None:
    if renew or not paths["certificate_file"].exists():
        public, private = certificate.self_signed(host)
        _write_private(paths["private_key_file"], private)
        _write_private(paths["certificate_file"], public)


def _write_private(path: Path, data: bytes) -> None:
    """Whole or not at all. A file that was there keeps its owner and permissions."""
    path = path.resolve()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    file = create_private(draft)
    try:
        with file:
            file.write(data)
        move_over(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _save(path: Path, relay: dict[str, str]) -> None:
    """The rest of the file stays as the person wrote it."""
    text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
    document = tomlkit.parse(text)
    document.setdefault("relay", tomlkit.table()).update(relay)
    changed = tomlkit.dumps(document)
    if "\r\n" in text:  # the new lines end as the old ones do
        changed = re.sub(r"\r?\n", "\r\n", changed)
    settings.parse(changed)
    if changed != text:
        _write_private(path, changed.encode())


def _near_settings(far: Settings, paths: dict[str, Path], address: str) -> str:
    tls.load_certificate(tls.server_context(), far.relay, os.environ)
    pem = paths["certificate_file"].read_bytes()
    key = read_key("relay.key", None, far.relay.key_file, os.environ) or ""
    text = _NEAR_SETTINGS.format(
        address=address,
        fingerprint=certificate.fingerprint(pem),
        key=tomlkit.string(key).as_string(),
    )
    if any(upstream.pass_client_credentials for upstream in far.upstreams.values()):
        text += "pass_client_credentials = true\n"
    return text


def _say_what_is_next(far: Settings, path: Path, given: Path | None, port: int) -> None:
    serve = "streamkeel serve"
    if given:
        serve += f" --config {given}"
    lines = [
        f"{path} now has a [relay] table. Start or restart `{serve}` here, and let "
        f"TCP port {port} through any firewall.",
        "On the near machine, save the printed settings and try `streamkeel check`.",
    ]
    try:
        Config(far, os.environ)
    except SettingsError as error:
        lines.append(f"in this environment, `serve` would not start yet: {error}")
    for line in lines:
        print(f"streamkeel: {line}", file=sys.stderr)
