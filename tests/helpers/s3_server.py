"""A real S3 server on loopback, and a proxy that counts what it sends and fails the requests that it is told to."""

import http.client
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from helpers.server import wait_until

BROKEN_OFF = "broken off"
CREDENTIALS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_CONFIG_FILE": os.devnull,
    "NO_PROXY": "127.0.0.1",
}
_CODES = {400: "ExpiredToken", 403: "AccessDenied", 429: "SlowDown", 500: "InternalError", 503: "SlowDown"}


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def listening(*command: str) -> Iterator[str]:
    """Run a server, whose last argument is a free port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [*command, str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(lambda: _listens(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def moto() -> AbstractContextManager[str]:
    return listening(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Any

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        if fault in _CODES:
            data = f"<Error><Code>{_CODES[fault]}</Code><Message>Told to fail</Message></Error>".encode()
            status, headers = fault, [("Content-Length", str(len(data)))]
        else:
            with closing(http.client.HTTPConnection(self.server.behind)) as connection:
                passed_on = {name: value for name, value in self.headers.items() if name != "Expect"}
                connection.request(self.command, self.path, body, passed_on)
                answer = connection.getresponse()
                status, headers, data = answer.status, answer.getheaders(), answer.read()
        self.server.sent.append(len(data))
        self.server.asked.append(self.headers)
        self.send_response_only(status)
        headers = [pair for pair in headers if pair[0].lower() not in ("connection", "transfer-encoding")]
        for name, value in [*headers, ("Connection", "close")]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if fault == BROKEN_OFF else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *args: object) -> None:
        pass


@contextmanager
def proxy(endpoint: str) -> Iterator[Any]:
    """``sent`` has the size of each answer's body, and ``asked`` each request's headers.

    Set ``fault`` to a function of the method and path that gives a status, BROKEN_OFF or None.
    """
    server: Any = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.behind, server.fault = endpoint.removeprefix("http://"), lambda method, path: None
    server.sent, server.asked = [], []
    with serving(server):
        yield server


@contextmanager
def serving(server: Any) -> Iterator[Any]:
    server.url = f"http://127.0.0.1:{server.server_port}"
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()
