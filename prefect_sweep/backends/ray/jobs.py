"""Runs each job as a Ray job of its own, with the token as its submission id.

So each batch has one member. package.py says how its files travel.
"""

import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import (
    Backend,
    Fact,
    Observation,
    Paused,
    Receipt,
    Rejected,
    Unreachable,
)
from prefect_sweep.backends.batch import Batch, Member, Members
from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.ray import options, package
from prefect_sweep.backends.ray.api import Exists, Failed, JobsApi, NoSuchJob, RayJob, last_words
from prefect_sweep.backends.ray.values import FINAL
from prefect_sweep.backends.transport.commands import AskedOnce
from prefect_sweep.backends.workspace import Awaited, FenceRequest, Workspace
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import CANCELLED_THERE, Presence, SchedulerStatus

UPLOAD_LIMIT = 100 * 2**20
# Each pending job is an actor that the head keeps trying to schedule.
_MOST_PENDING = 100
# Ray keeps an upload that no job uses for ten minutes.
_UPLOAD_SECONDS = 300
_STOP_SECONDS = 15
# The entrypoint of a job whose only purpose is to take a submission id.
_FENCE = "true # closes a sweep's token"
_NEVER_STARTED = "JOB_SUPERVISOR_ACTOR_START_TIMEOUT"
# A failure of the entrypoint is absent on purpose: its exit record knows more.
_ERRORS: Mapping[str, Cause] = {
    "RUNTIME_ENV_SETUP_FAILURE": Cause.BUILD,
    "JOB_SUPERVISOR_ACTOR_UNSCHEDULABLE": Cause.REJECTED,
    "JOB_SUPERVISOR_ACTOR_START_FAILURE": Cause.NODE_FAILURE,
    "JOB_SUPERVISOR_ACTOR_UNKNOWN_FAILURE": Cause.NODE_FAILURE,
    "JOB_SUPERVISOR_ACTOR_DIED": Cause.NODE_FAILURE,
    "JOB_ENTRYPOINT_COMMAND_START_ERROR": Cause.NODE_FAILURE,
}
_MEMORY_KILL = re.compile(r"running low on memory|OutOfMemoryError|memory usage threshold")


def status(job: RayJob) -> SchedulerStatus:
    """Translates what Ray says about a job into its status."""
    if job.error_type == _NEVER_STARTED:
        words = "Ray found no room for it in time, so it goes again"
        return SchedulerStatus(Presence.UNSTARTED, words=words, native_id=job.id)
    if job.status in FINAL:
        return SchedulerStatus(
            Presence.ENDED, words=job.status, outcome=_outcome(job), native_id=job.id
        )
    if job.status == "RUNNING":
        return SchedulerStatus(Presence.ACTIVE, State.RUNNING, native_id=job.id)
    known = "Ray has no room for it yet, or is setting up its runtime environment"
    words = known if job.status == "PENDING" else f"Ray reports the unknown status {job.status}"
    return SchedulerStatus(Presence.ACTIVE, words=words, native_id=job.id)


def _outcome(job: RayJob) -> Outcome | None:
    """Returns Ray's own reason for the end of a job, or None to leave that to its exit record."""
    if job.status == "STOPPED":
        return CANCELLED_THERE
    if not (cause := _ERRORS.get(job.error_type or "")):
        return None
    if _MEMORY_KILL.search(job.message):
        return failure(Cause.OUT_OF_MEMORY, "Ray killed it, since its node ran out of memory")
    return failure(cause, f"Ray: {last_words(job.message)}")


class RayJobs(Backend):
    """The `Backend` for `mode: jobs`."""

    def __init__(self, api: JobsApi) -> None:
        self.api = api
        self._version = AskedOnce(api.version)
        self._stopped: dict[str, float] = {}  # by token: when we first asked Ray to stop it
        self._prepared = lru_cache(maxsize=16)(self._prepare)

    def own_workspace(self) -> Workspace:
        return JobLogs(self.api)

    def site(self) -> Site:
        self._version.answer()
        head = self.api.address.partition("://")[2]
        return Site(head, 1, most_pending=_MOST_PENDING, lends_nodes=False)

    def begin_run(self) -> None:
        """Fails a new run if Ray does not answer: a mistyped address is likelier than an outage."""
        self.site()

    def facts(self) -> list[Fact]:
        return [Fact("limits", f"Ray {self._version.answer()}; inputs of up to 100 MB packed")]

    def render(self, batch: Batch, members: Sequence[Member]) -> dict[str, str]:
        return package.render(batch, members)

    def submit(self, batch: Batch, environment: Environment) -> Receipt:
        [ticket] = package.tickets(batch)
        needs = options.needs(batch.request)
        try:
            self._upload(batch, ticket)
        except Unreachable as error:
            raise Paused(str(error)) from None
        stated = json.dumps(options.stated(batch.request, "runtime_env"))
        runtime = self._prepared(stated, time.monotonic() // _UPLOAD_SECONDS)
        ours = package.variables(batch, 0, ticket, environment.given)
        variables = runtime.get("env_vars", {}) | ours
        labels = {"sweep": Path(batch.root).parent.name, "job": str(ticket.job)}
        request = {
            "submission_id": batch.token,
            "entrypoint": ticket.entrypoint,
            "runtime_env": runtime
            | {"working_dir": f"gcs://{ticket.package}", "env_vars": variables},
            "metadata": labels | options.stated(batch.request, "metadata"),
            **{f"entrypoint_{name}": value for name, value in needs.items()},
        }
        with suppress(Exists):  # from an earlier submit that got no answer
            self.api.submit(request)
        return Receipt([batch.token])

    def _prepare(self, stated: str, _period: float) -> dict[str, Any]:
        """Returns the runtime environment in the JSON `stated`, with its local files uploaded.

        `_period` serves only to make the cached result expire before Ray drops those uploads.
        """
        return options.prepared(self.api, json.loads(stated))

    def _upload(self, batch: Batch, ticket: package.Ticket) -> None:
        """Builds and uploads a member's package, unless Ray has it already."""
        if not self.api.has_package(ticket.package):
            packed = package.build(batch, ticket, UPLOAD_LIMIT)
            try:
                self.api.upload(ticket.package, packed)
            except Rejected:  # a proxy in front of Ray may allow less
                raise package.too_large(batch, ticket, len(packed)) from None

    def observe(self, members: Members) -> Observation:
        tokens = {batch.token for batch in members}
        jobs = (job for job in self.api.jobs() if job.id in tokens and job.entrypoint != _FENCE)
        return Observation({(job.id, 0): status(self._or_stopped(job)) for job in jobs})

    def _or_stopped(self, job: RayJob) -> RayJob:
        """Returns the job, as STOPPED if it is still pending long after we asked Ray to stop it.

        Ray keeps a stop for a pending job until there is room for it, which may be never.
        """
        waited = time.monotonic() - self._stopped.get(job.id, math.inf)
        given_up = job.status == "PENDING" and waited > _STOP_SECONDS
        return replace(job, status="STOPPED") if given_up else job

    def cancel(self, members: Members) -> None:
        for batch in members:
            with suppress(NoSuchJob):
                self.api.stop(batch.token)
                self._stopped.setdefault(batch.token, time.monotonic())

    def peek(self, batch: Batch, native_id: str, log: str) -> bytes | None:
        try:
            if log == workspace.exit_record(batch, 0, 0).name:
                return b"ended" if self.api.job(native_id).status in FINAL else None
            return package.log_in(self.api.log(native_id), batch.token, log)
        except (NoSuchJob, Failed):
            return None


class JobLogs(Workspace):
    """Fills a run's directory from the logs of the Ray jobs that have ended."""

    fetches = True

    def __init__(self, api: JobsApi) -> None:
        super().__init__()
        self._api = api

    def sync(self, awaited: Mapping[Batch, Sequence[Awaited]], largest: int) -> None:
        ended = [
            (batch, member.job)
            for batch in awaited
            for member in awaited[batch]
            if member.over and not workspace.exit_record(batch, 0, 0).exists()
        ]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda pair: self._fetch(*pair), ended))

    def _fetch(self, batch: Batch, job: int) -> None:
        """Downloads the log of a Ray job that has ended, and writes out the files in it."""
        with suppress(NoSuchJob, FileExistsError):
            try:
                log = self._api.log(batch.token)
            except Unreachable as error:
                self._api.version()  # if the head answers, the trouble is this job's alone
                log = f"Ray cannot serve the log with its files; its node may have gone. {error}"
            if log and _FENCE not in log[:200]:
                package.deliver(batch, 0, job, log)

    def fence(self, claims: Sequence[FenceRequest]) -> list[bool]:
        """Fences members here, after taking at Ray the ids of submits that may yet arrive."""
        closed = [not claim.unseen or self._close(claim.batch.token) for claim in claims]
        fenced = []
        for claim, is_closed in zip(claims, closed, strict=True):
            if is_closed:
                fenced += super().fence([claim])
            else:
                fenced.append(False)
        return fenced

    def _close(self, token: str) -> bool:
        """Submits an empty job under a token. Returns whether the real job can no longer run.

        Ray takes an id only once, so a submit that is still on its way will be refused.
        """
        try:
            self._api.submit({"submission_id": token, "entrypoint": _FENCE})
        except Exists:
            job = self._api.job(token)
            return job.entrypoint == _FENCE or job.error_type == _NEVER_STARTED
        return True
