"""A proxy in front of the tests' S3 server, which fails the requests that it is told to."""

import http.client
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BROKEN_OFF = "broken off"
_CODES = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        if fault in _CODES:
            data = f"<Error><Code>{_CODES[fault]}</Code><Message>Told to fail</Message></Error>".encode()
            status, headers = fault, [("Content-Length", len(data))]
        else:
            with closing(http.client.HTTPConnection(self.server.behind)) as connection:
                passed_on = {name: value for name, value in self.headers.items() if name != "Expect"}
                connection.request(self.command, self.path, body, passed_on)
                answer = connection.getresponse()
                status, headers, data = answer.status, answer.getheaders(), answer.read()
        self.send_response_only(status)
        for name, value in [*headers, ("Connection", "close")]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if fault == BROKEN_OFF else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *args):
        pass


@contextmanager
def troubled_s3(endpoint):
    """Set its ``fault`` to a function of the method and path that gives a status, BROKEN_OFF or None."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.behind, server.fault = endpoint.removeprefix("http://"), lambda method, path: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()
