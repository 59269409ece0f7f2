"""Runs each batch as one HTCondor cluster, and watches it through its event log.

HTCondor appends each change of a job to its batch's event log (events.py). Reading that costs the
schedd nothing, while `condor_q` is a load on a daemon that many users share. So `observe` goes by
the logs. But a log can be late, lose events or be deleted, so the schedd is asked too, at most once
in each interval:

- about members that are *in doubt*: the log does not know them, or disagreed with the schedd at
  the last query. Until it may be asked, such a member is reported as NOT_ASKED, never as absent;
- every `_CHECK_EVERY` intervals, to find jobs that have left the queue without an event.

An ending in the log is final. In any other disagreement the schedd is right.
"""

import math
import re
import threading
import time
from collections import Counter, defaultdict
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
from prefect_sweep.backends.batch import Assignments, Batch, Member, MemberKey, Members
from prefect_sweep.backends.environment import (
    Address,
    Environment,
    SecretSource,
    address_of,
    export_lines,
    restore,
)
from prefect_sweep.backends.htcondor import events, refusals, replies, submit_file
from prefect_sweep.backends.htcondor.config import HTCondorConfig
from prefect_sweep.backends.htcondor.events import OVER, EventLog, Factory, Job, Phase
from prefect_sweep.backends.htcondor.schedd import Schedd, classad_list
from prefect_sweep.backends.transport.commands import AskedOnce, Transport, in_parts
from prefect_sweep.backends.transport.routes import transport_to
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.verdict import NOT_ASKED
from prefect_sweep.core.spec.backend import SSH, ssh_of
from prefect_sweep.node import layout
from prefect_sweep.node.templates import source

# More would put too many files in one batch's directory.
_LARGEST_CLUSTER = 1000
# In poll intervals: how long a batch may wait before we ask why, and how often we check that the
# schedd still has the jobs that the logs call active.
_ANALYSE_AFTER, _CHECK_EVERY = 3, 30
_AVOID_SECONDS = 600  # how long a retry waits for a machine on which it has not failed
_MOST_READ = 2**26  # bytes of an event log, in one look
_MOST_PEEKED = 2**22  # bytes of a running job's log
_NO_MATCH = "it matches no machine; see why with: condor_q -better-analyze {}"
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
        self._own_schedd = AskedOnce(self._read_own_schedd)
        self._owner = AskedOnce(self._read_owner)
        self._has_several_machines = AskedOnce(self._read_machines)
        self._largest_cluster = _LARGEST_CLUSTER  # until a schedd refuses one
        self._counts: dict[str | None, tuple[float, Counter[str]]] = {}  # by schedd, with the time
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._logs: dict[str, EventLog] = {}  # by token
        self._doubted: set[MemberKey] = set()  # members on which log and schedd disagreed
        self._unmatched: dict[str, bool] = {}  # by token: whether no machine fits the batch
        self._asked_at = -math.inf  # when the schedds were last asked for their queues
        self._silence: Unreachable | None = None  # the error, if that failed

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
        said = self._schedd().ask("condor_config_val", "COLLECTOR_HOST").stdout.split()
        # A site may list several collectors, in any order.
        collectors = [name for name in ",".join(said).split(",") if name]
        return Site(min(collectors, default=""), _LARGEST_CLUSTER, lends_nodes=False)

    def begin_run(self) -> str:
        return self._own_schedd.answer()

    def _read_own_schedd(self) -> str:
        totals = self._schedd().ask("condor_q", "-totals").stdout
        if not (name := re.search(r"^-- Schedd: (\S+) :", totals, re.MULTILINE)):
            raise Unreachable("`condor_q -totals` did not name its schedd; set `backend.schedd`")
        return name[1]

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

    def _read_machines(self) -> bool:
        """It takes two small questions, since a full listing can have a hundred thousand slots."""
        query = ("condor_status", "-limit", "1", "-af", "Machine", "-constraint")
        one = re.sub(r"[^\w.-]", "", self._schedd().ask(*query, "true").stdout)
        return bool(self._schedd().ask(*query, f'Machine != "{one}"').stdout.strip())

    def count_jobs(self, clusters: Collection[str | None]) -> Counter[str]:
        """Asks each schedd at most once in an interval, since `observe` is called more often."""
        total: Counter[str] = Counter()
        with self._lock:
            for name in clusters:
                counted_at, count = self._counts.get(name, (-math.inf, Counter()))
                if time.monotonic() - counted_at >= self._interval:
                    count = self._schedd(name).count_jobs(self._owner.answer())
                    self._counts[name] = time.monotonic(), count
                total += count
        return total

    def _read_owner(self) -> str:
        said = self._schedd().ask("condor_config_val", "USERNAME").stdout
        return re.sub(r'["\\]', "", said.strip().rpartition("\n")[2])

    def observe(self, members: Members) -> Observation:
        """Reads the event logs, and asks the schedds only when the module's docstring says so."""
        with self._lock:
            self._logs = {
                batch.token: self._logs.get(batch.token) or EventLog() for batch in members
            }
            jobs = self._logged(members)
            doubted = {key for key, job in jobs.items() if self._is_doubted(key, job)}
            now = time.monotonic()
            period = _CHECK_EVERY * self._interval
            is_check_due = now - self._asked_at >= period and any(
                _age(batch) >= period for batch in members
            )
            if is_check_due or (doubted and now - self._asked_at >= self._interval):
                self._asked_at = now
                self._silence = None
                try:
                    jobs, doubted = self._confirmed(members, jobs), set()
                except Unreachable as error:
                    self._silence = error
            if doubted and self._silence:
                raise self._silence
            self._analyse(members, jobs, again=is_check_due)
            return self._observation(jobs, doubted)

    def _is_doubted(self, key: MemberKey, job: Job | None) -> bool:
        """Returns whether the schedd must be asked about a member, given the job in its log."""
        return job is None or (key in self._doubted and job.phase not in OVER)

    def _logged(self, members: Members) -> dict[MemberKey, Job | None]:
        """Reads on in the event logs, and returns each member's job as they have it, if at all."""
        logs = {batch.there.directory / events.NAME: self._logs[batch.token] for batch in members}
        offsets = {path: log.offset for path, log in logs.items()}
        for path, data in self._transport.read(offsets, _MOST_READ).items():
            logs[path].feed(data)
        return {
            (batch.token, member): self._logs[batch.token].job(member)
            for batch in members
            for member in members[batch]
        }

    def _confirmed(
        self, members: Members, so_far: Mapping[MemberKey, Job | None]
    ) -> dict[MemberKey, Job | None]:
        """Returns each member's job after checking the logs against the schedds' queues.

        A job moves from its factory, if it has one, to the queue, and when it leaves that it is
        only in the log. So they are read in this order. Where the log disagrees, the schedd's job
        is returned, or None, and the member stays in doubt. `so_far` has the jobs of the logs.
        """
        unqueued = {key[0] for key, job in so_far.items() if not (job and job.is_materialised)}
        factories: dict[str, Factory] = {}
        queued: dict[MemberKey, Job] = {}
        for name, batches in _by_schedd(members).items():
            schedd = self._schedd(name)
            factories |= schedd.factories(
                {batch: batches[batch] for batch in batches if batch.token in unqueued}
            )
            queued |= schedd.jobs(batches)
        jobs = self._logged(members)
        self._doubted = set()
        for key, logged in jobs.items():
            token, member = key
            listed = queued.get(key)
            if not listed and token in factories:
                listed = factories[token].job(member)
            if logged is None or not (logged.phase in OVER or _agree(logged, listed)):
                self._doubted.add(key)
                jobs[key] = listed
        return jobs

    def _analyse(self, members: Members, jobs: Mapping[MemberKey, Job | None], again: bool) -> None:
        """Notes in `_unmatched` whether any machine fits the batches that have waited for long.

        Each batch is analysed once, and another time with `again`.
        """
        self._unmatched = {
            batch.token: self._unmatched[batch.token]
            for batch in members
            if batch.token in self._unmatched
        }
        for schedd, batches in _by_schedd(members).items():
            idle = {}
            for batch in batches:
                logged = self._logs[batch.token].jobs.values()
                if any(job.starts for copies in logged for job in copies.values()):
                    self._unmatched[batch.token] = False
                elif _age(batch) >= _ANALYSE_AFTER * self._interval and (
                    again or batch.token not in self._unmatched
                ):
                    found = (jobs[batch.token, member] for member in batches[batch])
                    queued = [job for job in found if job and job.is_materialised]
                    waiting = [job for job in queued if job.phase is Phase.IDLE]
                    if waiting:
                        idle[batch.token] = waiting[0]
            clusters = self._without_machine(self._schedd(schedd), idle.values())
            self._unmatched |= {token: job.cluster in clusters for token, job in idle.items()}

    def _without_machine(self, schedd: Schedd, jobs: Collection[Job]) -> set[int]:
        """Returns the clusters of those idle jobs that no machine fits."""
        clusters: set[int] = set()
        try:
            for ids in in_parts(job.native_id for job in jobs):
                analysis = schedd.ask("condor_q", "-better-analyze", *ids).stdout
                clusters.update(replies.unmatched(analysis))
        except SweepError as error:
            self._warn_once("cannot tell whether any machine fits the waiting jobs", error)
        return clusters

    def _observation(
        self, jobs: Mapping[MemberKey, Job | None], doubted: Collection[MemberKey]
    ) -> Observation:
        """Translates the jobs into statuses. A hold for credentials pauses all submitting."""
        statuses = dict.fromkeys(doubted, NOT_ASKED)
        for key, job in jobs.items():
            if job and key not in doubted:
                why = _NO_MATCH.format(job.cluster) if self._unmatched.get(key[0]) else None
                if job.cached_status is None or job.cached_status[0] != why:
                    job.cached_status = why, replies.status(job, why)
                statuses[key] = job.cached_status[1]
        paused = next(
            (status.words for status in statuses.values() if status.needs_credentials), None
        )
        return Observation(statuses, paused=paused)

    def cancel(self, members: Members) -> None:
        self._act("condor_rm", members, "true")
        # The log tells of a factory's removal only when its last job has left.
        with self._lock:
            for batch in members:
                if batch.token in self._logs and self._logs[batch.token].factory:
                    self._doubted.update((batch.token, member) for member in members[batch])

    def release(self, members: Members) -> None:
        condition = f"!member(HoldReasonCode, {classad_list(replies.USERS_HOLDS)})"
        self._act("condor_release", members, condition)

    def _act(self, program: str, members: Members, condition: str) -> None:
        """Runs `Schedd.act` on each schedd, so that one that fails does not shield the others."""
        errors = []
        for name, batches in _by_schedd(members).items():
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
        if log not in submit_file.LIVE or not batch.holds_jobs:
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


def _by_schedd(members: Members) -> dict[str | None, Members]:
    grouped: dict[str | None, dict[Batch, Mapping[int, str | None]]] = defaultdict(dict)
    for batch in members:
        grouped[batch.cluster][batch] = members[batch]
    return dict(grouped)


def _age(batch: Batch) -> float:
    return time.time() - batch.created_at


def _agree(logged: Job, listed: Job | None) -> bool:
    """Returns whether the schedd has a job too, and agrees with the log on whether it is held.

    A job that a removed factory has not made will get no event, so there the schedd must be heard.
    """
    if listed is None or (listed.phase in OVER and not listed.is_materialised):
        return False
    return (listed.phase is Phase.HELD) == (logged.phase is Phase.HELD)
