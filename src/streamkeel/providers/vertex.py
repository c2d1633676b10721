"""Vertex AI, which serves Gemini and Claude under paths and a login of its own."""

import re
from collections.abc import Mapping
from functools import cached_property
from urllib.parse import quote

from streamkeel.config.keys import secret_path
from streamkeel.core.dialect import Ask, Dialect, Outbound
from streamkeel.core.failure import Cause, Failure, Json
from streamkeel.core.target import Access
from streamkeel.protocols.anthropic.dialect import Messages
from streamkeel.protocols.gemini.dialect import Gemini
from streamkeel.protocols.gemini.encode import SearchSupport
from streamkeel.providers.base import Provider
from streamkeel.providers.google_login import GoogleLogin

_PROJECT = "{project}"  # in a path, until the login has named it
_OLD_VERSION = "vertex-2023-10-16"
# From this version on, Vertex knows each by the same name as Anthropic does.
_FIRST_SHARED_VERSION = b"2026-10-21"
_VERSION = re.compile(rb"\d{4}-\d\d-\d\d")


class VertexProvider(Provider):
    """Google's standard credentials, refreshed when they run out or are refused."""

    serves_old_models = True

    def vendor_url(self) -> str:
        location = self.settings.location
        if location in ("us", "eu"):
            return f"https://aiplatform.{location}.rep.googleapis.com"
        if location == "global":
            return "https://aiplatform.googleapis.com"
        return f"https://{location}-aiplatform.googleapis.com"

    def dialect(self, model: str) -> Dialect:
        if model.startswith("claude"):
            return VertexClaude(self.settings.location)
        return VertexGemini(self.settings.location)

    def origin(self, model: str) -> str:
        if model.startswith("claude"):
            return super().origin(model)
        return "vertex"  # Google's signatures hold across a product's models

    def advice_on_credentials(self) -> str:
        return "check this upstream's project and Google credentials"

    async def lend(self, path: str) -> Access:
        grant = await self._login.access()
        project = self.settings.project or grant.project
        if not project:
            advice = "set `project` for this upstream"
            raise Failure(Cause.AUTH, f"the credentials name no project; {advice}")
        path = path.replace(_PROJECT, project)
        return self.access(path, grant.headers, [grant.token])

    def heard(self, status: int) -> None:
        if status == 401:  # the token was revoked before its time
            self._login = self._new_login()

    @cached_property
    def _login(self) -> GoogleLogin:
        return self._new_login()

    def _new_login(self) -> GoogleLogin:
        file = self.settings.credentials_file
        if file:
            file = str(secret_path(file, self._env))
        return GoogleLogin(file, self._login_env())

    def _login_env(self) -> Mapping[str, str]:
        """With the upstream's own proxy, if it has one, in place of the usual ones.

        Only a machine's own metadata server is asked in plain HTTP. Through a proxy
        it would be out of reach, or be that of the proxy's machine.
        """
        proxy = self._additions.proxy
        if proxy is None:
            return self._env
        env = {k: v for k, v in self._env.items() if not k.lower().endswith("_proxy")}
        return {**env, "HTTPS_PROXY": proxy}


class VertexGemini(Gemini):
    """The same bodies at other paths, but for counting and the options of search."""

    search = SearchSupport(excludes_domains=True, needs_flag_beside_tools=False)

    def __init__(self, location: str) -> None:
        self._location = location

    def model_path(self, model: str) -> str:
        return _model_path("v1beta1", self._location, "google", model)

    def count(self, model: str, body: Json) -> Json:
        return body


class VertexClaude(Messages):
    """The model is named in the path, and the API's version in the body."""

    passes_through = False

    def __init__(self, location: str) -> None:
        self._location = location

    def addressed(self, ask: Ask, body: Json) -> Outbound:
        del body["model"]
        return self._outbound(ask, ask.target.model, ":streamRawPredict", body)

    def addressed_count(self, ask: Ask, body: Json) -> Outbound:
        return self._outbound(ask, "count-tokens", ":rawPredict", body)

    def _outbound(self, ask: Ask, model: str, method: str, body: Json) -> Outbound:
        path = _model_path("v1", self._location, "anthropic", model) + method
        betas = [pair for pair in ask.prompt.headers if pair[0] == self.option_header]
        return Outbound(path, {**body, "anthropic_version": _version(ask)}, betas)


def _model_path(version: str, location: str, publisher: str, model: str) -> str:
    place = f"projects/{_PROJECT}/locations/{location}/publishers/{publisher}"
    return f"/{version}/{place}/models/{quote(model, safe='@')}"


def _version(ask: Ask) -> str:
    """The client's own, since the shapes of request and reply depend on it."""
    asked = dict(ask.prompt.headers).get(b"anthropic-version", b"")
    if _VERSION.fullmatch(asked) and asked >= _FIRST_SHARED_VERSION:
        return asked.decode()
    return _OLD_VERSION
