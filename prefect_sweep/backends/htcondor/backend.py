"""Runs each batch as one HTCondor cluster, and watches it through its event log."""

import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

from prefect_sweep.backends.base import Backend, Fact, Observation, Receipt, Rejected, Unreachable
from prefect_sweep.backends.batch import Assignments, Batch, Member, MemberKey, Members
from prefect_sweep.backends.environment import (
    Address,
    Environment,
    SecretSource,
    address_of,
    export_lines,
    restore,
)
from prefect_sweep.backends.htcondor import events, replies, submit_file
from prefect_sweep.backends.htcondor.config import HTCondorConfig
from prefect_sweep.backends.htcondor.events import OVER, EventLog, Job, Phase
from prefect_sweep.backends.transport.commands import AskedOnce, Reply, Transport, in_parts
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
_AVOID_SECONDS = 600
_MOST_READ, _MOST_PEEKED = 2**26, 2**22
_NO_MATCH = "it matches no machine; see why with: condor_q -better-analyze {}"


def connect(config: HTCondorConfig, captured: Mapping[str, str], secrets: SecretSource) -> Backend:
    return _shared(ssh_of(config), address_of(config, captured), config.query_interval)


@cache
def _shared(ssh: SSH | None, address: Address, interval: float) -> Backend:
    return HTCondor(transport_to(ssh), restore(dict(address)), interval)


class HTCondor(Backend):
    programs = ("condor_submit", "condor_q", "condor_rm", "condor_release", "condor_config_val")

    def __init__(
        self, transport: Transport, environment: Mapping[str, str], interval: float
    ) -> None:
        """`interval` is the least time between two questions to a schedd."""
        self._transport = transport
        self._environment = Environment(environment)
        self._interval = interval
        self._site, self._schedd = AskedOnce(self._read_site), AskedOnce(self._read_schedd)
        self._lock = threading.Lock()
        self._logs: dict[str, EventLog] = {}
        self._doubted: set[MemberKey] = (
            set()
        )  # members of which the log and the schedd tell two tales
        self._unmatched: dict[str, bool] = {}  # by token
        self._asked = self._checked = -math.inf
        self._silence: Unreachable | None = None

    def site(self) -> Site:
        return self._site.answer()

    def _read_site(self) -> Site:
        said = self._ask(None, "condor_config_val", "COLLECTOR_HOST").stdout.split()
        pool = min(filter(None, ",".join(said).split(",")), default="")
        return Site(pool, _LARGEST_CLUSTER, lends_nodes=False)

    def begin_run(self) -> str:
        return self._schedd.answer()

    def _read_schedd(self) -> str:
        totals = self._ask(None, "condor_q", "-totals").stdout
        if not (name := re.search(r"^-- Schedd: (\S+) :", totals, re.MULTILINE)):
            raise Unreachable("`condor_q -totals` did not name its schedd; set `backend.schedd`")
        return name[1]

    def facts(self) -> list[Fact]:
        schedd, limits = self.begin_run(), "the schedd does not tell them"
        with suppress(SweepError):
            names = ("MAX_JOBS_PER_OWNER", "MAX_JOBS_PER_SUBMISSION")
            said = self._ask(schedd, "condor_config_val", "-schedd", *names).stdout.split()
            limits = ", ".join(f"{name} {value}" for name, value in zip(names, said, strict=False))
        accounting = Fact("accounting", "not needed: each batch has its own event log")
        return [Fact("schedd", schedd), Fact("limits", limits), accounting]

    def render(self, batch: Batch, members: Sequence[Member]) -> dict[str, str]:
        return submit_file.render(batch.there, members)

    def render_workers(self, batch: Batch, hands: Assignments) -> dict[str, str]:
        return submit_file.render_workers(batch.there, hands)

    def submit(self, batch: Batch, environment: Environment) -> Receipt:
        if (batch.request.nodes or 1) > 1:
            raise Rejected(f"it asks for {batch.request.nodes} nodes, and an HTCondor job has one")
        arguments = ["-terse", *_naming(batch.cluster)]
        if submit_file.avoids_hosts(batch) and self._has_several_machines:
            arguments.append(f"patience={_AVOID_SECONDS}")
        # Anyone in the pool can read a job's own environment, so these travel in a file.
        exports, script = (
            export_lines(environment.given),
            source("backends/htcondor/condor_submit.sh"),
        )
        reply = self._transport.run(
            ["bash", "-p", "-c", script, "bash", layout.EXPORTS, *arguments, submit_file.NAME],
            replace(environment, given={}),
            cwd=batch.there.directory,
            stdin=exports,
        )
        cluster = replies.submitted(reply)
        return Receipt([f"{cluster}.{member}" for member in range(batch.size)])

    @cached_property
    def _has_several_machines(self) -> bool:
        """By two small questions, since a pool can have a hundred thousand slots."""
        query = ("condor_status", "-limit", "1", "-af", "Machine", "-constraint")
        with suppress(SweepError):
            one = re.sub(r"[^\w.-]", "", self._ask(None, *query, "true").stdout)
            return bool(self._ask(None, *query, f'Machine != "{one}"').stdout.strip())
        return False

    def observe(self, members: Members) -> Observation:
        with self._lock:
            self._logs = {b.token: self._logs.get(b.token) or EventLog() for b in members}
            jobs = self._logged(members)
            doubted = {key for key, job in jobs.items() if self._is_doubted(key, job)}
            now = time.monotonic()
            check = now - self._checked >= _CHECK_EVERY * self._interval and any(
                _age(batch) >= _CHECK_EVERY * self._interval for batch in members
            )
            if (doubted or check) and now - self._asked >= self._interval:
                self._asked = self._checked = now
                self._silence = None
                try:
                    jobs, doubted = self._confirmed(members), set()
                except Unreachable as error:
                    self._silence = error
            if doubted and self._silence:
                raise self._silence
            self._analyse(members, jobs, again=self._checked == now and check)
            return self._observation(jobs, doubted)

    def _is_doubted(self, key: MemberKey, job: Job | None) -> bool:
        return job is None or (key in self._doubted and job.phase not in OVER)

    def _logged(self, members: Members) -> dict[MemberKey, Job | None]:
        logs = {batch.there.directory / events.NAME: self._logs[batch.token] for batch in members}
        offsets = {path: log.offset for path, log in logs.items()}
        for path, data in self._transport.read(offsets, _MOST_READ).items():
            logs[path].feed(data)
        return {(b.token, m): self._logs[b.token].job(m) for b in members for m in members[b]}

    def _confirmed(self, members: Members) -> dict[MemberKey, Job | None]:
        """The schedd's word, and then the logs' again, since a job may just have left the queue."""
        queued: dict[MemberKey, Job] = {}
        for schedd, batches in _by_schedd(members).items():
            for tokens in in_parts(batch.token for batch in batches):
                query = ["-constraint", f'stringListMember(SweepToken, "{",".join(tokens)}")']
                query += ["-af", *replies.QUEUE_ATTRIBUTES.split()]
                rows = replies.queue_rows(self._ask(schedd, "condor_q", *query).stdout)
                queued |= {(token, job.process): job for token, job in rows}
        jobs = self._logged(members)
        self._doubted = set()
        for key, logged in jobs.items():
            listed = queued.get(key)
            if logged is None or not (logged.phase in OVER or _agree(logged, listed)):
                self._doubted.add(key)
                jobs[key] = listed
        return jobs

    def _analyse(self, members: Members, jobs: Mapping[MemberKey, Job | None], again: bool) -> None:
        """Asks about the batches of which no job has started for some time."""
        self._unmatched = {
            b.token: self._unmatched[b.token] for b in members if b.token in self._unmatched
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
                    if job := next((j for j in found if j and j.phase is Phase.IDLE), None):
                        idle[batch.token] = job
            clusters: set[int] = set()
            with suppress(SweepError):
                for ids in in_parts(job.native_id for job in idle.values()):
                    analysis = self._ask(schedd, "condor_q", "-better-analyze", *ids).stdout
                    clusters.update(replies.unmatched(analysis))
            self._unmatched |= {token: job.cluster in clusters for token, job in idle.items()}

    def _observation(
        self, jobs: Mapping[MemberKey, Job | None], doubted: Collection[MemberKey]
    ) -> Observation:
        statuses = dict.fromkeys(doubted, NOT_ASKED)
        for key, job in jobs.items():
            if job and key not in doubted:
                why = _NO_MATCH.format(job.cluster) if self._unmatched.get(key[0]) else None
                if job.seen is None or job.seen[0] != why:
                    job.seen = why, replies.status(job, why)
                statuses[key] = job.seen[1]
        paused = next((s.words for s in statuses.values() if s.needs_credentials), None)
        return Observation(statuses, paused=paused)

    def cancel(self, members: Members) -> None:
        self._act("condor_rm", members, "true")

    def release(self, members: Members) -> None:
        self._act(
            "condor_release", members, f"!member(HoldReasonCode, {_list(replies.USERS_HOLDS)})"
        )

    def _act(self, program: str, members: Members, condition: str) -> None:
        for schedd, batches in _by_schedd(members).items():
            clauses = (
                f'SweepToken == "{batch.token}"'
                + (f" && member(ProcId, {_list(some)})" if len(some) < batch.size else "")
                for batch, some in batches.items()
            )
            for part in in_parts(clauses):
                self._ask(schedd, program, "-constraint", f"({' || '.join(part)}) && {condition}")

    def forget_secrets(self, batches: Collection[Batch]) -> None:
        for files in in_parts(str(batch.there.directory / layout.EXPORTS) for batch in batches):
            self._transport.run(["truncate", "--no-create", "--size=0", *files], self._environment)

    def peek(self, batch: Batch, native_id: str, log: str) -> bytes | None:
        if log not in submit_file.LIVE or not batch.holds_jobs:
            return None
        arguments = ["-no-stdout", "-maxbytes", str(_MOST_PEEKED), native_id, submit_file.LIVE[log]]
        with suppress(SweepError):
            data = self._ask(batch.cluster, "condor_tail", *arguments).raw
            # Of a longer one we would get the end, and not know where that begins.
            return data if len(data) < _MOST_PEEKED else None
        return None

    def _ask(self, schedd: str | None, program: str, *arguments: str) -> Reply:
        reply = self._transport.run([program, *_naming(schedd), *arguments], self._environment)
        if reply.status != 0 and not replies.nothing_matched(reply):
            raise replies.silence(program, reply)
        return reply


def _naming(schedd: str | None) -> list[str]:
    return ["-name", schedd] if schedd else []


def _by_schedd(members: Members) -> dict[str | None, dict[Batch, Collection[int]]]:
    grouped: dict[str | None, dict[Batch, Collection[int]]] = defaultdict(dict)
    for batch in members:
        grouped[batch.cluster][batch] = members[batch]
    return grouped


def _age(batch: Batch) -> float:
    return time.time() - batch.created_at


def _agree(logged: Job, listed: Job | None) -> bool:
    return listed is not None and (listed.phase is Phase.HELD) == (logged.phase is Phase.HELD)


def _list(numbers: Collection[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"
