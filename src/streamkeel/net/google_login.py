"""Google's standard credentials, for Vertex. google-auth blocks, so it runs in a thread."""

from functools import partial
from typing import Any, NamedTuple

import trio

from streamkeel.failure import Cause, Failure, Headers

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_REFRESH_SECONDS = 20


class Access(NamedTuple):
    token: str
    headers: Headers
    project: str | None


class GoogleLogin:
    def __init__(self, file: str | None) -> None:
        self._file = file
        self._credentials: Any = None
        self._project: str | None = None
        self._lock = trio.Lock()

    async def access(self) -> Access:
        async with self._lock:  # one refresh serves all the requests that wait
            if self._credentials is None or not self._credentials.valid:
                await trio.to_thread.run_sync(self._refresh, abandon_on_cancel=True)
        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        quota_project = self._credentials.quota_project_id
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        return Access(self._credentials.token, encoded, self._project or quota_project)

    def _refresh(self) -> None:
        try:
            import google.auth
            from google.auth import exceptions
            from google.auth.transport.requests import Request
        except ImportError:
            raise Failure(Cause.AUTH, "Vertex needs the `vertex` extra: pip install '.[vertex]'") from None

        auth: Any = google.auth
        try:
            if self._credentials is None:
                load = partial(auth.load_credentials_from_file, self._file) if self._file else auth.default
                self._credentials, self._project = load(scopes=_SCOPES)
            self._credentials.refresh(partial(Request(), timeout=_REFRESH_SECONDS))
        except exceptions.GoogleAuthError as error:
            # Its messages can quote the credentials, so none is passed on.
            if isinstance(error, exceptions.TransportError) or error.retryable:
                raise Failure(Cause.UNREACHABLE, "Google's token service did not answer") from None
            problem = "were refused" if self._credentials else "are missing or unreadable"
            self._credentials = None  # the person may log in again while we run
            advice = "check credentials_file, or run `gcloud auth application-default login`"
            raise Failure(Cause.AUTH, f"the Google credentials {problem}; {advice}") from None
