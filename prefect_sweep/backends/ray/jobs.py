"""Runs each job as a Ray job of its own, with the token as its submission id.

So each batch has one member. package.py and job_log.py say how its files travel.
"""

import json
import math
import re
import time
from collections.abc import Collection, Mapping, Sequence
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
    Unsent,
)
from prefect_sweep.backends.batch import Batch, Member, Members
from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.ray import job_log, options, package, versions
from prefect_sweep.backends.ray.api import JobsApi, RayJob
from prefect_sweep.backends.ray.deletion import JobDeleter
from prefect_sweep.backends.ray.replies import Exists, Failed, NoSuchJob, last_words
from prefect_sweep.backends.ray.values import FINAL
from prefect_sweep.backends.transport.commands import AskedOnce
from prefect_sweep.backends.workspace import Awaited, FenceRequest, Workspace
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import CANCELLED_THERE, Presence, SchedulerStatus
from prefect_sweep.node import layout

UPLOAD_LIMIT = 100 * 2**20
# Each pending job is an actor that the head keeps trying to schedule.
_MOST_PENDING = 100
# Up to so many live jobs are asked for one by one, which spares the head a listing of all.
_MOST_BY_ID = 8
# Ray keeps an upload that no job uses for ten minutes.
_UPLOAD_SECONDS = 300
_STOP_SECONDS = 15
# The entrypoint of a job whose only purpose is to take a submission id.
_FENCE = "true # closes a sweep's token"
_NEVER_STARTED = "JOB_SUPERVISOR_ACTOR_START_TIMEOUT"
_ENTRYPOINT_FAILED = "JOB_ENTRYPOINT_COMMAND_ERROR"
# Any other failure is taken for the node's, and so is tried again.
_ERRORS: Mapping[str | None, Cause] = {
    "RUNTIME_ENV_SETUP_FAILURE": Cause.BUILD,
    "JOB_SUPERVISOR_ACTOR_UNSCHEDULABLE": Cause.REJECTED,
}
_MEMORY_KILL = re.compile(r"running low on memory|OutOfMemoryError|memory usage threshold")


def status(job: RayJob) -> SchedulerStatus:
    """Translates what Ray says about a job into its status."""
    if job.error_type == _NEVER_STARTED:
        words = "Ray found no room for it in time, so it goes again"
        return SchedulerStatus(Presence.UNSTARTED, words=words, native_id=job.id)
    if job.status in FINAL:
        words = f"{job.status} with exit code {job.exit_code}" if job.exit_code else job.status
        return SchedulerStatus(Presence.ENDED, words=words, outcome=_outcome(job), native_id=job.id)
    if job.status == "RUNNING":
        return SchedulerStatus(Presence.ACTIVE, State.RUNNING, native_id=job.id)
    known = "Ray has no room for it yet, or is setting up its runtime environment"
    words = known if job.status == "PENDING" else f"Ray reports the unknown status {job.status}"
    return SchedulerStatus(Presence.ACTIVE, words=words, native_id=job.id)


def _outcome(job: RayJob) -> Outcome | None:
    """Returns Ray's own reason for the end of a job, or None to leave that to its exit record."""
    if job.status == "STOPPED":
        return CANCELLED_THERE
    if job.status == "SUCCEEDED" or job.error_type == _ENTRYPOINT_FAILED or job.exit_code:
        return None
    if _MEMORY_KILL.search(job.message):
        return failure(Cause.OUT_OF_MEMORY, "Ray killed it, since its node ran out of memory")
    cause = _ERRORS.get(job.error_type, Cause.NODE_FAILURE)
    return failure(cause, f"Ray: {last_words(job.message) or job.error_type or job.status}")


class RayJobs(Backend):
    """The `Backend` for `mode: jobs`."""

    def __init__(self, api: JobsApi) -> None:
        self.api = api
        self._version = AskedOnce(api.version)
        self._stopped: dict[str, float] = {}  # by token: when we first asked Ray to stop it
        self._ended: dict[str, RayJob] = {}  # by token: seen to have ended, and not yet deleted
        self._deleter = JobDeleter(api)
        self._prepared = lru_cache(maxsize=16)(self._prepare)

    def own_workspace(self) -> Workspace:
        return JobLogs(self.api)

    def site(self) -> Site:
        self._version.answer()
        head = self.api.address.partition("://")[2]
        return Site(head, 1, most_pending=_MOST_PENDING, lends_nodes=False)

    def begin_run(self) -> None:
        """Fails a new run if Ray is too old, or silent: a typo is likelier than an outage."""
        version = self._version.answer()
        if versions.is_before(version, versions.OLDEST):
            raise Unsent(
                f"the cluster at {self.api.address} has Ray {version}, which does not say why a "
                f"job failed; sweeps need {versions.OLDEST} or later"
            )

    def facts(self) -> list[Fact]:
        version = self._version.answer()
        advice = None
        if versions.is_before(version, versions.OLDEST):
            advice = f"upgrade the cluster, since sweeps need Ray {versions.OLDEST} or later"
        return [Fact("limits", f"Ray {version}; inputs of up to 100 MB packed", advice)]

    def render(self, batch: Batch, members: Sequence[Member]) -> dict[str, str]:
        return package.render(batch, members)

    def submit(self, batch: Batch, environment: Environment) -> Receipt:
        try:
            request = self._request(batch, environment)
        except Unreachable as error:  # no job has been submitted yet
            raise Paused(str(error)) from None
        with suppress(Exists):  # from an earlier submit that got no answer
            self.api.submit(request)
        return Receipt([batch.token])

    def _request(self, batch: Batch, environment: Environment) -> dict[str, object]:
        """Uploads what a batch's job needs, and returns the request that submits it."""
        [ticket] = package.tickets(batch)
        ticket = package.with_large_job_file(batch, 0, ticket)
        needs = options.needs(batch.request)
        version = self._version.answer()
        if "label_selector" in needs and versions.is_before(version, versions.WITH_LABELS):
            raise Rejected(versions.without_labels(version))
        self._upload(batch, ticket)
        stated = json.dumps(options.stated(batch.request, "runtime_env"))
        runtime = self._prepared(stated, time.monotonic() // _UPLOAD_SECONDS)
        variables = {
            **runtime.get("env_vars", {}),
            **package.job_file_variables(batch, 0, ticket),
            **package.given_variables(ticket, environment.given),
        }
        runtime = runtime | {"working_dir": f"gcs://{ticket.package}", "env_vars": variables}
        package.check_runtime_env(runtime)
        labels = {"sweep": Path(batch.root).parent.name, "job": str(ticket.job)}
        return {
            "submission_id": batch.token,
            "entrypoint": ticket.entrypoint,
            "runtime_env": runtime,
            "metadata": labels | options.stated(batch.request, "metadata"),
            **{f"entrypoint_{name}": value for name, value in needs.items()},
        }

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
        known = self._jobs({batch.token for batch in members})
        jobs = [job for job in known if job.entrypoint != _FENCE]
        self._ended |= {job.id: job for job in jobs if job.status in FINAL}
        return Observation({(job.id, 0): status(self._or_stopped(job)) for job in jobs})

    def _jobs(self, tokens: Collection[str]) -> list[RayJob]:
        """Returns those of these jobs that Ray knows."""
        if len(tokens) > _MOST_BY_ID:
            return [job for job in self.api.jobs() if job.id in tokens]
        if not tokens:
            self.api.version()  # the driver asks in order to learn whether an outage is over
        found = []
        for token in tokens:
            with suppress(NoSuchJob):
                found.append(self.api.job(token))
        return found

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

    def forget_secrets(self, batches: Collection[Batch]) -> None:
        """Has Ray delete the jobs of these batches, whose endings are in the store.

        That frees their ids. So the empty job that fences a submit is never deleted.
        """
        for batch in batches:
            if job := self._ended.pop(batch.token, None):
                self._deleter.delete_soon(job)

    def peek(self, batch: Batch, native_id: str, log: str) -> bytes | None:
        try:
            job = self.api.job(native_id)
            has_ended = job.status in FINAL
            if log == workspace.exit_record(batch, 0, 0).name:
                return b"ended" if has_ended else None
            if log != layout.STDOUT and not has_ended:
                return None
            with job_log.spooled(self.api.log(job)) as whole:
                return job_log.file_in(whole, batch.token, log)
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
            (batch, member)
            for batch in awaited
            for member in awaited[batch]
            if member.over and not workspace.exit_record(batch, 0, 0).exists()
        ]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda pair: self._fetch(*pair), ended))

    def _fetch(self, batch: Batch, member: Awaited) -> None:
        """Downloads the log of a Ray job that has ended, and writes out the files in it.

        Only Ray's own word makes a log lost. Silence, or a gateway's error, is an outage: the job's
        results may well be there, and it must not run again. A cancel need not wait for them.
        """
        with suppress(NoSuchJob, FileExistsError):
            job = self._api.job(batch.token)
            if job.entrypoint == _FENCE:
                return
            try:
                self._deliver(batch, member, job)
            except Failed as error:
                why = f"Ray cannot serve the log with its files; its node may have gone. {error}"
                job_log.deliver(batch, 0, member.job, why.encode())
            except Unreachable as error:
                if not member.stopping:
                    raise Unreachable(
                        f"job {member.job} has ended, but its log with its files cannot be had "
                        f"(cancel the job to do without): {error}"
                    ) from None

    def _deliver(self, batch: Batch, member: Awaited, job: RayJob) -> None:
        batch.directory.mkdir(parents=True, exist_ok=True)
        with job_log.spooled(self._api.log(job), batch.directory) as log:
            if len(log):
                job_log.deliver(batch, 0, member.job, log)

    def fence(self, claims: Sequence[FenceRequest]) -> list[bool]:
        """Fences members here, after taking at Ray the ids of submits that may yet arrive."""
        fenced = []
        for claim in claims:
            if claim.unseen and not self._close(claim.batch.token):
                fenced.append(False)
            else:
                fenced += super().fence([claim])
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
