"""Runs each batch as one HTCondor cluster.

`monitor.py` follows the jobs from then on, and `schedd.py` has the commands that ask a schedd.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from loguru import logger

from prefect_sweep.backends.base import (
    Backend,
    Fact,
    Observation,
    Paused,
    Receipt,
    Rejected,
    TooLarge,
    Unreachable,
)
from prefect_sweep.backends.batch import Assignments, Batch, Member, Members, by_cluster
from prefect_sweep.backends.environment import (
    Address,
    Environment,
    SecretSource,
    address_of,
    export_lines,
    restore,
)
from prefect_sweep.backends.htcondor import refusals, replies, submit_file
from prefect_sweep.backends.htcondor.config import HTCondorConfig
from prefect_sweep.backends.htcondor.monitor import JobMonitor
from prefect_sweep.backends.htcondor.schedd import Schedd, classad_list
from prefect_sweep.backends.transport.commands import AskedOnce, Transport, in_parts
from prefect_sweep.backends.transport.routes import transport_to
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.spec.backend import SSH, ssh_of
from prefect_sweep.node import layout
from prefect_sweep.node.templates import source

# More would put too many files in one batch's directory.
_LARGEST_CLUSTER = 1000
_AVOID_SECONDS = 600  # how long a retry waits for a machine on which it has not failed
_MOST_PEEKED = 2**22  # bytes of a running job's log
_EOS_ADVICE = (
    "CERN's ordinary schedds refuse paths on EOS. Set `backend.workdir` to a directory on AFS, and "
    "send large outputs to EOS with `destination`"
)


def connect(config: HTCondorConfig, captured: Mapping[str, str], secrets: SecretSource) -> Backend:
    """Returns the process's one backend for this login node, configuration and poll interval."""
    return _shared(ssh_of(config), address_of(config, captured), config.query_interval)


@cache
def _shared(ssh: SSH | None, address: Address, interval: float) -> Backend:
    return HTCondor(transport_to(ssh), restore(dict(address)), interval)


class HTCondor(Backend):
    """The `Backend` for HTCondor. A member's id is `CLUSTER.PROCESS`, as in `123.4`.

    `Batch.cluster` names a schedd here, whereas `Job.cluster` is HTCondor's number for a batch.
    """

    programs = ("condor_submit", "condor_q", "condor_rm", "condor_release", "condor_config_val")

    def __init__(
        self, transport: Transport, environment: Mapping[str, str], interval: float
    ) -> None:
        """`interval` is the least time between two questions to a schedd."""
        self._transport = transport
        self._environment = Environment(environment)
        self._interval = interval
        self._site = AskedOnce(self._read_site)
        self._own_schedd = AskedOnce(self._schedd().read_name)
        self._owner = AskedOnce(self._schedd().read_owner)
        self._has_several_machines = AskedOnce(self._schedd().has_several_machines)
        self._largest_cluster = _LARGEST_CLUSTER  # until a schedd refuses one
        self._counts: dict[str | None, tuple[float, Counter[str]]] = {}  # by schedd, with the time
        self._counts_lock = threading.Lock()
        self._warned: set[str] = set()
        self._monitor = JobMonitor(self._schedd(), interval, self._warn_once)

    def _schedd(self, name: str | None = None) -> Schedd:
        return Schedd(self._transport, self._environment, name)

    def _warn_once(self, consequence: str, error: SweepError) -> None:
        """Reports the failure of a question without whose answer the sweep can go on."""
        if consequence not in self._warned:
            self._warned.add(consequence)
            logger.warning("{}: {}", consequence, error)

    def site(self) -> Site:
        return replace(self._site.answer(), max_batch=self._largest_cluster)

    def _read_site(self) -> Site:
        return Site(self._schedd().read_collector(), _LARGEST_CLUSTER, lends_nodes=False)

    def begin_run(self) -> str:
        return self._own_schedd.answer()

    def facts(self) -> list[Fact]:
        schedd = self.begin_run()
        names = ("MAX_JOBS_PER_OWNER", "MAX_JOBS_PER_SUBMISSION")
        try:
            said = self._schedd(schedd).ask("condor_config_val", "-schedd", *names).stdout.split()
            limits = ", ".join(f"{name} {value}" for name, value in zip(names, said, strict=False))
        except SweepError as error:
            limits = f"the schedd does not tell them ({error})"
        accounting = Fact("accounting", "not needed: each batch has its own event log")
        return [Fact("schedd", schedd), Fact("limits", limits), accounting]

    def workdir_facts(self, workdir: Path) -> list[Fact]:
        # `condor_submit` resolves links, and a home often has one to EOS.
        resolved = self._transport.run(["realpath", "-m", "--", str(workdir)], self._environment)
        for path in (str(workdir), resolved.stdout.strip()):
            if path.startswith("/eos/"):
                return [Fact("work directory", f"{path} is on EOS", _EOS_ADVICE)]
        return []

    def render(self, batch: Batch, members: Sequence[Member]) -> dict[str, str]:
        return submit_file.render(batch.there, members)

    def render_workers(self, batch: Batch, assignments: Assignments) -> dict[str, str]:
        return submit_file.render_workers(batch.there, assignments)

    def submit(self, batch: Batch, environment: Environment) -> Receipt:
        if (batch.request.nodes or 1) > 1:
            raise Rejected(f"it asks for {batch.request.nodes} nodes, and an HTCondor job has one")
        schedd = self._schedd(batch.cluster)
        arguments = ["-terse", *schedd.naming]
        if submit_file.avoids_hosts(batch) and self._can_go_elsewhere():
            arguments.append(f"patience={_AVOID_SECONDS}")
        # Any user of HTCondor can read a job's own environment, so these travel in a file.
        exports = export_lines(environment.given)
        script = source("backends/htcondor/condor_submit.sh")
        reply = self._transport.run(
            ["bash", "-p", "-c", script, "bash", layout.EXPORTS, *arguments, submit_file.NAME],
            replace(environment, given={}),
            cwd=batch.there.directory,
            stdin=exports,
        )
        try:
            cluster = replies.submitted(reply)
        except TooLarge as refusal:
            if batch.size == 1:
                raise Paused(f"HTCondor takes not even one job: {refusal}") from None
            self._largest_cluster = min(self._largest_cluster, _smaller_size(schedd, batch.size))
            raise
        return Receipt([f"{cluster}.{member}" for member in range(batch.size)])

    def _can_go_elsewhere(self) -> bool:
        """Returns whether a retry could go to another machine."""
        try:
            return self._has_several_machines.answer()
        except SweepError as error:
            self._warn_once("a retry may go to the machine on which it failed", error)
            return False

    def count_jobs(self, clusters: Collection[str | None]) -> Counter[str]:
        """Asks each schedd at most once in an interval, since `observe` is called more often."""
        total: Counter[str] = Counter()
        with self._counts_lock:
            for name in clusters:
                counted_at, count = self._counts.get(name, (-math.inf, Counter()))
                if time.monotonic() - counted_at >= self._interval:
                    count = self._schedd(name).count_jobs(self._owner.answer())
                    self._counts[name] = time.monotonic(), count
                total += count
        return total

    def observe(self, members: Members) -> Observation:
        return self._monitor.observe(members)

    def cancel(self, members: Members) -> None:
        self._act("condor_rm", members, "true")
        self._monitor.note_removal(members)

    def release(self, members: Members) -> None:
        condition = f"!member(HoldReasonCode, {classad_list(replies.USERS_HOLDS)})"
        self._act("condor_release", members, condition)

    def _act(self, program: str, members: Members, condition: str) -> None:
        """Runs `Schedd.act` on each schedd, so that one that fails does not shield the others."""
        errors = []
        for name, batches in by_cluster(members).items():
            try:
                self._schedd(name).act(program, batches, condition)
            except Unreachable as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def forget_secrets(self, batches: Collection[Batch]) -> None:
        for files in in_parts(str(batch.there.directory / layout.EXPORTS) for batch in batches):
            command = ["truncate", "--no-create", "--size=0", *files]
            reply = self._transport.run(command, self._environment)
            if reply.status != 0:
                raise Unreachable(f"could not wipe the secrets of ended jobs: {reply.complaint}")

    def peek(self, batch: Batch, native_id: str, log: str) -> bytes | None:
        if log not in submit_file.LIVE or not batch.is_submitted:  # workers offer no live logs
            return None
        # For a job that is idle, `condor_tail` waits in silence until it starts.
        if not self._monitor.is_running(batch, native_id):
            return None
        arguments = ["-no-stdout", "-maxbytes", str(_MOST_PEEKED), native_id, submit_file.LIVE[log]]
        try:
            data = self._schedd(batch.cluster).ask("condor_tail", *arguments).raw
        except SweepError as error:
            if not refusals.NOT_RUNNING.search(str(error)):
                self._warn_once("a job's log may show only when it has ended", error)
            return None
        # Of a longer one we would get the end, and not know where that begins.
        return data if len(data) < _MOST_PEEKED else None


def _smaller_size(schedd: Schedd, refused: int) -> int:
    """Returns the size to try after a cluster was too large: the schedd's limit, or else half."""
    try:
        said = schedd.ask("condor_config_val", "-schedd", "MAX_JOBS_PER_SUBMISSION").stdout.strip()
    except SweepError as error:
        logger.debug("halving the cluster, since the schedd does not tell its limit: {}", error)
        return refused // 2
    return int(said) if said.isdecimal() and 0 < int(said) < refused else refused // 2
