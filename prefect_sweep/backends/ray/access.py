"""Finds a cluster's address and credentials. What the user gave wins over the environment."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.ray.api import Denied, JobsApi, last_words
from prefect_sweep.backends.ray.values import split_password
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.settings import read_settings

_ADDRESSES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
_ASK_RAY = (
    "import sys; from ray.job_submission import JobSubmissionClient as Client; "
    "print(Client(sys.argv[1]).get_address())"
)
_PROBE_SECONDS = 5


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
    address: str | None = None,
    headers: Mapping[str, str] | None = None,
    verify: bool | str = True,
    token: str | None = None,
    environment: Mapping[str, str] = os.environ,
    login: str | None = None,
) -> JobsApi:
    """Returns a client of a cluster's Jobs API, and fills in from the environment what is None.

    `address` may be the dashboard's or, as for `ray job`, the head's own. For authorization the
    first of these wins: `token`, such a header, a login in the address, `login`, the ambient token.
    """
    address = address or ambient_address()
    if not address:
        raise UsageError("give Ray's address, like http://head:8265, or set RAY_API_SERVER_ADDRESS")
    try:
        address, own_login = split_password(address)
    except ValueError as error:
        raise UsageError(f"Ray's address {error}") from None
    login = own_login or login
    if headers is None:
        headers = parse_headers(environment.get("RAY_JOB_HEADERS", ""), "RAY_JOB_HEADERS")
    named = {name.lower(): value for name, value in headers.items()}
    if not token and not login and "authorization" not in named:
        token = ambient_token(environment)
    if token:
        named["authorization"] = f"Bearer {token}"
    if login:
        named.setdefault("authorization", login)
    if not all(name.isascii() and value.isascii() for name, value in named.items()):
        raise UsageError("Ray's headers and token must be ASCII")
    if not address.startswith(("http://", "https://")):
        address = _dashboard_of(address, tuple(named.items()))
    return JobsApi(address, named, verify, read_settings().command_timeout)


@cache
def _dashboard_of(address: str, headers: tuple[tuple[str, str], ...]) -> str:
    """Returns the dashboard's URL for an address that is not an HTTP one.

    A bare `host:port` is first tried as the dashboard itself. Otherwise Ray's client is asked.
    """
    if "://" not in address and address != "auto":
        with suppress(Unreachable):
            with suppress(Denied):
                JobsApi(f"http://{address}", dict(headers), True, _PROBE_SECONDS).version()
            return f"http://{address}"
    # In a process of its own, since Ray's client may wait for minutes, or end the process.
    environment = {name: value for name, value in os.environ.items() if name not in _ADDRESSES}
    scheme, _, token = dict(headers).get("authorization", "").partition(" ")
    if scheme == "Bearer":
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    if address != "auto":
        check_listening(address)
    try:
        asked = subprocess.run(
            [sys.executable, "-c", _ASK_RAY, address],
            env=environment,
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
    return asked.stdout.split()[-1]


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
