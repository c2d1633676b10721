"""`streamkeel check`: is the file right, and does each target answer?"""

import argparse
import logging
import os
import re
import socket
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

import httpx
import trio
from msgspec import structs

from streamkeel.config import settings
from streamkeel.config.settings import Recovery, Route, Timeouts, split_address
from streamkeel.core.failure import Cause, Kind
from streamkeel.daemon.access import REQUIRE_KEY_HELP, KeyRule
from streamkeel.daemon.logs import printable
from streamkeel.lab import client
from streamkeel.net.proxies import is_loopback
from streamkeel.net.upstreams import Upstreams
from streamkeel.providers.base import Provider
from streamkeel.routing.config import Config
from streamkeel.routing.routes import is_one_name, split_target
from streamkeel.server.gateway import Gateway

PROBE_SECONDS = 30
PROBE_TOKENS = 16
# Where a route leaves the model to the client, asking for one that nobody has
# still tries address and key.
_NO_MODEL = "streamkeel-check"
_CHECK_URL = "check base_url: only an openai upstream's ends in /v1"
_ADVICE = {
    Cause.UNREACHABLE: "check base_url, the network and the proxy variables",
    Cause.CERTIFICATE: (
        "check base_url, or set SSL_CERT_FILE to your own CA's certificate"
    ),
    Cause.BILLING: "add credit or enable billing for this account",
    Cause.FORBIDDEN: "enable the API and this model for the key's account or project",
    Cause.UNKNOWN_MODEL: f"correct the model's name in [[routes]], or {_CHECK_URL}",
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


class Finding(NamedTuple):
    """One line of the report, and what to do about it."""

    level: Literal["ok", "note", "FAIL"]
    subject: str
    message: str
    advice: str = ""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="streamkeel check",
        description="Validate the settings, and ask each target for a one-word reply.",
        epilog="Exit status: 0 if nothing failed, 1 if a check failed, "
        "2 if the settings cannot be used.",
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help=settings.CONFIG_HELP
    )
    parser.add_argument(
        "--model", help="the model to ask for, where a route leaves that to the client"
    )
    parser.add_argument(
        "--offline", action="store_true", help="check the settings only"
    )
    parser.add_argument("--require-key", action="store_true", help=REQUIRE_KEY_HELP)
    arguments = parser.parse_args(argv)

    path = settings.file_in_use(arguments.config)
    config = Config(settings.load(path), os.environ)
    host, _ = split_address(config.settings.listen)
    KeyRule([host], key_required=arguments.require_key).check(config)
    source = str(path or "no file, so GEMINI_API_KEY and the defaults")
    findings = [Finding("ok", "settings", source), *_review(config)]
    _print(findings)
    logging.disable()  # the findings say it all
    if not arguments.offline:
        probed = trio.run(_probe_all, config, arguments.model)
        _print(probed)
        findings += probed
    return int(any(finding.level == "FAIL" for finding in findings))


def _print(findings: list[Finding]) -> None:
    for level, subject, message, advice in findings:
        print(printable(f"{level:5}{subject}: {message}"), flush=True)
        if advice:
            print(printable(f"     -> {advice}"))


def _review(config: Config) -> Iterator[Finding]:
    """What is legal, but probably not meant."""
    yield from _review_upstreams(config)
    yield from _review_recording(config)
    yield from _review_routes(config)


def _review_upstreams(config: Config) -> Iterator[Finding]:
    used = {upstream for upstream, _ in _targets(config, None)}
    host, port = split_address(config.settings.listen)
    for name, provider in config.providers.items():
        url = httpx.URL(provider.base_url)
        subject = f"upstreams.{name}"
        if name not in used:
            yield Finding(
                "note",
                subject,
                "no route uses it",
                "add it to a route's targets, or remove it",
            )
        on_our_host = url.host in (host, "localhost", "127.0.0.1")
        if on_our_host and url.port == port:
            yield Finding("FAIL", subject, Cause.LOOP.phrase, _ADVICE[Cause.LOOP])
        if url.scheme == "http" and not is_loopback(url.host):
            yield Finding(
                "note",
                subject,
                "keys and prompts cross the network unencrypted",
                "use https",
            )


def _review_recording(config: Config) -> Iterator[Finding]:
    recording = config.settings.recording
    if recording is None:
        return
    folder = Path(os.path.expanduser(recording.directory)).absolute()
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    can_write = nearest.is_dir() and os.access(nearest, os.W_OK)
    if not can_write:
        message = f"cannot write in {nearest}"
        yield Finding("FAIL", "recording", message, "choose another directory")


def _review_routes(config: Config) -> Iterator[Finding]:
    for index, route in enumerate(config.routes):
        for earlier in config.routes[:index]:
            if _covers(earlier.match, route.match):
                message = (
                    f"{route.match!r} never matches, "
                    f"since {earlier.match!r} comes first"
                )
                yield Finding("note", f"routes[{index}]", message, "move it up")
                break


def _covers(glob: str, other: str) -> bool:
    """Whether `glob` is sure to match every name that `other` does."""
    if re.search(r"[?\[]", glob):
        return False  # only `*` can stand for another glob's wildcards
    return fnmatchcase(other, glob)


def _targets(config: Config, asked: str | None) -> list[tuple[str, str]]:
    """Each (upstream, model) that a route names, once."""
    targets = []
    for route in config.routes:
        for upstream, model in map(split_target, route.targets):
            provider = config.providers[upstream]
            if not model:
                model = _model_to_try(route.match.strip(), provider, asked)
            targets.append((upstream, model))
    return list(dict.fromkeys(targets))


def _model_to_try(match: str, provider: Provider, asked: str | None) -> str:
    for guess in (asked, provider.usual_model):
        if guess and fnmatchcase(guess, match):
            return guess
    if is_one_name(match):
        return match
    return _NO_MODEL


async def _probe_all(config: Config, asked: str | None) -> list[Finding]:
    targets = _targets(config, asked)
    findings: dict[tuple[str, str], Finding] = {}

    async def probe(upstream: str, model: str) -> None:
        seen, cause = await _ask(config, upstream, model)
        provider = config.providers[upstream]
        findings[upstream, model] = _judge(provider, model, seen, cause)

    async with trio.open_nursery() as nursery:
        for target in targets:
            nursery.start_soon(probe, *target)
    return [findings[target] for target in targets]


async def _ask(
    config: Config, upstream: str, model: str
) -> tuple[client.Seen, Cause | None]:
    """One small request through a real gateway, whose only target is this one."""
    alone = structs.replace(
        config.settings,
        client_key_env=None,
        client_key_file=None,
        routes=(Route("*", (f"{upstream}/{model}",)),),
        recovery=Recovery(attempts=0),
        timeouts=Timeouts(total=PROBE_SECONDS),
        recording=None,
    )
    gateway = Gateway(Config(alone, os.environ), Upstreams(os.environ))
    question = client.question(
        stream=False,
        max_tokens=PROBE_TOKENS,
        messages=[{"role": "user", "content": "Say OK."}],
    )
    near, far = socket.socketpair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(gateway.handle, far)
        seen = await client.exchange(near, client.request_bytes(question))
    await gateway.upstreams.close_idle()
    return seen, gateway.monitor.recent[-1].cause


def _judge(
    provider: Provider, model: str, seen: client.Seen, cause: Cause | None
) -> Finding:
    subject = provider.name
    if model != _NO_MODEL:
        subject += f"/{model}"
    if seen.status == 200:
        return Finding("ok", subject, f"answered in {seen.head_time:.1f} s")
    if cause is Cause.AUTH and provider.passes_credentials:
        return Finding(
            "ok",
            subject,
            "reachable; each client brings its own credentials, which are not tried",
        )
    model_was_refused = cause in (Cause.UNKNOWN_MODEL, Cause.BAD_REQUEST)
    if model == _NO_MODEL and model_was_refused:
        message = (
            "reachable, but no model was tried, as the route leaves that to the client"
        )
        return Finding("note", subject, message, "name one with --model")
    message = seen.json["error"]["message"].removeprefix(
        f'streamkeel: upstream "{provider.name}": '
    )
    return Finding("FAIL", subject, message, _advice(provider, cause))


def _advice(provider: Provider, cause: Cause | None) -> str:
    if cause is Cause.AUTH:
        return provider.advice_on_credentials()
    if cause in _ADVICE:
        return _ADVICE[cause]
    if cause and cause.kind is Kind.PASSING:
        return (
            "this may pass, so try again; "
            "if it lasts, check base_url and the provider's status"
        )
    return "check this upstream's kind, and any [[models]] entry for this model"
