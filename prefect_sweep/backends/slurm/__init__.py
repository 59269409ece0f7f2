"""Runs each batch as a Slurm job array, named after its token."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from prefect_sweep.backends.base import Batch, Members, Observation, Receipt, Unreachable
from prefect_sweep.backends.environment import SITE_DEFAULTS, SLURM_ADDRESS
from prefect_sweep.backends.slurm import replies, script
from prefect_sweep.backends.transport import LocalTransport, Reply
from prefect_sweep.core.admission import Site
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.lifecycle import Cause, Outcome
from prefect_sweep.core.verdict import Presence, Sighting

# Slurm's default. Larger arrays would put too many files in one batch's directory.
LARGEST_ARRAY = 1001
# These change what Slurm's commands do and print, or describe a job that the driver runs inside.
_PREFIXES: tuple[str, ...] = (
    "SLURM_",
    "SLURMD_",
    "SBATCH_",
    "SQUEUE_",
    "SACCT_",
    "SCANCEL_",
    "SCONTROL_",
)
_PREFIXES += ("SRUN_", "SALLOC_", "PMI_", "PMIX_")
_DEVICES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_KEPT = (*SLURM_ADDRESS, "SLURM_JWT")


class Slurm:
    def __init__(
        self, transport: LocalTransport, environment: Mapping[str, str], cluster: str | None
    ) -> None:
        self._transport = transport
        self._environment = _cleaned(environment)
        self._cluster = cluster
        self._lock = threading.Lock()
        self._site: Site | None = None
        self._silence: tuple[float, Unreachable] | None = None

    def site(self) -> Site:
        asked = time.monotonic()
        with self._lock:
            # Callers who queued behind a question that failed share its answer.
            if self._silence and self._silence[0] > asked:
                raise self._silence[1]
            try:
                self._site = self._site or self._read_site()
            except Unreachable as error:
                self._silence = time.monotonic(), error
                raise
            return self._site

    def _read_site(self) -> Site:
        config = self._ask(self._cluster, "scontrol", "show", "config").stdout
        name, size = (replies.setting(config, key) for key in ("ClusterName", "MaxArraySize"))
        if not name or not size:
            raise Unreachable("`scontrol show config` did not name the cluster")
        largest = min(int(size), int(replies.setting(config, "max_array_tasks") or size))
        if not largest:
            raise SweepError(f"the cluster {name} has job arrays turned off, and sweeps need them")
        return Site(self._cluster or name, min(largest, LARGEST_ARRAY))

    def render(self, batch: Batch) -> str:
        return script.render(batch)

    def enforces(self, limit: int) -> bool:
        return limit % 60 == 0

    def submit(self, batch: Batch, environment: Mapping[str, str]) -> Receipt:
        # A variable would override the script's own line, so it must go where the spec speaks.
        asked = {f"SBATCH_{name.upper()}" for name, _ in batch.request.options}
        reply = self._transport.run(
            ["sbatch", "--parsable", str(batch.submit_file)],
            _cleaned(environment, keep=set(SITE_DEFAULTS) - asked),
            cwd=batch.directory,
        )
        array, cluster = replies.submitted(reply)
        return Receipt([f"{array}_{member}" for member in range(batch.size)], cluster)

    def observe(self, members: Members) -> Observation:
        clusters: dict[str | None, dict[Batch, Collection[int]]] = defaultdict(dict)
        for batch in members:
            clusters[batch.cluster or self._cluster][batch] = members[batch]
        observation = Observation()
        for cluster, batches in (clusters or {self._cluster: {}}).items():
            self._observe_cluster(cluster, batches, observation)
        return observation

    def _observe_cluster(
        self, cluster: str | None, batches: Mapping[Batch, Collection[int]], into: Observation
    ) -> None:
        # Asking by user, not by id, is immune to ids that were purged or reused.
        listing = ("--me", "--all", "--array", "--states=all", "--noheader")
        reply = self._ask(cluster, "squeue", *listing, f"--Format={replies.QUEUE_FORMAT}")
        rows = list(replies.queue_rows(reply.stdout))
        for row in rows:
            if row.sighting.presence is Presence.ACTIVE:
                into.active[row.name] += len(row.members or [0])
        wanted = {(batch.token, member) for batch in batches for member in batches[batch]}
        seen = _sightings(rows, wanted)
        unexplained = [
            b for b in batches if any(_vague(seen.get((b.token, m))) for m in batches[b])
        ]
        if unexplained:
            for key, sighting in self._accounted(cluster, unexplained, wanted).items():
                if key not in seen:
                    seen[key] = sighting
                elif _vague(seen[key]) and _is_out_of_memory(sighting):
                    seen[key] = replace(seen[key], outcome=sighting.outcome)
        # A pending member that is cancelled gets no line of its own.
        known = {row.name for row in rows}
        dropped = {key: Sighting(Presence.DROPPED) for key in wanted if key[0] in known}
        into.sightings.update(dropped | seen)

    def _accounted(
        self, cluster: str | None, batches: Collection[Batch], wanted: set[tuple[str, int]]
    ) -> dict[tuple[str, int], Sighting]:
        """Endings that accounting knows. It may be off, down or behind, so silence is no news."""
        age = time.time() - min(batch.created_at for batch in batches)
        arguments = ["--noheader", "--parsable2", f"--format={replies.ACCOUNTING_FORMAT}"]
        arguments.append(f"--starttime=now-{round(age) + 3600}seconds")
        if len(batches) <= 1000:
            arguments.append("--name=" + ",".join(batch.token for batch in batches))
        try:
            rows = list(replies.accounting_rows(self._ask(cluster, "sacct", *arguments).stdout))
        except SweepError:
            return {}
        jobs = [row for row in rows if not row.is_step and row.sighting.presence is Presence.ENDED]
        ended = _sightings(jobs, wanted)
        steps = [row for row in rows if row.is_step and _is_out_of_memory(row.sighting)]
        killed = {f"{row.array}_{row.members[0]}": row.sighting for row in steps if row.members}
        for key, sighting in ended.items():
            if step := killed.get(sighting.native_id or ""):
                ended[key] = replace(sighting, outcome=step.outcome)
        return ended

    def cancel(self, members: Members) -> None:
        for batch, native_ids in members.items():
            # The name keeps a reused id from hitting another job.
            command = ["scancel", "--me", f"--name={batch.token}"]
            if len(native_ids) < batch.size:
                command += filter(None, native_ids.values())
                if not any(native_ids.values()):
                    continue
            self._ask(batch.cluster or self._cluster, *command)

    def diagnose(self, log: str) -> Outcome | None:
        return replies.logged_ending(log)

    def _ask(self, cluster: str | None, program: str, *arguments: str) -> Reply:
        named = [f"--clusters={cluster}"] if cluster else []
        reply = self._transport.run([program, *named, *arguments], self._environment)
        if reply.status != 0 and not (program == "scancel" and replies.only_gone(reply)):
            raise Unreachable(f"`{program}` failed: {reply.complaint}")
        return reply


def _cleaned(environment: Mapping[str, str], keep: Collection[str] = ()) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name in _KEPT or name in keep or not (name.startswith(_PREFIXES) or name in _DEVICES)
    }


def _sightings(
    rows: Iterable[replies.Row], wanted: set[tuple[str, int]]
) -> dict[tuple[str, int], Sighting]:
    return {
        (row.name, member): replace(row.sighting, native_id=f"{row.array}_{member}")
        for row in rows
        for member in row.members or ()
        if (row.name, member) in wanted
    }


def _vague(sighting: Sighting | None) -> bool:
    """Whether accounting may know more than the queue."""
    return sighting is None or (sighting.words or "").startswith("FAILED")


def _is_out_of_memory(sighting: Sighting) -> bool:
    return sighting.outcome is not None and sighting.outcome.cause is Cause.OUT_OF_MEMORY
