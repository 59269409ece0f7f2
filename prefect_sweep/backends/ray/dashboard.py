"""HTTP to a cluster's dashboard, and through whatever gateway stands in front of it.

Ray's own client lets the environment override its caller, and never times out.
"""

import os
import ssl
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import httpx

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.ray.replies import Denied, Expired, error_of
from prefect_sweep.core.errors import SweepError, UsageError

_DENIALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_MOST_REDIRECTS = 5


@dataclass(frozen=True)
class Endpoint:
    """Where a dashboard is, and the headers that open it."""

    address: str  # an HTTP one without a password, so that it can be shown
    headers: Mapping[str, str] = field(repr=False)


class Dashboard:
    """Sends requests to one dashboard. Several threads may use it."""

    def __init__(self, locate: Callable[[], Endpoint], verify: bool | str, timeout: float) -> None:
        """`locate` is called now, and again after each denial, since tokens are rotated."""
        self._locate = locate
        self._endpoint = locate()
        self.address = self._endpoint.address
        self.timeout = timeout
        self._verify = verify
        self._clients: dict[str, httpx.Client] = {}  # by scheme; certificates are slow to load
        self._accepted: set[str] = set()  # the methods that our credentials have been good for
        self._client(httpx.URL(self.address).scheme)

    def _client(self, scheme: str) -> httpx.Client:
        if scheme not in self._clients:
            verify = _tls(self._verify) if scheme == "https" else False
            self._clients[scheme] = httpx.Client(verify=verify, timeout=self.timeout)
            # httpx keeps connections open for the next request, and never closes them by itself.
            closing_it = weakref.finalize(self, self._clients[scheme].close)
            closing_it.atexit = False  # jobs are still being deleted while the process exits
        return self._clients[scheme]

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Sends a request to `/api/PATH`, and gives its successful response with the body unread.

        Raises Unreachable without an answer, and for any other answer what replies.py says.
        """
        try:
            sent_to = self._endpoint
            response = self._send(sent_to, method, path, options)
            if response.status_code in _DENIALS and self._renewed() != sent_to:
                response.close()
                response = self._send(self._endpoint, method, path, options)
            with closing(response):
                self._check(method, response)
                yield response
        except httpx.HTTPError as error:
            why = str(error) or type(error).__name__
            if isinstance(error, httpx.LocalProtocolError):  # it would quote the header
                raise UsageError("a header or the token holds a line break or the like") from None
            if "CERTIFICATE_VERIFY_FAILED" in why:
                raise Denied(
                    f"the certificate of {self.address} is not trusted; give its CA in `verify`"
                ) from None
            raise Unreachable(f"Ray at {self.address} does not answer: {why}") from None

    def _renewed(self) -> Endpoint:
        """Reads the credentials again. If that fails, the denial is still the thing to report."""
        with suppress(SweepError):
            self._endpoint = self._locate()
        return self._endpoint

    def _send(
        self, endpoint: Endpoint, method: str, path: str, options: Mapping[str, Any]
    ) -> httpx.Response:
        """Sends a request, and sends it on to where it is redirected.

        httpx would turn a POST into a GET, and give any header but Authorization to any host.
        """
        url = httpx.URL(f"{endpoint.address}/api/{path}")
        for _ in range(_MOST_REDIRECTS):
            client = self._client(url.scheme)
            request = client.build_request(method, url, headers=endpoint.headers, **options)
            response = client.send(request, stream=True)
            if not response.has_redirect_location:
                return response
            response.close()
            target = url.join(response.headers["location"])
            if not _may_follow(request.url, target, has_credentials=bool(endpoint.headers)):
                place = target.copy_with(userinfo=b"", query=None, fragment=None)
                raise self._denial(
                    method,
                    f"redirects to {place}. If that is the dashboard, give it as the address; "
                    "if it is a login page, give or renew the gateway's `headers`",
                )
            url = target
        raise Unreachable(f"Ray at {self.address} redirects in a circle")

    def _check(self, method: str, response: httpx.Response) -> None:
        """Raises the error that fits a response, unless it is a success."""
        if response.is_success:
            self._accepted.add(method)
            return
        if response.status_code in _DENIALS:
            has_token = "authorization" in self._endpoint.headers
            raise self._denial(
                method,
                f"{'refuses the token' if has_token else 'needs a token'}; "
                "give the cluster's in RAY_AUTH_TOKEN, "
                "in the file that RAY_AUTH_TOKEN_PATH names, or in the backend's `token`",
            )
        text = response.read().decode(errors="replace")
        raise error_of(self.address, response.status_code, text)

    def _denial(self, method: str, words: str) -> Denied:
        kind = Expired if method in self._accepted else Denied
        return kind(f"Ray at {self.address} {words}")

    def messages(self, path: str) -> Iterator[str]:
        """Yields what the WebSocket at `/api/PATH` sends, until it closes for whatever reason."""
        from websockets.exceptions import WebSocketException
        from websockets.sync.client import connect

        endpoint = self._endpoint
        url = f"ws{endpoint.address.removeprefix('http')}/api/{path}"
        tls = _tls(self._verify) if url.startswith("wss") else None
        options: dict[str, Any] = {"additional_headers": endpoint.headers, "ssl": tls}
        with (
            suppress(WebSocketException, OSError),
            connect(url, open_timeout=self.timeout, max_size=None, **options) as socket,
        ):
            while True:
                yield str(socket.recv(self.timeout))


def _may_follow(source: httpx.URL, target: httpx.URL, has_credentials: bool) -> bool:
    """Whether a redirect leads to the same call, and to a place that may see what we send."""
    call = source.path[source.path.rindex("/api/") :]
    if not target.path.endswith(call) or target.scheme not in ("https", source.scheme):
        return False
    return target.host == source.host or not has_credentials


def _tls(verify: bool | str) -> ssl.SSLContext:
    if not isinstance(verify, str):
        return httpx.create_ssl_context(verify)
    try:
        if os.path.isdir(verify):
            return ssl.create_default_context(capath=verify)
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise UsageError(f"cannot read the certificates in {verify}: {error.strerror}") from None
