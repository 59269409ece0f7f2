"""A client of Ray's Jobs API."""

import codecs
import io
import json
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.ray.dashboard import Dashboard
from prefect_sweep.backends.ray.replies import Denied, Failed, NoSuchJob, Refused

T = TypeVar("T")

_START_CHARACTERS = 2**20
# Ray cuts a download off after this long. Its default is half a minute.
_DOWNLOAD_SECONDS = 6 * 3600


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
    ended_at: float | None = None
    node: str | None = None  # the id of the node that has its log, once it has started


def _job(details: Mapping[str, Any]) -> RayJob:
    started, ended = details.get("start_time"), details.get("end_time")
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
        ended_at=ended / 1000 if ended else None,
        node=details.get("driver_node_id"),
    )


def _submitted_jobs(listing: Any) -> list[RayJob]:
    if not isinstance(listing, list):
        raise TypeError
    return [_job(details) for details in listing if details.get("submission_id")]


class JobsApi:
    """One cluster's Jobs API. A call raises Unreachable without an answer; see also replies.py."""

    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self.address = dashboard.address

    def _ask(self, method: str, path: str, read: Callable[[Any], T], **options: Any) -> T:
        """Sends a request, and returns what `read` makes of the JSON in its answer."""
        with self._dashboard.stream(method, path, **options) as response:
            body = response.read()
        try:
            return read(json.loads(body or b"null"))
        except (ValueError, TypeError, KeyError, AttributeError):
            raise Unreachable(f"{self.address} answers, but not as Ray's dashboard does") from None

    def _tell(self, method: str, path: str, **options: Any) -> None:
        """Sends a request whose answer has nothing to say but that it succeeded."""
        self._ask(method, path, lambda _: None, **options)

    def version(self) -> str:
        """Returns the version of Ray on the cluster."""
        return self._ask("GET", "version", lambda answer: str(answer["ray_version"]))

    def jobs(self) -> list[RayJob]:
        """Returns the jobs that were submitted through this API, oldest first.

        Ray sends all that it has ever run and that nobody has deleted, at 4 s for 10,000.
        """
        found = self._ask("GET", "jobs/", _submitted_jobs)
        return sorted(found, key=lambda job: job.started_at or 0)

    def job(self, job_id: str) -> RayJob:
        """Returns one job, or raises NoSuchJob."""
        return self._ask("GET", _path(job_id), _job)

    def submit(self, request: Mapping[str, object]) -> str:
        """Submits a job and returns its submission id. Raises Exists if that id is taken."""
        body = {key: value for key, value in request.items() if value is not None}
        return self._ask("POST", "jobs/", lambda answer: str(answer["submission_id"]), json=body)

    def stop(self, job_id: str) -> None:
        """Asks Ray to stop a job, and does not wait for that."""
        self._tell("POST", f"{_path(job_id)}/stop")

    def delete(self, job_id: str) -> None:
        """Makes Ray forget a job that has ended. Its log stays on its node's disk."""
        self._tell("DELETE", _path(job_id))

    def log(self, job: RayJob) -> Generator[bytes, None, None]:
        """Yields all that a job has written so far. Raises Failed if Ray cannot get at that.

        The Jobs API reads a log whole, in each of three processes of the cluster. The state API
        streams it, so the Jobs API serves only where that fails, or a gateway does not offer it.
        """
        with ExitStack() as stack:
            try:
                download = self._download(job, stack)
            except Failed as failure:
                yield self._whole_log_after(failure, job)
                return
            yield from download.iter_bytes() if download else [self._whole_log(job)]

    def _download(self, job: RayJob, stack: ExitStack) -> httpx.Response | None:
        """Begins to download a log from the state API. Returns None if that is not offered."""
        if not job.node:
            return None
        # Given the submission id, Ray would list every job to find these two.
        file = {"node_id": job.node, "filename": f"job-driver-{job.id}.log"}
        query = httpx.QueryParams({**file, "lines": -1, "timeout": _DOWNLOAD_SECONDS})
        try:
            response = stack.enter_context(self._dashboard.stream("GET", f"v0/logs/file?{query}"))
        except (Denied, Refused):
            return None
        is_log = response.headers.get("content-type", "").startswith("text/plain")
        return response if is_log else None

    def _whole_log(self, job: RayJob) -> bytes:
        text = self._ask("GET", f"{_path(job.id)}/logs", lambda answer: str(answer["logs"]))
        return text.encode(errors="replace")

    def _whole_log_after(self, failure: Failed, job: RayJob) -> bytes:
        """Asks the Jobs API for a log that Ray has just failed to stream.

        If the log's node has gone, the Jobs API waits for it until we or a gateway give up. That
        silence is no outage.
        """
        try:
            return self._whole_log(job)
        except Unreachable:
            raise failure from None

    def log_text(self, job: RayJob) -> Generator[str, None, None]:
        """Yields a log as text. Any line ending becomes a newline, as it does in `tail`."""
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        with closing(self.log(job)) as chunks:
            yield from map(decoder.decode, chunks)
        yield decoder.decode(b"", final=True)

    def log_start(self, job: RayJob) -> str:
        """Returns the first megabyte of a log, without waiting for more to be written."""
        start = ""
        with closing(self.log_text(job)) as pieces:
            for piece in pieces:
                start += piece
                if len(start) >= _START_CHARACTERS:
                    break
        return start[:_START_CHARACTERS]

    def tail(self, job_id: str) -> Iterator[str]:
        """Yields a log from its start, as it grows. That this ends says nothing about the job."""
        return self._dashboard.messages(f"{_path(job_id)}/logs/tail")

    def has_package(self, name: str) -> bool:
        """Returns whether Ray has a package. Asking also makes it keep that ten minutes more."""
        try:
            self._tell("GET", f"packages/gcs/{name}")
        except NoSuchJob:
            return False
        return True

    def upload(self, name: str, package: bytes) -> None:
        """Stores a zip file on the cluster, where a job can name it as `gcs://NAME`."""
        self._tell("PUT", f"packages/gcs/{name}", content=package)


def _path(job_id: str) -> str:
    """Returns the path of a job in the API. An id of dots alone would name another path."""
    if job_id.strip(".") == "":
        raise NoSuchJob(f"`{job_id}` is not a job's id")
    return f"jobs/{quote(job_id, safe='')}"
