"""An upstream whose one reply stops halfway, for as long as a check likes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

REPLY = Path("/checkout/thinking_text.sse")


class Held(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.began = threading.Event()
        self.may_end = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    server: Held

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        reply = REPLY.read_bytes()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply[: len(reply) // 2])
        self.server.began.set()
        self.server.may_end.wait()
        self.wfile.write(reply[len(reply) // 2 :])


@contextmanager
def held_upstream() -> Iterator[Held]:
    with Held() as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield server
