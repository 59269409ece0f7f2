"""A gateway in front of the tests' Prefect server, which can refuse requests as Cloud does."""

import http.server
import select
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Gateway(http.server.ThreadingHTTPServer):
    """`refuse` gets each request's path and body, and returns a status to refuse it with."""

    def __init__(self, api_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind = "127.0.0.1", urlsplit(api_url).port
        self.url = f"http://127.0.0.1:{self.server_port}/api"
        self.refuse = lambda path, body: None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if status := self.server.refuse(self.path, body):
            self.send_response(status)
            self.send_header("retry-after", "0.1")
            self.send_header("content-length", "0")
            self.end_headers()
            return
        if "upgrade" not in self.headers:  # events go by a WebSocket, which stays open
            del self.headers["connection"]
            self.headers["connection"] = "close"
        lines = [self.requestline, *(f"{k}: {v}" for k, v in self.headers.items()), "", ""]
        with suppress(OSError), socket.create_connection(self.server.behind) as server:
            server.sendall("\r\n".join(lines).encode() + body)
            _relay({server: self.connection, self.connection: server})

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass


def _relay(other_end):
    while True:
        for end in select.select(other_end, [], [])[0]:
            if not (data := end.recv(65536)):
                return
            other_end[end].sendall(data)
