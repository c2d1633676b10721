"""Configure and start each gateway in front of an upstream. Each is a context manager.

The peers get their cheapest ordinary setup: one process, no request log, and no calls
to anyone.
"""

import contextlib
import functools
import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rig.children import (
    HOST,
    WITH_TOOLS,
    Server,
    free_port,
    scratch_home,
    serve_command,
)
from rig.processes import serve_for_load
from rig.relay import paired
from streamkeel.lab.rig import kind_of

from . import install, nginx
from .client import KEY
from .routes import CLAUDE, DIALECTS, GEMINI, ROUTES
from .upstream import REFUSED_KEY, Upstream

RECORDINGS = "recordings"  # a folder in streamkeel's scratch home
ROUTER_MODELS = {"gemini": f"gemini,{GEMINI}", "anthropic": f"anthropic,{CLAUDE}"}
# The first half are turned away, so each request has to find its way past them.
POOL = {f"KEY_{n}": f"{REFUSED_KEY if n < 4 else KEY}-{n}" for n in range(8)}
HERE = Path(sys.executable)
Started = contextlib.AbstractContextManager[Server]


def settings_for(url: str, key_variables: Iterable[str] = ("UPSTREAM_KEY",)) -> str:
    """An upstream for each dialect, and a route to it for that dialect's model."""
    return "".join(
        f"""
        [upstreams.{name}]
        kind = "{kind_of(name)}"
        base_url = "{url}{dialect.base_path}"
        api_key_env = {json.dumps(list(key_variables))}
        [[routes]]
        match = "{dialect.model}"
        targets = ["{name}"]
        """
        for name, dialect in DIALECTS.items()
    )


@contextlib.contextmanager
def _serve(
    settings: str, env: dict[str, str] | None = None, python: Path = HERE
) -> Iterator[Server]:
    program = (python, "-m", "streamkeel")
    with scratch_home() as home, serve_for_load(home, settings, env, program) as server:
        yield server


def streamkeel(python: Path, upstream: Upstream, record: bool = False) -> Started:
    settings = settings_for(upstream.url)
    if record:
        settings += f'[recording]\ndirectory = "{RECORDINGS}"\nkeep = "all"'
    return _serve(settings, python=python)


def without_ledger(upstream: Upstream) -> Started:
    return _serve(settings_for(upstream.url) + "[ledger]\nenabled = false")


def with_key_pool(upstream: Upstream) -> Started:
    return _serve(settings_for(upstream.url, POOL), POOL)


@contextlib.contextmanager
def over_tls(upstream: Upstream, http2: bool) -> Iterator[Server]:
    with nginx.front(upstream.port) as front:
        url = front.http2_url if http2 else front.http1_url
        with _serve(settings_for(url), {"SSL_CERT_FILE": str(front.ca_file)}) as server:
            yield server


class Pair:
    """A relay's two ends as one server: the near end's port, and the cost of both."""

    def __init__(self, near: Server, far: Server) -> None:
        self.near, self.far = near, far
        self.port = near.port

    @property
    def log(self) -> str:
        return self.far.log + self.near.log

    def cpu_seconds(self) -> float:
        return self.near.cpu_seconds() + self.far.cpu_seconds()


@contextlib.contextmanager
def relay_pair(upstream: Upstream) -> Iterator[Pair]:
    """As `streamkeel pair` sets it up, with TLS between the ends."""
    with scratch_home() as home:
        far_settings, near_settings = paired(
            home, settings_for(upstream.url), free_port()
        )
        with serve_for_load(home, far_settings) as far, _serve(near_settings) as near:
            yield Pair(near, far)


@contextlib.contextmanager
def claude_code_router(upstream_url: str) -> Iterator[Server]:
    """Install it if need be. Models not in `ROUTER_MODELS` take its Gemini route."""
    command = [install.program("node"), install.claude_code_router(), "start"]
    providers = [
        {
            "name": name,
            "api_base_url": upstream_url + path,
            "api_key": KEY,
            "models": [model],
            "transformer": {"use": [transformer]},
        }
        for name, path, model, transformer in (
            ("gemini", "/v1beta/models/", GEMINI, "gemini"),
            ("anthropic", "/v1/messages", CLAUDE, "Anthropic"),
        )
    ]
    port = free_port()
    config = {
        "LOG": False,
        "HOST": HOST,
        "PORT": port,
        "NON_INTERACTIVE_MODE": True,
        "Providers": providers,
        "Router": {"default": ROUTER_MODELS["gemini"]},
    }
    with scratch_home() as home:
        (home / ".claude-code-router").mkdir()
        (home / ".claude-code-router/config.json").write_text(json.dumps(config))
        env = {"TMPDIR": str(home)}
        with serve_command(command, home, port, "/health", env) as server:
            yield server


@contextlib.contextmanager
def litellm(upstream_url: str, rust: bool = False) -> Iterator[Server]:
    program = install.litellm()
    models = [
        {
            "model_name": DIALECTS[name].model,
            "litellm_params": {
                "model": f"{provider}/{DIALECTS[name].model}",
                "api_key": KEY,
                "api_base": upstream_url + DIALECTS[name].base_path + path,
            },
        }
        for name, provider, path in (
            ("gemini", "gemini", "/v1beta"),
            ("anthropic", "anthropic", ""),
            # As "openai", it would take a Messages request to the Responses API.
            ("openai", "custom_openai", ""),
            ("responses", "openai", ""),
        )
    ]
    config = {"model_list": models, "general_settings": {"master_key": KEY}}
    # Without these it downloads each table at start-up.
    tables = ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS"]
    tables += ["BLOG_POSTS", "POLICY_TEMPLATES"]
    env = {f"LITELLM_LOCAL_{table}": "True" for table in tables} | {
        "LITELLM_TELEMETRY_DISABLED": "true",
        "HF_HUB_OFFLINE": "1",
        "LITELLM_MODE": "PRODUCTION",  # or it reads any .env file above its own folder
        "LITELLM_LOG": "ERROR",
        "RUST_LOG": "error",
        "LITELLM_RUST_FIRST": str(rust).lower(),
    }
    port = free_port()
    command = [program, "--host", HOST, "--port", str(port), "--config", "config.yaml"]
    with scratch_home() as home:
        (home / "config.yaml").write_text(json.dumps(config))  # JSON is YAML
        with serve_command(command, home, port, "/health/liveliness", env) as server:
            yield server


@contextlib.contextmanager
def skeleton(upstream: Upstream) -> Iterator[Server]:
    port, url = free_port(), upstream.url + DIALECTS["anthropic"].base_path
    command = [HERE, "-m", f"{__package__}.skeleton", str(port), url]
    with (
        scratch_home() as home,
        serve_command(command, home, port, "/healthz", WITH_TOOLS) as server,
    ):
        yield server


class Gateway(NamedTuple):
    """How to start one gateway, and what it needs to be measured fairly."""

    start: Callable[[Upstream], Started]
    routes: Collection[str] = ROUTES
    model_for: Callable[[str], str] = lambda dialect: DIALECTS[dialect].model
    paced_streams: int = 100
    warm_up_seconds: float = 0  # of uncounted rounds, before each load
    quiet_seconds: float = 1  # before its memory is read
    # On each reply that took the path to be measured.
    proof_header: tuple[bytes, bytes] | None = None
    python: Path | None = None  # set for an installation with its default settings
    is_variant: bool = False  # streamkeel in another set-up, for the basic loads
    has_tls: bool = False  # so its handshakes must not pass for the events' cost


def installation(python: Path) -> Gateway:
    """The streamkeel that `python` imports."""
    start = functools.partial(streamkeel, python)
    return Gateway(start, python=python)


US = "streamkeel"
BASELINE = "baseline"  # another installation, which `--baseline` adds to `GATEWAYS`
ROUTER, LITELLM, RUST = "claude-code-router", "litellm", "litellm-rust"
TLS, HTTP2, RELAY = "streamkeel-tls", "streamkeel-http2", "streamkeel-relay"
POOLED, NO_LEDGER = "streamkeel-pool", "streamkeel-no-ledger"
SKELETON = "skeleton"
_with_tls = functools.partial(
    Gateway, is_variant=True, has_tls=True, warm_up_seconds=0.5
)
GATEWAYS = {
    US: installation(HERE),
    TLS: _with_tls(functools.partial(over_tls, http2=False)),
    HTTP2: _with_tls(functools.partial(over_tls, http2=True)),
    RELAY: _with_tls(relay_pair),
    POOLED: Gateway(with_key_pool, is_variant=True),
    NO_LEDGER: Gateway(without_ledger, is_variant=True),
    SKELETON: Gateway(skeleton, ("anthropic",)),
    # V8 needs thousands of requests to reach full speed, and gives memory back after
    # 15 to 40 quiet seconds. Read sooner, its held streams seem to cost far too little.
    ROUTER: Gateway(
        lambda upstream: claude_code_router(upstream.url),
        tuple(ROUTER_MODELS),
        ROUTER_MODELS.get,
        warm_up_seconds=6,
        quiet_seconds=45,
    ),
    # It would need several cores to keep up with 100 paced streams.
    LITELLM: Gateway(lambda upstream: litellm(upstream.url), paced_streams=10),
    # The front silently hands to Python whatever it will not serve itself.
    RUST: Gateway(
        lambda upstream: litellm(upstream.url, rust=True),
        ("anthropic",),
        proof_header=(b"x-litellm-gateway", b"rust"),
    ),
    "nginx": Gateway(lambda upstream: nginx.proxy(upstream.port), ("anthropic",)),
}
