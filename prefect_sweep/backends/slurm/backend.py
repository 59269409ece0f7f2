"""Runs each batch as a Slurm job array, named after its token.

`observe` asks `squeue` for all the user's jobs. It asks `sacct` only about members that have left
the queue, or that the queue calls FAILED, behind which there may be a memory kill.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from prefect_sweep.backends.base import Backend, Fact, Observation, Receipt, Unreachable
from prefect_sweep.backends.batch import Batch, Member, MemberKey, Members
from prefect_sweep.backends.environment import (
    Address,
    Environment,
    SecretSource,
    address_of,
    restore,
)
from prefect_sweep.backends.slurm import replies, script
from prefect_sweep.backends.slurm.config import SlurmConfig
from prefect_sweep.backends.transport.commands import AskedOnce, Reply, Transport
from prefect_sweep.backends.transport.routes import transport_to
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome
from prefect_sweep.core.jobs.verdict import Presence, SchedulerStatus
from prefect_sweep.core.spec.backend import SSH, ssh_of

# Slurm's default. Larger arrays would put too many files in one batch's directory.
_LARGEST_ARRAY = 1001
# These change what Slurm's commands do and print, or describe a job that the driver runs inside.
_DROPPED = (
    "SLURM_",
    "SLURMD_",
    "SBATCH_",
    "SQUEUE_",
    "SACCT_",
    "SCANCEL_",
    "SCONTROL_",
    "SRUN_",
    "SALLOC_",
    "PMI_",
    "PMIX_",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)
_KEPT = (*SlurmConfig.address_variables, "SLURM_JWT")


def connect(config: SlurmConfig, captured: Mapping[str, str], secrets: SecretSource) -> Backend:
    """Returns the process's one backend for this login node, Slurm configuration and cluster."""
    return _shared(ssh_of(config), address_of(config, captured), config.options.get("clusters"))


@cache
def _shared(ssh: SSH | None, address: Address, cluster: str | None) -> Backend:
    return Slurm(transport_to(ssh), restore(dict(address)), cluster)


class Slurm(Backend):
    """The `Backend` for Slurm. A member's id is `ARRAY_INDEX`, as in `123_4`."""

    programs = ("sbatch", "squeue", "scontrol", "scancel")

    def __init__(
        self, transport: Transport, environment: Mapping[str, str], cluster: str | None
    ) -> None:
        self._transport = transport
        self._environment = Environment(environment, dropped=_DROPPED, kept=_KEPT)
        self._cluster = cluster
        self._site = AskedOnce(self._read_site)

    def site(self) -> Site:
        return self._site.answer()

    def _read_site(self) -> Site:
        config = self._ask(self._cluster, "scontrol", "show", "config").stdout
        name = replies.setting(config, "ClusterName")
        size = replies.setting(config, "MaxArraySize")
        if not name or not size:
            raise Unreachable("`scontrol show config` did not name the cluster")
        largest = min(int(size), int(replies.setting(config, "max_array_tasks") or size))
        if not largest:
            raise SweepError(f"the cluster {name} has job arrays turned off, and sweeps need them")
        return Site(self._cluster or name, min(largest, _LARGEST_ARRAY))

    def facts(self) -> list[Fact]:
        limits = [f"arrays of up to {self.site().max_batch:,} jobs"]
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
        return {"submit.sh": script.render(batch.there)}

    def enforces(self, limit: int) -> bool:
        return limit % 60 == 0  # Slurm counts in whole minutes

    def submit(self, batch: Batch, environment: Environment) -> Receipt:
        # A variable would override the script's own line, so it must go where the spec speaks.
        asked = {f"SBATCH_{name.upper()}" for name, _ in batch.request.options}
        reply = self._transport.run(
            ["sbatch", "--parsable", str(batch.there.submit_file)],
            replace(
                environment,
                dropped=_DROPPED,
                kept=(*_KEPT, *set(SlurmConfig.site_variables) - asked),
            ),
            cwd=batch.there.directory,
        )
        array, cluster = replies.submitted(reply)
        return Receipt([f"{array}_{member}" for member in range(batch.size)], cluster)

    def observe(self, members: Members) -> Observation:
        clusters: dict[str | None, dict[Batch, Collection[int]]] = defaultdict(dict)
        for batch in members:
            clusters[batch.cluster or self._cluster][batch] = members[batch]
        if not clusters:  # the user's other jobs may still have to be counted
            clusters[self._cluster] = {}
        observation = Observation()
        for cluster, batches in clusters.items():
            self._observe_cluster(cluster, batches, observation)
        return observation

    def _observe_cluster(
        self, cluster: str | None, batches: Mapping[Batch, Collection[int]], into: Observation
    ) -> None:
        """Adds to `into` the statuses of one cluster's members, and the user's jobs there."""
        # Asking by user, not by id, is immune to ids that were purged or reused.
        listing = ("--me", "--all", "--array", "--states=all", "--noheader")
        reply = self._ask(cluster, "squeue", *listing, f"--Format={replies.QUEUE_FORMAT}")
        rows = list(replies.queue_rows(reply.stdout))
        for row in rows:
            if row.status.presence is Presence.ACTIVE:
                into.active[row.name] += len(row.members) if row.members else 1
        wanted = {(batch.token, member) for batch in batches for member in batches[batch]}
        queued = _rows_by_member(rows, wanted)
        seen = _statuses(queued)
        # Of these, accounting may know more than the queue.
        vague = {key for key in wanted if key not in queued or queued[key].has_failed}
        vague_tokens = {token for token, _ in vague}
        unexplained = [batch for batch in batches if batch.token in vague_tokens]
        if unexplained:
            for key, status in self._accounted(cluster, unexplained, wanted).items():
                if key not in seen:
                    seen[key] = status
                elif key in vague and _is_out_of_memory(status):
                    seen[key] = replace(seen[key], outcome=status.outcome)
        # A pending member that is cancelled gets no line of its own.
        known = {row.name for row in rows}
        dropped = {key: SchedulerStatus(Presence.DROPPED) for key in wanted if key[0] in known}
        into.statuses.update(dropped | seen)

    def _accounted(
        self, cluster: str | None, batches: Collection[Batch], wanted: set[MemberKey]
    ) -> dict[MemberKey, SchedulerStatus]:
        """Returns the status of each wanted member that has ended according to `sacct`.

        Accounting may be off, down or behind, so its failure gives an empty answer and no error. If
        a step of a job ran out of memory, that becomes the job's outcome.
        """
        age = time.time() - min(batch.created_at for batch in batches)
        arguments = ["--noheader", "--parsable2", f"--format={replies.ACCOUNTING_FORMAT}"]
        arguments.append(f"--starttime=now-{round(age) + 3600}seconds")
        if len(batches) <= 1000:
            arguments.append("--name=" + ",".join(batch.token for batch in batches))
        try:
            rows = list(replies.accounting_rows(self._ask(cluster, "sacct", *arguments).stdout))
        except SweepError:
            return {}
        jobs = [row for row in rows if not row.is_step and row.status.presence is Presence.ENDED]
        ended = _statuses(_rows_by_member(jobs, wanted))
        steps = [row for row in rows if row.is_step and _is_out_of_memory(row.status)]
        killed = {f"{row.array}_{row.members[0]}": row.status for row in steps if row.members}
        for key, status in ended.items():
            if step := killed.get(status.native_id or ""):
                ended[key] = replace(status, outcome=step.outcome)
        return ended

    def cancel(self, members: Members) -> None:
        for batch, native_ids in members.items():
            # The name keeps a reused id from hitting another job.
            command = ["scancel", "--me", f"--name={batch.token}"]
            if len(native_ids) < batch.size:
                known = [native_id for native_id in native_ids.values() if native_id]
                if not known:
                    continue  # without ids, the whole array would be cancelled
                command += known
            self._ask(batch.cluster or self._cluster, *command)

    def diagnose(self, log: str) -> Outcome | None:
        return replies.logged_ending(log)

    def _ask(self, cluster: str | None, program: str, *arguments: str) -> Reply:
        """Runs one of Slurm's commands. Raises Unreachable if it fails."""
        named = [f"--clusters={cluster}"] if cluster else []
        reply = self._transport.run([program, *named, *arguments], self._environment)
        if reply.status != 0 and not (program == "scancel" and replies.only_gone(reply)):
            raise Unreachable(f"`{program}` failed: {reply.complaint}")
        return reply


def _rows_by_member(
    rows: Iterable[replies.Row], wanted: set[MemberKey]
) -> dict[MemberKey, replies.Row]:
    """Returns the last row about each wanted member. One row may be about many."""
    return {
        (row.name, member): row
        for row in rows
        for member in row.members or ()
        if (row.name, member) in wanted
    }


def _statuses(rows: Mapping[MemberKey, replies.Row]) -> dict[MemberKey, SchedulerStatus]:
    """Returns the status in each member's row, with that member's own id."""
    return {
        (token, member): replace(row.status, native_id=f"{row.array}_{member}")
        for (token, member), row in rows.items()
    }


def _is_out_of_memory(status: SchedulerStatus) -> bool:
    return status.outcome is not None and status.outcome.cause is Cause.OUT_OF_MEMORY
