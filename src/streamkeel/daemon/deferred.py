"""Modules that our libraries import, and that a gateway seldom or never runs.

An empty module stands in for each. The first use of it imports the real one.
"""

import sys
import threading
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import FrameType, ModuleType
from typing import Any

_LIBRARIES = (
    *("httpx", "hyperframe", "inspect", "msgspec", "platformdirs"),
    *("prometheus_client", "trio", "trio_websocket"),
)
# Each module, with the names that those libraries take from it as they are imported.
# They are for features that we do not use, such as cookies, servers and DTLS.
MODULES = {
    "ast": "NodeVisitor",
    "bz2": "",
    "calendar": "",
    "csv": "",
    "email.message": "",
    "gzip": "",
    "http.cookiejar": "Cookie CookieJar",
    "http.server": "BaseHTTPRequestHandler",
    "httpx._main": "main",
    "idna": "",
    "importlib.metadata": "PackageNotFoundError version",
    "lzma": "",
    "msgspec._json_schema": "schema schema_components",
    "msgspec.inspect": "",
    "socketserver": "ThreadingMixIn",
    "tempfile": "TemporaryFile gettempdir",
    "tokenize": "",
    "trio._dtls": "DTLSChannel DTLSChannelStatistics DTLSEndpoint",
    "trio._file_io": "open_file wrap_file",
    "trio._path": "Path PosixPath WindowsPath",
    "trio._ssl": "NeedHandshakeError SSLListener SSLStream",
    "urllib.error": "HTTPError",
    "urllib.request": "BaseHandler HTTPHandler HTTPRedirectHandler HTTPSHandler "
    "Request build_opener getproxies parse_http_list",
    "wsgiref.simple_server": "WSGIRequestHandler WSGIServer make_server",
    "zipfile": "",
}
_wanted: set[str] = set()
_changing_places = threading.Lock()
_given_placeholders: set[str] = set()
_needing_the_real: set[str] = set()


def can_wait(name: str) -> bool:
    return name in MODULES and name not in _wanted


def stand_in(empty: ModuleType) -> None:
    vars(empty)["__getattr__"] = partial(_attribute, empty.__name__)


def withdraw_placeholders(asker: str) -> bool:
    """That module has failed to load. Returns whether they may be the reason."""
    _needing_the_real.add(asker)
    return asker in _given_placeholders


def _attribute(module: str, name: str) -> Any:
    if name == "__path__":  # `from` asks each module whether it is a package
        raise AttributeError(name)
    asker = _asker(sys._getframe(1))
    if asker and name in MODULES[module].split() and _takes_placeholders(asker):
        _given_placeholders.add(asker.name)
        if (module, name) == ("importlib.metadata", "version"):
            return _version
        return _Placeholder(name, (), {"_home": module})
    return getattr(_real(module), name)


def _asker(frame: FrameType) -> ModuleSpec | None:
    if frame.f_code.co_name == "_handle_fromlist" and frame.f_back:  # importlib's
        frame = frame.f_back
    return frame.f_globals.get("__spec__")


def _version(package: str) -> str:
    """trio-websocket asks for trio's, which would load over a megabyte to find it."""
    known = getattr(sys.modules.get(package), "__version__", None)
    return str(known or _real("importlib.metadata").version(package))


def _takes_placeholders(asker: ModuleSpec) -> bool:
    """Anyone else gets the real thing: requests, for one, does use cookies."""
    if asker.name in _needing_the_real:
        return False
    is_being_imported = getattr(asker, "_initializing", False)
    return is_being_imported and asker.name.partition(".")[0] in _LIBRARIES


class _Placeholder(type):
    """It can be a base class or an annotation, and a call goes to the real thing."""

    _home: str

    def __getattr__(cls, name: str) -> "_Placeholder":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Placeholder(f"{cls.__name__}.{name}", (), {"_home": cls._home})

    def __call__(cls, *arguments: object, **keywords: object) -> Any:
        if "_home" not in vars(cls):  # a subclass, which lacks all that it inherits
            problem = f"{cls.__name__} needs {cls._home}, which `serve` leaves out"
            raise RuntimeError(problem)
        return attrgetter(cls.__name__)(_real(cls._home))(*arguments, **keywords)


def _real(module: str) -> ModuleType:
    with _changing_places:
        if module not in _wanted:
            _wanted.add(module)
            del sys.modules[module]
    return import_module(module)
