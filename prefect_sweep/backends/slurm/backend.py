"""Runs each batch as a Slurm job array.

A job is known as ours by its batch's token, which ends both its name and its working directory. So
it is still found after something has renamed it, and never mistaken for one that has got its id.

`observe` asks `squeue` for all the user's jobs. It asks `sacct` only about members that have left
the queue, that the queue calls FAILED, behind which there may be a memory kill, or that have just
been preempted.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from loguru import logger

from prefect_sweep.backends.base import Backend, Fact, Observation, Receipt, Unreachable
from prefect_sweep.backends.batch import Batch, Member, MemberKey, Members, by_cluster
from prefect_sweep.backends.environment import (
    Address,
    Environment,
    SecretSource,
    address_of,
    restore,
)
from prefect_sweep.backends.slurm import accounting, logs, refusals, replies, script, variables
from prefect_sweep.backends.slurm.config import SlurmConfig
from prefect_sweep.backends.transport.commands import AskedOnce, Reply, in_parts
from prefect_sweep.backends.transport.routes import transport_to
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome
from prefect_sweep.core.jobs.verdict import Presence, SchedulerStatus
from prefect_sweep.core.spec.backend import SSH, ssh_of

# Slurm's default. Larger arrays would put too many files in one batch's directory.
_LARGEST_ARRAY = 1001
# With more ids than this, `sacct` is asked for all the user's recent jobs.
_MOST_IDS = 1000


def connect(config: SlurmConfig, captured: Mapping[str, str], secrets: SecretSource) -> Backend:
    """Returns the process's one backend for this login node, Slurm configuration and cluster."""
    address, cluster = address_of(config, captured), config.options.get("clusters")
    if not cluster and "," in dict(address).get("SLURM_CLUSTERS", ""):
        raise UsageError(
            "$SLURM_CLUSTERS names several clusters, and a sweep keeps to one. "
            "Choose it with `backend.options.clusters`."
        )
    return _shared(ssh_of(config), address, cluster)


@cache
def _shared(ssh: SSH | None, address: Address, cluster: str | None) -> Backend:
    return Slurm(ssh, restore(dict(address)), cluster)


class Slurm(Backend):
    """The `Backend` for Slurm. A member's id is `ARRAY_INDEX`, as in `123_4`."""

    programs = ("sbatch", "squeue", "scontrol", "scancel")
    can_cut_short = True

    def __init__(self, ssh: SSH | None, environment: dict[str, str], cluster: str | None) -> None:
        self._transport = transport_to(ssh)
        self._is_remote = ssh is not None
        self._environment = variables.for_queries(environment)
        self._cluster = cluster
        self._site = AskedOnce(self._read_site)
        self._has_arrays = True  # until the site says otherwise
        self._accounting_error: str | None = None  # the latest that was logged
        # What accounting has said of members that were preempted, by cluster. A requeued member can
        # wait for days, and is asked about only once for each of its restarts.
        self._has_steps: dict[str | None, dict[tuple[MemberKey, int], bool]] = {}

    def site(self) -> Site:
        return self._site.answer()

    def _read_site(self) -> Site:
        config = self._ask(self._cluster, "scontrol", "show", "config").stdout
        name = replies.setting(config, "ClusterName")
        size = replies.setting(config, "MaxArraySize")
        if not name or not size:
            raise Unreachable("`scontrol show config` did not name the cluster")
        largest = min(int(size), int(replies.setting(config, "max_array_tasks") or size))
        self._has_arrays = largest > 0
        return Site(self._cluster or name, min(max(largest, 1), _LARGEST_ARRAY))

    def facts(self) -> list[Fact]:
        limits = [f"arrays of up to {self.site().max_batch:,} jobs"]
        if not self._has_arrays:
            limits = ["no job arrays, so each job takes one sbatch unless you set `workers`"]
        try:
            self._ask(self._cluster, "sacct", "--noheader", "--starttime=now", "--format=JobID")
        except SweepError as error:
            advice = (
                "Sweeps work without it, but some causes are vaguer; ask the site to turn it on"
            )
            return [Fact("limits", limits[0]), Fact("accounting", str(error), advice)]
        with suppress(SweepError):
            user = self._transport.run(["id", "-un"], self._environment).stdout.strip()
            query = ("show", "association", f"user={user}", "format=Account,MaxSubmit,MaxWall")
            listing = self._ask(None, "sacctmgr", "--noheader", "--parsable2", *query).stdout
            limits += replies.account_limits(listing)
        return [Fact("limits", "; ".join(limits)), Fact("accounting", "sacct answers")]

    def render(self, batch: Batch, members: Sequence[Member]) -> dict[str, str]:
        return {"submit.sh": script.render(batch.there, self._has_arrays)}

    def enforces(self, limit: int) -> bool:
        return limit % 60 == 0  # Slurm counts in whole minutes

    def submit(self, batch: Batch, environment: Environment) -> Receipt:
        exports = variables.export_arguments(environment, batch.request)
        reply = self._transport.run(
            ["sbatch", "--parsable", *exports, str(batch.there.submit_file)],
            variables.for_sbatch(environment, batch.request, self._is_remote),
            cwd=batch.there.directory,
            stop_at=refusals.RETRYING,
        )
        job, cluster = refusals.submitted(reply)
        if not self._has_arrays:
            return Receipt([job], cluster)
        return Receipt([f"{job}_{member}" for member in range(batch.size)], cluster)

    def _queue(self, cluster: str | None) -> list[replies.Row]:
        # Asking by user, not by id, is immune to ids that were purged or reused.
        listing = ("--me", "--all", "--array", "--states=all", "--noheader")
        reply = self._ask(cluster, "squeue", *listing, f"--Format={replies.QUEUE_FORMAT}")
        return list(replies.queue_rows(reply.stdout))

    def observe(self, members: Members) -> Observation:
        observation = Observation()
        # With no members, the user's other jobs may still have to be counted.
        clusters = by_cluster(members, self._cluster) or {self._cluster: {}}
        for cluster, batches in clusters.items():
            self._observe_cluster(cluster, batches, observation)
        return observation

    def _observe_cluster(self, cluster: str | None, members: Members, into: Observation) -> None:
        """Adds to `into` the statuses of one cluster's members, and the user's jobs there."""
        rows = self._queue(cluster)
        for row in rows:
            if row.status.presence is Presence.ACTIVE:
                into.active[row.name] += len(row.members) if row.members else 1
        # A pending member that is cancelled gets no line of its own.
        known = {row.name for row in rows}
        dropped = [key for key in _keys(members) if key[0] in known]
        into.statuses.update(dict.fromkeys(dropped, SchedulerStatus(Presence.DROPPED)))
        into.statuses.update(self._with_accounting(cluster, members, _rows_of(members, rows)))

    def _with_accounting(
        self, cluster: str | None, members: Members, queued: Mapping[MemberKey, replies.Row]
    ) -> dict[MemberKey, SchedulerStatus]:
        """Returns the queue's statuses, and adds what accounting knows better."""
        seen = {
            key: replace(row.status, native_id=row.native_id(key[1])) for key, row in queued.items()
        }
        vague = {key for key in _keys(members) if key not in seen or queued[key].state == "FAILED"}
        preempted = {(key, it.restarts) for key, it in seen.items() if it.preempted or it.restarts}
        earlier = self._has_steps.get(cluster, {})
        unknown = {key for key, _ in preempted - earlier.keys()}
        accounted = self._accounted(cluster, members, vague | unknown)

        for key in vague & accounted.keys():
            status = accounted[key]
            if key not in seen and status.presence is Presence.ENDED:
                seen[key] = status
            elif key in seen and status.outcome and status.outcome.cause is Cause.OUT_OF_MEMORY:
                seen[key] = replace(seen[key], outcome=status.outcome)
        has_steps = {}
        for key, restarts in preempted:
            is_news = key in accounted and accounted[key].has_steps
            has_steps[key, restarts] = earlier.get((key, restarts), is_news)
            seen[key] = replace(seen[key], has_steps=has_steps[key, restarts])
        self._has_steps[cluster] = has_steps
        return seen

    def _accounted(
        self, cluster: str | None, members: Members, wanted: set[MemberKey]
    ) -> dict[MemberKey, SchedulerStatus]:
        """Returns what `sacct` says of the wanted members.

        Accounting may be off, down or behind, so its failure gives an empty answer and no error.
        """
        tokens = {token for token, _ in wanted}
        batches = [batch for batch in members if batch.token in tokens]
        if not batches:
            return {}
        age = time.time() - min(batch.created_at for batch in batches)
        arguments = ["--noheader", "--parsable2", "--duplicates"]
        arguments.append(f"--format={replies.ACCOUNTING_FORMAT}")
        arguments.append(f"--starttime=now-{round(age) + 3600}seconds")
        jobs = [_job_id(members[batch]) for batch in batches]
        if all(jobs) and len(jobs) <= _MOST_IDS:
            arguments.append("--jobs=" + ",".join(jobs))
        try:
            listing = self._ask(cluster, "sacct", *arguments).stdout
        except SweepError as error:
            if str(error) != self._accounting_error and "storage is disabled" not in str(error):
                logger.info("{}. Jobs go on, but the causes of failures may be vaguer", error)
            self._accounting_error = str(error)
            return {}
        return accounting.statuses(replies.accounting_rows(listing), wanted)

    def cancel(self, members: Members) -> None:
        """Cancels by ids that the queue has just shown to be ours, whatever their names are now."""
        for cluster, batches in by_cluster(members, self._cluster).items():
            is_whole = {batch.token: len(batches[batch]) == batch.size for batch in batches}
            ids = {
                row.job if is_whole[token] else row.native_id(member)
                for (token, member), row in _rows_of(batches, self._queue(cluster)).items()
                if row.status.presence is Presence.ACTIVE
            }
            for part in in_parts(sorted(ids)):
                self._ask(cluster, "scancel", *part)

    def diagnose(self, log: str) -> Outcome | None:
        return logs.logged_ending(log)

    def shows_signalled_step(self, log: str) -> bool:
        return logs.has_signalled_step(log)

    def _ask(self, cluster: str | None, program: str, *arguments: str) -> Reply:
        """Runs one of Slurm's commands. Raises Unreachable if it fails."""
        named = [f"--clusters={cluster}"] if cluster else []
        reply = self._transport.run([program, *named, *arguments], self._environment)
        has_failed = replies.cancel_errors(reply) if program == "scancel" else reply.status != 0
        if has_failed:
            raise Unreachable(f"`{program}` failed: {reply.complaint}")
        return reply


def _keys(members: Members) -> set[MemberKey]:
    return {(batch.token, member) for batch in members for member in members[batch]}


def _job_id(native_ids: Mapping[int, str | None]) -> str:
    """The id of the array that these members are in. It is empty if its submit went unanswered."""
    return next((each.partition("_")[0] for each in native_ids.values() if each), "")


def _rows_of(members: Members, rows: Sequence[replies.Row]) -> dict[MemberKey, replies.Row]:
    """Returns the row about each of these members. One row may be about many."""
    wanted = _keys(members)
    found = {}
    for row in rows:
        for key in accounting.keys_of(row):
            if key in wanted and (key not in found or _says_most(row)):
                found[key] = row
    return found


def _says_most(row: replies.Row) -> bool:
    """Whether a row outranks another about the same member.

    A cancelled array has one without indexes, and a federation lists the copies that it revoked.
    """
    return row.members is not None and row.state != "REVOKED"
