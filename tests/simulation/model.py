"""A scheduler, its nodes and their file system, in memory and misbehaving on purpose.

The scheduler delays submits, times out after accepting them, forgets jobs, requeues them and
reuses ids. The nodes follow the claim protocol of the real wrapper.
"""

from collections import Counter
from dataclasses import dataclass

from prefect_sweep.backends.base import (
    Backend,
    Batch,
    Full,
    Member,
    Observation,
    Receipt,
    Unreachable,
)
from prefect_sweep.backends.workspace import Survey
from prefect_sweep.core.admission import Site
from prefect_sweep.core.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.record import parse_record
from prefect_sweep.core.verdict import Presence, Sighting

INTERVAL, GRACE = 10, 20
SUCCESS = parse_record("stage=done\nstatus=0\ntimes=1.0 1.0 0.0")
FAILURE = parse_record("stage=command\nstatus=3")
STOPPED = parse_record("stage=command\nstopped=outside\nstatus=143")


class Violation(AssertionError):
    """A guarantee was broken."""


@dataclass
class Entry:
    """One member of an array, as the scheduler sees it."""

    batch: Batch
    index: int
    native_id: str
    lands: float
    due: float  # when it starts or, if it is running, ends
    state: str = "pending"
    restart: int = 0
    outcome: Outcome | None = None

    @property
    def key(self):
        return self.batch.token, self.index, self.restart

    @property
    def late(self):
        """Whether it surfaced after the driver was entitled to think that it never would."""
        return self.lands - self.batch.created_at >= INTERVAL


class Files:
    """Stands in for the workspace."""

    fetches = False

    def __init__(self, cluster):
        self.cluster = cluster
        self.tickets: dict[str, list[Member]] = {}
        self.claims = {}  # who took each: "wrapper" or "driver"
        self.records = {}  # each with the time from which the driver can see it

    def write(self, batch, members, limits, files):
        self.tickets[batch.token] = list(members)

    def discard(self, batch):
        self.tickets.pop(batch.token, None)

    def survey(self, batch, anew=True):
        survey = Survey()
        for (token, index, restart), taker in self.claims.items():
            if token == batch.token and taker == "wrapper":
                survey.claims.add((index, restart))
                survey.restarts[index] = max(restart, survey.restarts.get(index, 0))
        for (token, index, restart), (_, visible) in self.records.items():
            if token == batch.token and visible <= self.cluster.now:
                survey.exits.add((index, restart))
        return survey

    def fence(self, claims):
        return [
            all(self.claims.setdefault((b.token, m, r), "driver") == "driver" for r in restarts)
            for b, m, restarts, _ in claims
        ]

    def is_full(self, batch):
        return False

    def record(self, batch, member, restart):
        return self.records[batch.token, member, restart][0]

    def scheduler_messages(self, batch, member, attempt):
        return ""

    def failure_log(self, batch, member, attempt, stage):
        return ""


class Cluster(Backend):
    """Stands in for a backend, and checks the guarantees from the outside as jobs run."""

    def __init__(self, random, cap):
        self.random, self.cap = random, cap
        self.now = 1000.0
        self.files = Files(self)
        self.entries: list[Entry] = []
        self.limit = random.choice([None, None, None, 1, 3])
        self.faults = random.randint(0, 5)  # a budget, so that every history can end
        self.seen = Counter()
        self.down_until = 0
        self.arrays = 0
        self.executions = Counter()  # by job and attempt
        self.running, self.succeeded = set(), set()

    def fault(self, name, chance):
        if self.faults and self.random.random() < chance:
            self.faults -= 1
            self.seen[name] += 1
            return True
        return False

    def _listed(self):
        return [entry for entry in self.entries if entry.lands <= self.now]

    def _answer(self):
        if self.fault("outage", 0.03):
            self.down_until = self.now + self.random.uniform(0, 25)
        if self.now < self.down_until:
            raise Unreachable("down")

    def site(self):
        self._answer()
        return Site("model", max_batch=3)

    def render(self, batch, members):
        return {}

    def enforces(self, limit):
        return True

    def submit(self, batch, environment):
        self._answer()
        if self.fault("submit lost", 0.1):
            raise Unreachable("timed out")
        if self.limit and sum(e.state != "ended" for e in self.entries) + batch.size > self.limit:
            self.seen["submit limit"] += 1
            raise Full("limit")
        unclear = self.fault("accepted but timed out", 0.25)
        lands = self.now + (self.random.choice([0, 0, 4, 15, 40]) if unclear else 0)
        self.arrays += 1
        ids = [f"{self.arrays % 2}_{index}" for index in range(batch.size)]
        for index, native_id in enumerate(ids):
            due = lands + self.random.choice([0, 1, 3, 12, 25])
            self.entries.append(Entry(batch, index, native_id, lands, due))
        self.seen["reused id"] += self.arrays > 2
        self.seen["surfaced late"] += self.entries[-1].late
        self._check_cap()
        if unclear:
            raise Unreachable("timed out")
        return Receipt(ids)

    def observe(self, members):
        self._answer()
        observation = Observation()
        wanted = {(batch.token, index) for batch in members for index in members[batch]}
        for entry in self._listed():
            if entry.key[:2] in wanted:
                observation.sightings[entry.key[:2]] = Sighting(
                    Presence.ENDED if entry.state == "ended" else Presence.ACTIVE,
                    State.RUNNING if entry.state == "running" else State.SUBMITTED,
                    outcome=entry.outcome,
                    restarts=entry.restart,
                    native_id=entry.native_id,
                )
        return observation

    def cancel(self, members):
        self._answer()
        for entry in self._listed():
            if entry.state != "ended" and entry.index in members.get(entry.batch, ()):
                self._end(entry, STOPPED, Outcome(State.CANCELLED))

    def pass_time(self, seconds):
        self.now += seconds
        for entry in self._listed():
            if entry.state == "pending" and entry.due <= self.now:
                self._start(entry)
            elif entry.state == "running" and entry.due <= self.now:
                self._finish(entry)
            elif entry.state != "ended" and self.fault("forgotten", 0.01):
                self._end(entry, None)
                self.entries.remove(entry)
            elif entry.state == "ended" and self.random.random() < 0.1:
                self.entries.remove(entry)
        self._check_cap()

    def _job(self, entry):
        return entry.batch.root, self.files.tickets[entry.batch.token][entry.index].job

    def _start(self, entry):
        files, (token, index, restart) = self.files, entry.key
        earlier = [(token, index, r) for r in range(restart)]
        closed = any(files.claims.get(key) == "driver" for key in earlier)
        if closed or token not in files.tickets or entry.key in files.claims:
            entry.state = "ended"
            return
        files.claims[entry.key] = "wrapper"
        if any(files.records.get(key, [None])[0] is SUCCESS for key in earlier):
            files.records[entry.key] = SUCCESS, self.now
            entry.state = "ended"
            return
        job, attempt = self._job(entry), files.tickets[token][index].attempt + restart
        self.executions[job, attempt] += 1
        if self.executions[job, attempt] > 1:
            raise Violation(f"attempt {attempt} of job {job} ran twice")
        if job in self.running or job in self.succeeded:
            raise Violation(f"job {job} ran again, though it was running or had succeeded")
        self.running.add(job)
        entry.state, entry.due = "running", self.now + self.random.choice([0, 2, 8, 15])

    def _finish(self, entry):
        if self.fault("node failure", 0.08):
            self._end(entry, None, failure(Cause.NODE_FAILURE, "node"))
        elif self.fault("requeued", 0.15):
            self._end(entry, self.random.choice([STOPPED, None, SUCCESS]))
            entry.state, entry.restart = "pending", entry.restart + 1
            entry.due = self.now + self.random.choice([0, 12])
        else:
            self._end(entry, FAILURE if self.fault("exit code", 0.1) else SUCCESS)

    def _end(self, entry, record, outcome=None):
        if entry.state == "running":
            self.running.remove(self._job(entry))
            if record is SUCCESS:
                self.succeeded.add(self._job(entry))
            if record:
                lag = self.random.uniform(0, GRACE - 1) if self.fault("late record", 0.1) else 0
                self.files.records[entry.key] = record, self.now + lag
        entry.state, entry.outcome = "ended", outcome

    def _check_cap(self):
        # A submit that surfaces late is fenced off: it queues, but then does nothing.
        queued = sum(e.state != "ended" and not e.late for e in self._listed())
        if self.cap and max(queued, len(self.running)) > self.cap:
            raise Violation(f"{max(queued, len(self.running))} jobs under a cap of {self.cap}")
