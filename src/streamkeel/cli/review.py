"""What is legal in the settings, but probably not meant."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import httpx

from streamkeel.cli.findings import ReportLine, advice_on
from streamkeel.config.choice import split_target
from streamkeel.config.settings import Route, split_address
from streamkeel.core.failure import Cause
from streamkeel.net.proxies import is_loopback
from streamkeel.routing.config import Config

# An upstream's own endpoint has been taken off its address by now.
_ENDPOINT = re.compile(r"/(chat/completions|responses|v1/messages|v1beta/models)$")


def review(config: Config) -> Iterator[ReportLine]:
    yield from _review_upstreams(config)
    yield from _review_recording(config)
    yield from _review_routes(config)


def _review_upstreams(config: Config) -> Iterator[ReportLine]:
    used = {split_target(t)[0] for route in config.routes for t in route.targets}
    host, port = split_address(config.settings.listen)
    for name, provider in config.providers.items():
        url = httpx.URL(provider.base_url)
        subject = f"upstreams.{name}"
        if name not in used:
            advice = "add it to a route's targets, or remove it"
            yield ReportLine("note", subject, "no route uses it", advice)
        on_our_host = url.host in (host, "localhost", "127.0.0.1")
        if on_our_host and url.port == port:
            advice = advice_on(provider, Cause.LOOP)
            yield ReportLine("FAIL", subject, Cause.LOOP.phrase, advice)
        if endpoint := _ENDPOINT.search(url.path):
            message = f"base_url ends in {endpoint[0]}, which is not this kind's path"
            yield ReportLine("note", subject, message, "change kind, or remove that")
        if url.scheme == "http" and not is_loopback(url.host):
            message = "keys and prompts cross the network unencrypted"
            yield ReportLine("note", subject, message, "use https")


def _review_recording(config: Config) -> Iterator[ReportLine]:
    recording = config.settings.recording
    if recording is None:
        return
    folder = Path(os.path.expanduser(recording.directory)).absolute()
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    can_write = nearest.is_dir() and os.access(nearest, os.W_OK)
    if not can_write:
        message = f"cannot write in {nearest}"
        yield ReportLine("FAIL", "recording", message, "choose another directory")


def _review_routes(config: Config) -> Iterator[ReportLine]:
    for index, route in enumerate(config.routes):
        if route.match.strip().endswith("[1m]"):
            message = "Claude Code takes [1m] off a model's name before it asks"
            yield ReportLine("note", f"routes[{index}]", message, "remove that")
        for earlier in config.routes[:index]:
            if _covers(earlier, route):
                message = (
                    f"{_described(route)} never matches, "
                    f"since {_described(earlier)} comes first"
                )
                yield ReportLine("note", f"routes[{index}]", message, "move it up")
                break


def _covers(route: Route, other: Route) -> bool:
    """Whether `route` is sure to take every request that `other` would."""
    if route.is_for_everything:
        return not other.is_conditional
    if route.role not in (None, other.role):
        return False
    if (route.min_tokens or 0) > (other.min_tokens or 0):
        return False
    if re.search(r"[?\[]", route.match):
        return False  # only `*` can stand for another glob's wildcards
    return fnmatchcase(other.match.strip(), route.match.strip())


def _described(route: Route) -> str:
    words = repr(route.match)
    if route.role:
        words += f" for the role {route.role}"
    if route.min_tokens:
        words += f" from {route.min_tokens} tokens"
    return words
