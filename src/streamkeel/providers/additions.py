"""What an upstream's settings add to each request: headers, a query and a proxy."""

import base64
import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from streamkeel.config.keys import read_variable
from streamkeel.config.settings import SettingsError, Upstream
from streamkeel.core.failure import Failure, Headers
from streamkeel.net.proxies import ProxyServer
from streamkeel.protocols.headers import without_credentials

_VARIABLE = re.compile(r"\$\{(\w+)\}")
# As claude-code-router and LiteLLM take a value from the environment.
_OTHERS_VARIABLE = re.compile(r"(?:(?<![\w$])\$|os\.environ/)([A-Z][A-Z0-9_]{2,})\b")
_HEADER_VALUE = re.compile(r"[ -~]*")
_PUBLIC_PARAMETERS = ("api-version",)  # "preview" would be masked in a model's name


class Additions:
    """Each `${NAME}` is read from the environment once, and counts as a secret."""

    def __init__(self, where: str, settings: Upstream, env: Mapping[str, str]) -> None:
        self.secrets: list[str] = []
        self._where = where
        self._env = env
        self.headers = self._headers(settings.headers)
        self.query = self._query((settings.base_url or "").strip().partition("?")[2])
        self.proxy = self._proxy(settings.proxy)

    def with_query(self, url: str) -> str:
        if not self.query:
            return url
        separator = "&" if "?" in url else "?"
        return url + separator + self.query

    def _headers(self, given: Mapping[str, str]) -> Headers:
        headers = []
        for name, text in given.items():
            name = name.strip().lower()
            value = self._expanded(text.strip(), f"headers.{name}")
            if not _HEADER_VALUE.fullmatch(value):
                raise self._error(f"headers.{name}", "it must be one line of ASCII")
            header = name.encode(), value.encode()
            headers.append(header)
            if not without_credentials([header]):
                self.secrets.append(value.rpartition(" ")[2])  # less any "Bearer"
        return headers

    def _query(self, text: str) -> str:
        query = self._expanded(text, "base_url", in_url=True)
        for parameter in filter(None, query.split("&")):
            name, _, value = parameter.partition("=")
            if name not in _PUBLIC_PARAMETERS:
                self.secrets.append(unquote(value or name))
        return query

    def _proxy(self, text: str | None) -> str | None:
        if not text:
            return text
        text = text.strip()
        is_whole = bool(_VARIABLE.fullmatch(text))
        url = self._expanded(text, "proxy", in_url=not is_whole)
        if "://" not in url:
            url = f"http://{url}"
        try:
            login = ProxyServer.parse(url).login
        except Failure:
            form = "http(s)://[USER:PASSWORD@]HOST:PORT, or socks5://"
            raise self._error("proxy", f'it must be {form}, or "" for none') from None
        if login:
            user, password = login
            self.secrets.append((password or user).decode())
            self.secrets.append(base64.b64encode(user + b":" + password).decode())
        return url

    def _expanded(self, text: str, setting: str, *, in_url: bool = False) -> str:
        if foreign := _OTHERS_VARIABLE.search(text):
            raise self._error(setting, f"write a variable as ${{{foreign[1]}}}")

        def value_of(variable: re.Match[str]) -> str:
            value = read_variable(variable[1], f"{self._where}.{setting}", self._env)
            self.secrets.append(value)
            return quote(value, safe="") if in_url else value

        return _VARIABLE.sub(value_of, text)

    def _error(self, setting: str, problem: str) -> SettingsError:
        return SettingsError(f"{self._where}.{setting}: {problem}")


def variables_of(settings: Upstream) -> list[str]:
    """The names of all the variables from which the upstream takes a secret."""
    texts = [*settings.headers.values(), settings.base_url or "", settings.proxy or ""]
    return [*settings.key_variables, *_VARIABLE.findall("\n".join(texts))]
