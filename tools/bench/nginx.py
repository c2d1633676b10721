"""nginx before an upstream: as the floor of a gateway's cost, and as a TLS server."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import trustme

from rig.children import CA_NAME, HOST, Server, free_port, scratch_home, serve_command

from . import install

_SETTINGS = """
daemon off; master_process off; pid nginx.pid;
events {{ worker_connections {connections}; }}
http {{
    access_log off;
    client_body_buffer_size 1m; client_max_body_size 64m;
    client_body_temp_path tmp; proxy_temp_path tmp;
    fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    proxy_buffering off; proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_read_timeout 1h; keepalive_requests 1000000;
    upstream provider {{ server {host}:{upstream_port}; keepalive 128; }}
    server {{ listen {host}:{port}; location / {{ proxy_pass http://provider; }} }}
    {more}
}}
"""
# A gateway that fell back to HTTP/1.1 must not pass for one that speaks HTTP/2.
_TLS_SERVER = """
    server {{
        listen {host}:{port} ssl {option} backlog=4096;
        ssl_protocols TLSv1.3;
        ssl_certificate server.pem; ssl_certificate_key server.pem;
        if ($server_protocol != "{version}") {{ return 505; }}
        location / {{ proxy_pass http://provider; }}
    }}
"""


class Front(NamedTuple):
    """One upstream under TLS, at an address for each version of HTTP."""

    http1_url: str
    http2_url: str
    ca_file: Path


@contextlib.contextmanager
def proxy(upstream_port: int) -> Iterator[Server]:
    with scratch_home() as home, _serve(home, upstream_port, 4096) as server:
        yield server


@contextlib.contextmanager
def front(upstream_port: int, connections: int = 4096) -> Iterator[Front]:
    ports = {"HTTP/1.1": free_port(), "HTTP/2.0": free_port()}
    servers = "".join(
        _TLS_SERVER.format(host=HOST, port=port, option=option, version=version)
        for (version, port), option in zip(ports.items(), ("", "http2"), strict=True)
    )
    with scratch_home() as home:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(home / CA_NAME)
        issued = authority.issue_cert(HOST).private_key_and_cert_chain_pem
        issued.write_to_path(home / "server.pem")
        with _serve(home, upstream_port, connections, servers):
            urls = (f"https://{HOST}:{port}" for port in ports.values())
            yield Front(*urls, home / CA_NAME)


def _serve(
    home: Path, upstream_port: int, connections: int, more: str = ""
) -> contextlib.AbstractContextManager[Server]:
    port, file = free_port(), home / "nginx.conf"
    file.write_text(
        _SETTINGS.format(
            host=HOST,
            port=port,
            upstream_port=upstream_port,
            connections=connections,
            more=more,
        )
    )
    command = [install.program("nginx"), "-p", home, "-c", file, "-e", "stderr"]
    return serve_command(command, home, port, "/healthz")
