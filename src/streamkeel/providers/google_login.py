"""Google's standard credentials, for Vertex.

google-auth blocks, so it runs in a thread. It is an optional extra and is largely
untyped, so it is imported late and its objects are `Any`.
"""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import trio

from streamkeel.core.failure import Cause, Failure, Headers
from streamkeel.net.proxies import proxy_for
from streamkeel.net.trust import own_authorities, tls_context

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_REFRESH_SECONDS = 20
_UNTRUSTED = "SSLCertVerificationError"
_NO_EXTRA = "Vertex needs the `vertex` extra: pip install '.[vertex]'"
_ADVICE = "check credentials_file, or run `gcloud auth application-default login`"


class Grant(NamedTuple):
    """What one request needs to be let in."""

    token: str
    headers: Headers
    project: str | None


class GoogleLogin:
    """A token that is refreshed when a request finds it missing or stale.

    One refresh, or its failure, serves all the requests that waited for it.
    """

    def __init__(self, file: str | None, env: Mapping[str, str]) -> None:
        self._file = file
        self._env = env
        self._credentials: Any = None
        self._project: str | None = None
        self._lock = trio.Lock()
        self._failure: Failure | None = None  # of the latest refresh that failed

    async def access(self) -> Grant:
        failure_before_waiting = self._failure
        async with self._lock:
            if not self._has_valid_token():
                await self._refresh(failure_before_waiting)
        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        project = self._project or self._credentials.quota_project_id
        return Grant(self._credentials.token, encoded, project)

    def _has_valid_token(self) -> bool:
        if self._credentials is None:
            return False
        return bool(self._credentials.valid)

    async def _refresh(self, failure_before_waiting: Failure | None) -> None:
        if self._failure is not failure_before_waiting:
            assert self._failure is not None
            raise Failure(self._failure.cause, self._failure.detail)
        log_in = partial(_log_in, self._file, self._env)
        try:
            fresh = await trio.to_thread.run_sync(log_in, abandon_on_cancel=True)
        except Failure as failure:
            self._failure = Failure(failure.cause, failure.detail)
            raise
        self._credentials, self._project = fresh


def _log_in(file: str | None, env: Mapping[str, str]) -> tuple[Any, str | None]:
    """Credentials with a new token, and their project.

    They are read afresh, so a new login counts.
    """
    try:
        import google.auth
        from google.auth import exceptions
        from google.auth.transport.requests import Request

        from streamkeel.net.login_session import login_session
    except ImportError:
        raise Failure(Cause.AUTH, _NO_EXTRA) from None

    class OurRequest(Request):
        """Takes the proxy and trusts the authorities that upstream requests do."""

        def __call__(self, url: str, *args: Any, **options: Any) -> Any:
            options |= _connection_options(httpx.URL(url), env)
            send: Any = super().__call__
            return send(url, *args, **options)

    request = OurRequest(login_session(env))
    auth: Any = google.auth
    problem = "are missing or incomplete"
    try:
        if file:
            load = partial(auth.load_credentials_from_dict, _read(file))
        else:
            load = auth.default
        credentials, project = load(scopes=_SCOPES)
        problem = "were refused"
        credentials.refresh(partial(request, timeout=_REFRESH_SECONDS))
    except (exceptions.GoogleAuthError, ValueError, TypeError, AttributeError) as error:
        raise _failure_of(error, problem) from None
    return credentials, project


def _failure_of(error: Exception, problem: str) -> Failure:
    """In our own words: google-auth's can quote the credentials."""
    from google.auth.exceptions import TransportError
    from requests.exceptions import SSLError

    if isinstance(error.__cause__, SSLError) and _UNTRUSTED in str(error):
        advice = "at Google's token service; SSL_CERT_FILE names a private CA"
        return Failure(Cause.CERTIFICATE, advice)
    is_retryable = getattr(error, "retryable", False)
    if is_retryable or isinstance(error, TransportError):
        return Failure(Cause.UNREACHABLE, "Google's token service did not answer")
    return Failure(Cause.AUTH, f"the Google credentials {problem}; {_ADVICE}")


def _connection_options(url: httpx.URL, env: Mapping[str, str]) -> dict[str, object]:
    """As `requests` takes them. To it an empty proxy means none."""
    proxy = proxy_for(url, env) or ""
    options: dict[str, object] = {"proxies": {url.scheme: proxy}}
    authorities = own_authorities(env)
    if authorities and url.scheme == "https":
        tls_context(env)  # which says what is wrong, if they cannot be read
        _, options["verify"] = authorities
    return options


def _read(file: str) -> object:
    try:
        return json.loads(Path(file).read_bytes())
    except OSError as error:
        problem = f"credentials_file cannot be read: {error.strerror}"
        raise Failure(Cause.AUTH, problem) from None
    except ValueError:
        raise Failure(Cause.AUTH, "credentials_file is not valid JSON") from None
