"""Real HTTP/2 servers and real proxies, as child processes on loopback."""

import shutil
import signal
import socket
from contextlib import contextmanager

import trustme

from rig.children import (
    CA_NAME,
    HOST,
    Server,
    Unavailable,
    free_port,
    scratch_home,
    serve_command,
)
from rig.processes import wait_for

# 127.0.0.1 to a proxy's resolver. The gateway does not know it for loopback, which it
# would never proxy.
NAME = "127.1"
LOGIN = "me", "hunter2"
_PATH = "/usr/sbin:/usr/bin:/usr/local/sbin:/usr/local/bin"

_NGINX = """
user root;
daemon off;
pid {home}/nginx.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path {home}/temp;
  proxy_temp_path {home}/temp;
  fastcgi_temp_path {home}/temp;
  uwsgi_temp_path {home}/temp;
  scgi_temp_path {home}/temp;
  server {{ listen 127.0.0.1:{health}; return 200; }}
  server {{
    listen 127.0.0.1:{port} ssl http2;
    ssl_certificate {home}/server.pem;
    ssl_certificate_key {home}/server.pem;
    client_max_body_size 64m;
    location / {{
      proxy_pass http://127.0.0.1:{backend};
      proxy_http_version 1.1;
      proxy_set_header X-Came-By $server_protocol;
      proxy_buffering off;
      proxy_read_timeout 300s;
    }}
  }}
}}
"""
_HAPROXY = """
global
  maxconn 100
  # At the usual 64 KB, delayed ACKs at a proxy make a 30 MB request take 20 s.
  tune.h2.initial-window-size 1048576
defaults
  mode http
  timeout connect 5s
  timeout client 300s
  timeout server 300s
frontend health
  bind 127.0.0.1:{health}
  monitor-uri /
listen front
  bind 127.0.0.1:{port} ssl crt {home}/server.pem alpn h2,http/1.1
  server scripted 127.0.0.1:{backend}
"""
_CADDY = """
{{
  admin off
  auto_https off
  servers {{
    protocols h1 h2
  }}
}}
http://:{health} {{
  bind 127.0.0.1
  respond 200
}}
https://:{port} {{
  bind 127.0.0.1
  tls {home}/server.pem {home}/server.pem
  reverse_proxy 127.0.0.1:{backend} {{
    flush_interval -1
  }}
}}
"""
_TINYPROXY = """
Listen 127.0.0.1
Port {port}
Timeout 600
BasicAuth {user} {password}
"""
# Each server's settings, the arguments before that file, and its graceful stop.
FRONTS = {
    "nginx": (_NGINX, ["-e", "stderr", "-c"], signal.SIGQUIT),
    "haproxy": (_HAPROXY, ["-f"], signal.SIGUSR1),
    "caddy": (_CADDY, ["run", "--adapter", "caddyfile", "--config"], signal.SIGTERM),
}
PROXIES = ("tinyproxy", "microsocks")


class Front:
    """A server that takes TLS on `port`, and passes requests on to a backend."""

    def __init__(self, name, server, port):
        self.port = port
        self.authority = str(server.home / CA_NAME)
        self._server = server
        _, _, self._graceful_signal = FRONTS[name]

    def stop_gracefully(self):
        self._server.process.send_signal(self._graceful_signal)


@contextmanager
def front(name, backend_port):
    template, arguments, _ = FRONTS[name]
    port, health = free_port(), free_port()
    with scratch_home() as home:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(home / CA_NAME)
        pair = authority.issue_cert(NAME).private_key_and_cert_chain_pem
        pair.write_to_path(home / "server.pem")
        file = home / "settings"
        file.write_text(
            template.format(home=home, port=port, health=health, backend=backend_port)
        )
        command = [_program(name), *arguments, file]
        with serve_command(command, home, health, "/") as server:
            yield Front(name, server, port)


@contextmanager
def proxy(name):
    """Its URL, with the login that it demands."""
    port = free_port()
    user, password = LOGIN
    with scratch_home() as home:
        if name == "tinyproxy":
            file = home / "settings"
            file.write_text(_TINYPROXY.format(port=port, user=user, password=password))
            scheme, arguments = "http", ["-d", "-c", file]
        else:
            scheme = "socks5"
            arguments = ["-i", HOST, "-p", str(port), "-u", user, "-P", password]
        server = Server([_program(name), *arguments], home)
        try:
            wait_for(lambda: _listens(port), name)
            yield f"{scheme}://{user}:{password}@{HOST}:{port}"
        finally:
            server.process.kill()
            server.process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _program(name):
    if path := shutil.which(name) or shutil.which(name, path=_PATH):
        return path
    raise Unavailable(f"{name} is not installed; .ci/run installs it")
