"""A client of Ray's Jobs API.

Ray's own client lets the environment override its caller, and never times out.
"""

import json
import os
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import httpx

from prefect_sweep.backends.base import Rejected, Unreachable, Unsent
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.wording import printable

_HEAD_BYTES = 2**20
# The head passes on what its agent refuses as an error of its own.
_REFUSAL = re.compile("EntityTooLarge|exceeds the maximum size|failed with status code 400")


class Denied(Unsent):
    """The cluster does not accept our credentials."""


class NoSuchJob(SweepError):
    """The cluster knows no job, or no package, of that name."""


class Exists(SweepError):
    """A job has this submission id already."""


class Failed(Unreachable):
    """The head answers, but could not do this one thing."""


@dataclass(frozen=True)
class RayJob:
    """What the Jobs API says about one job. Its `id` is the submission id, if it has one."""

    id: str
    status: str
    entrypoint: str = ""
    message: str = ""
    error_type: str | None = None
    exit_code: int | None = None
    started_at: float | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    runtime_env: Mapping[str, object] = field(default_factory=dict, repr=False)


def _job(details: Mapping[str, Any]) -> RayJob:
    started = details.get("start_time")
    return RayJob(
        id=details.get("submission_id") or details["job_id"],
        status=details["status"],
        entrypoint=details.get("entrypoint") or "",
        message=details.get("message") or "",
        error_type=details.get("error_type"),
        exit_code=details.get("driver_exit_code"),
        started_at=started / 1000 if started else None,
        metadata=details.get("metadata") or {},
        runtime_env=details.get("runtime_env") or {},
    )


def last_words(text: str) -> str:
    """Returns the last line of a text that has a word in it. Ray answers with whole tracebacks."""
    lines = [line.strip() for line in printable(text).splitlines()]
    return next((line for line in reversed(lines) if re.search(r"\w", line)), "")[:500]


class JobsApi:
    """One cluster's Jobs API. A call raises Unreachable without an answer; see also `_check`."""

    def __init__(
        self, address: str, headers: Mapping[str, str], verify: bool | str, timeout: float
    ) -> None:
        """`address` is an HTTP one without a password, so that it can be shown."""
        self.address, self.headers, self.verify = address, dict(headers), verify
        self._timeout = timeout
        self._tls = _tls(verify) if address.startswith("https") else None
        self._client = httpx.Client(
            base_url=address, headers=headers, verify=self._tls or False, timeout=timeout
        )

    @contextmanager
    def _stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Sends a request and gives its successful response, whose body has not been read yet."""
        try:
            with self._client.stream(method, f"/api/{path}", **options) as response:
                self._check(response)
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

    def _check(self, response: httpx.Response) -> None:
        """Raises the error that fits a response, unless it is a success."""
        status = response.status_code
        if response.is_success:
            return
        if status in (401, 403):
            what = (
                "refuses the token" if "authorization" in self._client.headers else "needs a token"
            )
            raise Denied(
                f"Ray at {self.address} {what}; give the cluster's in RAY_AUTH_TOKEN, "
                "in the file that RAY_AUTH_TOKEN_PATH names, or in the backend's `token`"
            )
        text = response.read().decode(errors="replace")
        if status == 404 and "does not exist" in text:
            raise NoSuchJob(f"{last_words(text)} on {self.address}")
        if "already exists" in text:
            raise Exists(f"Ray at {self.address} has a job with that submission id already")
        if status in (400, 413) or _REFUSAL.search(text):
            raise Rejected(last_words(text))
        kind = Failed if status == 500 else Unreachable
        raise kind(f"Ray at {self.address} answered {status}: {last_words(text)}")

    def _call(self, method: str, path: str, **options: Any) -> Any:
        """Sends a request and returns its parsed JSON."""
        with self._stream(method, path, **options) as response:
            body = response.read()
        try:
            return json.loads(body or b"null")
        except ValueError:
            raise Unreachable(f"{self.address} answers, but not as Ray's dashboard does") from None

    def version(self) -> str:
        """Returns the version of Ray on the cluster."""
        return str(self._call("GET", "version")["ray_version"])

    def jobs(self) -> list[RayJob]:
        """Returns the jobs that were submitted through this API, oldest first."""
        found = [
            _job(details) for details in self._call("GET", "jobs/") if details.get("submission_id")
        ]
        return sorted(found, key=lambda job: job.started_at or 0)

    def job(self, job_id: str) -> RayJob:
        """Returns one job, or raises NoSuchJob."""
        return _job(self._call("GET", _path(job_id)))

    def submit(self, request: Mapping[str, object]) -> str:
        """Submits a job and returns its submission id. Raises Exists if that id is taken."""
        body = {key: value for key, value in request.items() if value is not None}
        return str(self._call("POST", "jobs/", json=body)["submission_id"])

    def stop(self, job_id: str) -> None:
        """Asks Ray to stop a job, and does not wait for that."""
        self._call("POST", f"{_path(job_id)}/stop")

    def delete(self, job_id: str) -> None:
        """Makes Ray forget a job that has ended."""
        self._call("DELETE", _path(job_id))

    def log(self, job_id: str) -> str:
        """Returns all that a job has written so far."""
        return str(self._call("GET", f"{_path(job_id)}/logs")["logs"])

    def log_start(self, job_id: str) -> str:
        """Returns about the first megabyte of a log, without waiting for more to be written."""
        body = b""
        with self._stream("GET", f"{_path(job_id)}/logs") as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _HEAD_BYTES:
                    break
        # JSON that was cut must be closed again. The cut may be in the middle of an escape.
        closed = [body[: len(body) - cut] + b'"}' for cut in range(7)]
        for candidate in (body, *closed):
            with suppress(ValueError):
                return str(json.loads(candidate)["logs"])
        raise Unreachable(f"{self.address} answers, but not as Ray's dashboard does")

    def tail(self, job_id: str) -> Iterator[str]:
        """Yields a log from its start, as it grows. That this ends says nothing about the job."""
        from websockets.exceptions import WebSocketException
        from websockets.sync.client import connect

        url = f"ws{self.address.removeprefix('http')}/api/{_path(job_id)}/logs/tail"
        options: dict[str, Any] = {"additional_headers": self.headers, "ssl": self._tls}
        with (
            suppress(WebSocketException, OSError),
            connect(url, open_timeout=self._timeout, max_size=None, **options) as socket,
        ):
            while True:
                yield str(socket.recv(self._timeout))

    def has_package(self, name: str) -> bool:
        """Returns whether Ray has a package. Asking also makes it keep that ten minutes more."""
        try:
            self._call("GET", f"packages/gcs/{name}")
        except NoSuchJob:
            return False
        return True

    def upload(self, name: str, package: bytes) -> None:
        """Stores a zip file on the cluster, where a job can name it as `gcs://NAME`."""
        self._call("PUT", f"packages/gcs/{name}", content=package)


def _path(job_id: str) -> str:
    """Returns the path of a job in the API. An id of dots alone would name another path."""
    if job_id.strip(".") == "":
        raise NoSuchJob(f"`{job_id}` is not a job's id")
    return f"jobs/{quote(job_id, safe='')}"


def _tls(verify: bool | str) -> ssl.SSLContext:
    if not isinstance(verify, str):
        return httpx.create_ssl_context(verify)
    try:
        if os.path.isdir(verify):
            return ssl.create_default_context(capath=verify)
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise UsageError(f"cannot read the certificates in {verify}: {error.strerror}") from None
