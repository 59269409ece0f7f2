"""Finds a cluster's address and credentials. What the user gave wins over the environment."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.ray.api import JobsApi
from prefect_sweep.backends.ray.dashboard import Dashboard, Endpoint
from prefect_sweep.backends.ray.replies import Denied, last_words
from prefect_sweep.backends.ray.values import split_password
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.settings import read_settings

_ADDRESSES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
_ASK_RAY = (
    "import sys; from ray.job_submission import JobSubmissionClient as Client; "
    "print(Client(sys.argv[1]).get_address())"
)
# For an address like `vendor://name`, Ray imports the module `vendor` and asks that.
_ASK_VENDOR = (
    "import json, sys; from ray.dashboard.modules.dashboard_sdk import parse_cluster_info; "
    "found = parse_cluster_info(sys.argv[1]); "
    "print(); print(json.dumps([found.address, found.headers or {}, found.cookies or {}]))"
)
_PROBE_SECONDS = 5


@dataclass(frozen=True)
class Credentials:
    """The values of the secrets that the user has given for one cluster."""

    token: str | None = field(default=None, repr=False)
    headers: tuple[tuple[str, str], ...] | None = field(default=None, repr=False)
    login: str | None = field(default=None, repr=False)  # from the address


def ambient_address() -> str | None:
    """Returns the address that Ray's own environment variables give, if any."""
    for name in _ADDRESSES:
        if address := os.environ.get(name):
            return address
    return None


def parse_headers(text: str, source: str) -> dict[str, str]:
    """Parses HTTP headers from a JSON object. `source` names the text in an error."""
    return {name: str(value) for name, value in parse_object(text, source).items()}


def parse_object(text: str | None, source: str) -> dict[str, Any]:
    """Parses a JSON object, which is empty without a text. `source` names the text in an error."""
    with suppress(ValueError):
        if isinstance(found := json.loads(text or "{}"), dict):
            return found
    # The text is not repeated, since it may hold a secret.
    raise UsageError(f'{source} must be a JSON object, like {{"name": "value"}}')


def ambient_token(environment: Mapping[str, str]) -> str | None:
    """Returns the token that Ray's own variables or its token file give, if any."""
    if environment.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return None
    if token := environment.get("RAY_AUTH_TOKEN"):
        return token.strip()
    named = environment.get("RAY_AUTH_TOKEN_PATH")
    try:
        return Path(named or "~/.ray/auth_token").expanduser().read_text().strip()
    except OSError as error:
        if named:
            raise SweepError(f"RAY_AUTH_TOKEN_PATH: {named}: {error.strerror}") from None
        return None


def open_api(
    address: str | None = None, headers: Mapping[str, str] | None = None, verify: bool | str = True
) -> JobsApi:
    """Returns a client of a cluster's Jobs API, and fills in from the environment what is None."""
    given = Credentials(headers=None if headers is None else tuple(headers.items()))
    return api_at(lambda: locate(address, given, os.environ), verify)


def api_at(endpoint: Callable[[], Endpoint], verify: bool | str) -> JobsApi:
    """Returns a client that asks `endpoint` where to go, and asks again whenever it is denied."""
    return JobsApi(Dashboard(endpoint, verify, read_settings().command_timeout))


def locate(address: str | None, given: Credentials, environment: Mapping[str, str]) -> Endpoint:
    """Returns the dashboard's URL, and the headers to send there.

    `address` may be the dashboard's or, as for `ray job`, the head's own or a vendor's. For
    authorization the first of these wins: the given token, such a header, a login in the address,
    the given login, the vendor's header, the ambient token.
    """
    address = address or ambient_address()
    if not address:
        raise UsageError("give Ray's address, like http://head:8265, or set RAY_API_SERVER_ADDRESS")
    address, login = _without_login(address)
    headers = _given_headers(given, environment)
    if login := login or given.login:
        headers.setdefault("authorization", login)
    if "://" in address and not address.startswith(("http://", "https://", "ray://")):
        vendors = _ask_vendor(address)
        address, headers = vendors.address, {**vendors.headers, **headers}
    if "authorization" not in headers and (token := ambient_token(environment)):
        headers["authorization"] = f"Bearer {token}"
    if not all(name.isascii() and value.isascii() for name, value in headers.items()):
        raise UsageError("Ray's headers and token must be ASCII")
    if not address.startswith(("http://", "https://")):
        address = _dashboard_of(address, tuple(headers.items()))
    return Endpoint(address, headers)


def _without_login(address: str) -> tuple[str, str | None]:
    try:
        return split_password(address)
    except ValueError as error:
        raise UsageError(f"Ray's address {error}") from None


def _given_headers(given: Credentials, environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the user's headers with their token, by names in lower case."""
    if given.headers is None:
        stated = parse_headers(environment.get("RAY_JOB_HEADERS", ""), "RAY_JOB_HEADERS")
    else:
        stated = dict(given.headers)
    headers = {name.lower(): value for name, value in stated.items()}
    if given.token:
        headers["authorization"] = f"Bearer {given.token}"
    return headers


def _ask_vendor(address: str) -> Endpoint:
    """Returns what a vendor's module says of one of its addresses. Its headers may expire."""
    url, theirs, cookies = json.loads(_ask_ray(_ASK_VENDOR, address, {}))
    url, login = _without_login(url)
    headers = {name.lower(): str(value) for name, value in theirs.items()}
    if login:
        headers.setdefault("authorization", login)
    if cookies:
        headers["cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
    return Endpoint(url, headers)


@cache
def _dashboard_of(address: str, headers: tuple[tuple[str, str], ...]) -> str:
    """Returns the dashboard's URL for the address of a head.

    A bare `host:port` is first tried as the dashboard itself. Otherwise Ray's client is asked.
    """
    if "://" not in address and address != "auto":
        guess = Endpoint(f"http://{address}", dict(headers))
        with suppress(Unreachable):
            with suppress(Denied):
                JobsApi(Dashboard(lambda: guess, True, _PROBE_SECONDS)).version()
            return guess.address
    if address != "auto":
        check_listening(address)
    scheme, _, token = dict(headers).get("authorization", "").partition(" ")
    variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token} if scheme == "Bearer" else {}
    return _ask_ray(_ASK_RAY, address, variables)


def _ask_ray(program: str, address: str, variables: Mapping[str, str]) -> str:
    """Runs a Python program that asks Ray's client about an address. Returns its last line.

    It gets a process of its own, since Ray's client may wait for minutes, or end the process.
    """
    environment = {name: value for name, value in os.environ.items() if name not in _ADDRESSES}
    try:
        asked = subprocess.run(
            [sys.executable, "-c", program, address],
            env={**environment, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=read_settings().command_timeout,
        )
    except subprocess.TimeoutExpired:
        raise Unreachable(f"Ray at {address} does not answer") from None
    if asked.returncode and "uthenticat" in asked.stderr:
        raise Denied(f"Ray at {address} refuses the token; give the cluster's in RAY_AUTH_TOKEN")
    if asked.returncode:
        raise Unreachable(f"Ray at {address} names no dashboard: {last_words(asked.stderr)}")
    return asked.stdout.splitlines()[-1]


def check_listening(address: str) -> None:
    """Raises Unreachable if the address has a port at which nothing listens.

    Ray itself would go on trying a dead address for minutes.
    """
    parts = urlsplit(address if "://" in address else f"//{address}")
    try:
        if parts.port:
            socket.create_connection((parts.hostname, parts.port), _PROBE_SECONDS).close()
    except OSError as error:
        raise Unreachable(f"Ray at {address} does not answer: {error.strerror or error}") from None
