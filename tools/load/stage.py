"""The processes: a gateway with default settings, and four ways to one provider.

gateway ─┬─ plain, or TLS ─────────────┬─ provider
         ├─ HTTP/2 ─ nginx ────────────┤
         └─ a bad link ─ the far end ──┘
"""

import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rig.children import (
    CA_NAME,
    HOST,
    WITH_TOOLS,
    Server,
    free_port,
    scratch_home,
    serve_provider,
)
from rig.processes import route_settings, serve_for_load, wait_for
from rig.relay import paired
from streamkeel.lab.client import Seen, exchange
from streamkeel.lab.rig import MODELS, kind_of
from streamkeel.net.dialing import dial_tcp
from tools.bench import nginx

from . import link
from .case import DIALECTS

GRACE_SECONDS = 45  # the far end's. Less than its default, so that readings come sooner


class Stage(NamedTuple):
    server: Server  # the one that clients ask
    far_end: Server

    @property
    def gateways(self) -> dict[str, Server]:
        return {"the gateway": self.server, "the far end": self.far_end}


@contextmanager
def start(seed: int, module: str = "streamkeel") -> Iterator[Stage]:
    program = (sys.executable, "-m", module)
    with ExitStack() as stack:
        enter = stack.enter_context
        home = enter(scratch_home())
        provider, tls_port = enter(serve_provider(f"{__package__}.provider"))
        front = enter(nginx.front(provider.port, connections=16384))

        far_port, far_home = free_port(), home / "far"
        far_settings = _routes("relay", provider.url)
        far_settings += f"[relay]\ngrace = {GRACE_SECONDS}\n"
        far_settings, settings = paired(far_home, far_settings, far_port)
        far_end = enter(serve_for_load(far_home, far_settings, WITH_TOOLS, program))
        link_port = enter(_bad_link(home, far_port, seed))

        settings = settings.replace(f":{far_port}", f":{link_port}")
        settings += '[[routes]]\nmatch = "relay-*"\ntargets = ["relay"]\n'
        settings += _routes("plain", provider.url)
        settings += _routes("tls", f"https://localhost:{tls_port}")  # to be looked up
        settings += _routes("http2", front.http2_url)
        authorities = home / CA_NAME
        authorities.write_text(
            (provider.home / CA_NAME).read_text() + front.ca_file.read_text()
        )
        env = {**WITH_TOOLS, "SSL_CERT_FILE": str(authorities)}
        server = enter(serve_for_load(home / "near", settings, env, program))
        yield Stage(server, far_end)


def _routes(way: str, url: str) -> str:
    settings = ""
    for dialect in DIALECTS:
        name, model = f"{way}-{dialect}", MODELS[dialect]
        settings += route_settings(name, kind_of(dialect), url, match=name, model=model)
    return settings


@contextmanager
def _bad_link(home: Path, far_port: int, seed: int) -> Iterator[int]:
    port = free_port()
    arguments = map(str, (port, far_port, seed))
    child = Server([sys.executable, "-m", link.__name__, *arguments], home, WITH_TOOLS)
    try:
        wait_for(lambda: link.READY in child.log, "the link")
        yield port
    finally:
        child.process.kill()
        child.process.wait()


async def connect(server: Server) -> socket.socket:
    return await dial_tcp(HOST, server.port)


async def ask(server: Server, request: bytes, seen: Seen | None = None) -> Seen:
    with suppress(OSError):
        return await exchange(await connect(server), request, seen)
    return Seen()


def descriptors(server: Server) -> int:
    return len(os.listdir(f"/proc/{server.pid}/fd"))


def logged_bugs(staged: Stage) -> list[str]:
    return [
        f"{name} logged a bug | {line}"
        for name, server in staged.gateways.items()
        for line in server.log.splitlines()
        if re.search("internal error|Traceback|Warning", line)
    ]


def reattaches(server: Server) -> int:
    return sum(map(int, re.findall(r"reattaches=(\d+)", server.log)))
