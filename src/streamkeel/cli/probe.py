"""One small request to each target with each of its keys, through a real gateway."""

import os
import socket
from fnmatch import fnmatchcase
from typing import NamedTuple

import trio
from msgspec import structs

from streamkeel.cli.findings import PROBE_SECONDS, ReportLine, advice_on
from streamkeel.cli.model_list import nearest_models
from streamkeel.config.choice import split_target
from streamkeel.config.keys import Key
from streamkeel.config.settings import LedgerSettings, Recovery, Route, Timeouts
from streamkeel.core.dialect import Outbound
from streamkeel.core.failure import Cause
from streamkeel.core.target import Access
from streamkeel.lab import client
from streamkeel.net.response import Response
from streamkeel.net.upstreams import Upstreams
from streamkeel.providers.base import Provider
from streamkeel.routing.config import Config
from streamkeel.routing.routes import is_one_name
from streamkeel.server.gateway import Gateway

PROBE_TOKENS = 16
_AT_ONCE = 16
# Where a route leaves the model to the client, asking for one that nobody has
# still tries address and key.
_NO_MODEL = "streamkeel-check"
_NO_LOGIN = "each client brings its own credentials, which are not tried"
_MAY_BE_THE_NAME = (Cause.UNKNOWN_MODEL, Cause.BAD_REQUEST)


class _Trial(NamedTuple):
    upstream: str
    model: str
    key: Key | None  # if the upstream has several


class _Watched(Upstreams):
    """Notes where its latest request went, but for the query, which may hold a key."""

    url = ""

    async def send(self, access: Access, outbound: Outbound) -> Response:
        self.url = access.url.partition("?")[0]
        return await super().send(access, outbound)


async def probe_all(config: Config, asked: str | None) -> list[ReportLine]:
    trials = _trials(config, asked)
    lines: dict[_Trial, ReportLine] = {}
    limiter = trio.CapacityLimiter(_AT_ONCE)

    async def probe(trial: _Trial) -> None:
        async with limiter:
            lines[trial] = await _Probe(config, trial).run()

    async with trio.open_nursery() as nursery:
        for trial in trials:
            nursery.start_soon(probe, trial)
    return [lines[trial] for trial in trials]


def _trials(config: Config, asked: str | None) -> list[_Trial]:
    trials = []
    for route in config.routes:
        for upstream, own in map(split_target, route.targets):
            provider = config.providers[upstream]
            model = own or _model_to_try(route.match.strip(), provider, asked)
            if len(provider.pool.keys) > 1:
                trials += [_Trial(upstream, model, key) for key in provider.pool.keys]
            else:
                trials.append(_Trial(upstream, model, None))
    return list(dict.fromkeys(trials))


def _model_to_try(match: str, provider: Provider, asked: str | None) -> str:
    for guess in (asked, provider.preset.usual_model):
        if guess and fnmatchcase(guess, match):
            return guess
    if is_one_name(match):
        return match
    return _NO_MODEL


class _Probe:
    """A gateway whose only target, and only key, are those of one trial."""

    def __init__(self, config: Config, trial: _Trial) -> None:
        upstream, self._model, key = trial
        target = f"{upstream}/{self._model}"
        self._asked = {}
        if config.providers[upstream].is_relay:  # only a client can name its model
            target, self._asked = upstream, {"model": self._model}
        alone = structs.replace(
            config.settings,
            client_key_env=None,
            client_key_file=None,
            routes=(Route("*", (target,)),),
            recovery=Recovery(attempts=0),
            timeouts=Timeouts(total=PROBE_SECONDS),
            recording=None,
            ledger=LedgerSettings(enabled=False),
        )
        config = Config(alone, os.environ, only_key=key)
        self._subject = upstream
        if self._model != _NO_MODEL:
            self._subject += f"/{self._model}"
        if key:
            self._subject += f" ({key.label})"
        self._provider = config.providers[upstream].serving(self._model)
        self._upstreams = _Watched(os.environ)
        self._gateway = Gateway(config, self._upstreams)

    async def run(self) -> ReportLine:
        try:
            return await self._judge(await self._ask())
        finally:
            await self._upstreams.close_idle()

    async def _ask(self) -> client.Seen:
        question = client.question(
            stream=False,
            max_tokens=PROBE_TOKENS,
            messages=[{"role": "user", "content": "Say OK."}],
            **self._asked,
        )
        near, far = socket.socketpair()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._gateway.handle, far)
            seen = await client.exchange(near, client.request_bytes(question))
        return seen

    async def _judge(self, seen: client.Seen) -> ReportLine:
        provider, subject = self._provider, self._subject
        if seen.status == 200:
            return ReportLine("ok", subject, f"answered in {seen.head_time:.1f} s")
        cause = self._gateway.monitor.recent[-1].cause
        if self._model == _NO_MODEL and cause in _MAY_BE_THE_NAME:
            untried = "no model was tried, as the route leaves that to the client"
            advice = "name one with --model"
            return ReportLine("note", subject, f"reachable, but {untried}", advice)
        ours = f'streamkeel: upstream "{provider.name}": '
        message = seen.json["error"]["message"]
        if provider.is_relay and ours not in message:
            return self._from_the_far_end(cause, message)
        if cause is Cause.AUTH and provider.is_relay:
            message = "the far end does not take this upstream's key"
        elif cause is Cause.AUTH and provider.passes_credentials:
            return ReportLine("ok", subject, f"reachable; {_NO_LOGIN}")
        advice, details = advice_on(provider, cause), await self._details(cause)
        return ReportLine("FAIL", subject, message.removeprefix(ours), advice, details)

    def _from_the_far_end(self, cause: Cause | None, message: str) -> ReportLine:
        advice = "run `streamkeel check` on the far machine"
        if cause is Cause.AUTH and self._provider.passes_credentials:
            message = f"the link works; {_NO_LOGIN}"
            return ReportLine("note", self._subject, message, advice)
        said = message.removeprefix("streamkeel: ")
        message = f"the link works, but at the far end: {said}"
        return ReportLine("FAIL", self._subject, message, advice)

    async def _details(self, cause: Cause | None) -> tuple[str, ...]:
        tried = f"tried {self._upstreams.url or self._provider.base_url}"
        if cause not in _MAY_BE_THE_NAME:
            return (tried,)
        names = await nearest_models(self._provider, self._model, self._upstreams)
        if not names:
            return (tried,)
        return tried, f"the nearest models that it lists: {', '.join(names)}"
