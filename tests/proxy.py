"""An HTTP proxy in front of Ray's dashboard or Prefect, for a test to watch and to disturb."""

import http.server
import os
import ssl
import threading

import httpx


def is_log(request):
    """Whether a request asks Ray for a job's log, in either of the two ways."""
    return request.url.path.endswith(("/logs", "/logs/file"))


class Proxy(http.server.ThreadingHTTPServer):
    """`meddle` gets each request and a way to pass it on. If it returns None, the line drops."""

    def __init__(self, certificate=None, upstream=None, prefix=""):
        """With a `prefix`, it serves the upstream under that path."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream or os.environ["RAY_API_SERVER_ADDRESS"]
        self.prefix = prefix
        self.seen = []
        self.meddle = lambda request, forward: forward()
        scheme = "https" if certificate else "http"
        self.address = f"{scheme}://127.0.0.1:{self.server_port}{prefix}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def count(self, method, part):
        return sum(each.method == method and part in each.url.path for each in self.seen)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def handle_any(self):
        request = httpx.Request(
            self.command,
            self.server.upstream + self.path.removeprefix(self.server.prefix),
            headers={k: v for k, v in self.headers.items() if k.lower() not in ("host", "upgrade")},
            content=self.rfile.read(int(self.headers.get("content-length", 0))),
        )
        self.server.seen.append(request)
        with httpx.Client(timeout=60, verify=False) as client:
            response = self.server.meddle(request, lambda: client.send(request))
        if response is not None:
            self.send_response(response.status_code)
            self.send_header("content-length", len(response.content))
            for name in response.headers.keys() & {"content-type", "location"}:
                self.send_header(name, response.headers[name])
            self.end_headers()
            self.wfile.write(response.content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass
