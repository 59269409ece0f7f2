"""A cluster that misbehaves on purpose, and checks the guarantees from the outside as jobs run.

The driver, its store and its workspace are the product's own. All that lies beyond them is a
model, with a clock that moves only when it is told to and dice that are seeded:

    history.py      plays one history: steps the driver, crashes it, and checks the store
    model.py        the scheduler, which stands in for a backend, and the count of what really ran
    nodes.py        the wrapper and the worker, which read and write real files
    ssh.py          the round trips of the SSH mirror

The scheduler delays submits, times out after accepting them, forgets jobs, requeues them and
reuses ids. Nodes fail, and exit records show late. A `Mode` adds any of four things:

    packed     The scheduler runs workers, and never hears of the jobs. A worker takes jobs from
               packs or, with transfer, is assigned them. It can die or run out of time part way.
    slots      Such a worker runs two jobs at once. One slot can die, or all for lack of memory.
    transfer   As with HTCondor's file transfer, a node works in a sandbox, where it sees no
               claim. Its files come back one by one when it ends, and never if it is evicted.
    ssh        The nodes write to one directory and the driver reads another, which changes only
               when the driver fetches. A round trip can fail before or after it has had effect.

In every mode a `Violation` is raised when an attempt runs twice, a job runs while it is running or
after it has succeeded, the cap is exceeded, a job never ends, a success is lost, or a job is called
a success before its files say so. With transfer, a job has succeeded once its files are back. It is
raised too when a job is blamed for a memory kill that may have been its neighbour's doing.

The model stays within "Where this ends" in `docs/reference/guarantees.md`.
A comment marks each such place.
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from prefect_sweep.backends.base import Backend, Full, Observation, Receipt, Unreachable
from prefect_sweep.backends.batch import Batch, WorkerBatch
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import Presence, SchedulerStatus
from tests.simulation.nodes import (
    KILLED,
    STOPPED,
    SUCCESS,
    Process,
    SharedDisk,
    Worker,
    WorkerWithSlots,
    Wrapper,
)

INTERVAL, GRACE = 10, 20


class Violation(AssertionError):
    """A guarantee was broken."""


@dataclass(frozen=True)
class Mode:
    packed: bool = False
    transfer: bool = False
    ssh: bool = False
    slots: bool = False

    def __str__(self):
        return "-".join(name for name, is_on in vars(self).items() if is_on) or "plain"


PLAIN = Mode()
MODES = [Mode(*choices) for choices in product([False, True], repeat=3)]
MODES += [replace(mode, slots=True) for mode in MODES if mode.packed]


@dataclass(eq=False)
class Entry:
    """One member of an array, as the scheduler sees it."""

    batch: Batch  # with the cluster's paths
    index: int
    native_id: str
    lands: float  # when the scheduler begins to list it
    due: float  # when it starts or, if it is running, makes its next move
    is_delayed: bool  # whether it lands only after its submit has timed out
    state: str = "pending"
    restart: int = 0
    outcome: Outcome | None = None
    process: Process | None = None  # of its latest start
    is_confirmed: bool = False  # whether the driver has asked for it by its id

    @property
    def key(self):
        return self.batch.token, self.index

    @property
    def late(self):
        """Whether it surfaced after the driver was entitled to think that it never would."""
        return self.lands - self.batch.created_at >= INTERVAL


class Cluster(Backend):
    def __init__(self, random, cap, mode):
        self.random, self.cap, self.mode = random, cap, mode
        self.now = 1000.0
        self.disk = SharedDisk()
        self.entries: list[Entry] = []
        self.limit = random.choice([None, None, None, 1, 3])
        self.faults = random.randint(0, 5)  # a budget, so that every history can end
        self.seen = Counter()
        self.down_until = 0
        self.arrays = 0
        self.executions = Counter()  # by job and attempt
        self.running, self.succeeded = set(), set()
        self.killed_together = set()  # the jobs and attempts that shared a memory kill

    # Faults

    def fault(self, name, chance):
        if self.faults and self.random.random() < chance:
            self.faults -= 1
            self.seen[name] += 1
            return True
        return False

    def require_connection(self):
        if self.now < self.down_until:
            raise Unreachable("down")

    def _answer(self):
        if self.fault("outage", 0.03):
            self.down_until = self.now + self.random.uniform(0, 25)
        self.require_connection()

    def record_delay(self):
        """A record that takes longer than `grace` is beyond the guarantees."""
        if self.fault("late record", 0.1):
            return self.random.uniform(0, GRACE - 1)
        return 0

    # What the driver calls

    def site(self):
        self._answer()
        return Site("model", max_batch=3)

    def render(self, batch, members):
        return {"submit.sh": ""}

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
        delay = self.random.choice([0, 0, 4, 15, 40]) if unclear else 0
        lands = self.now + delay
        self.arrays += 1
        ids = [f"{self.arrays % 2}_{index}" for index in range(batch.size)]
        for index, native_id in enumerate(ids):
            due = lands + self.random.choice([0, 1, 3, 12, 25])
            self.entries.append(Entry(batch.there, index, native_id, lands, due, delay > 0))
        if self.arrays > 2:
            self.seen["reused id"] += 1
        if self.entries[-1].late:
            self.seen["surfaced late"] += 1
        self._check_cap()
        if unclear:
            raise Unreachable("timed out")
        return Receipt(ids)

    def observe(self, members):
        self._answer()
        observation = Observation()
        native_ids = by_key(members)
        for entry in self._listed():
            if entry.key in native_ids:
                entry.is_confirmed = native_ids[entry.key] is not None
                observation.statuses[entry.key] = self._status(entry)
        return observation

    def _status(self, entry):
        restarts = entry.restart
        if self.mode.transfer and entry.process:
            restarts = entry.process.restart  # HTCondor counts starts, and not evictions
        return SchedulerStatus(
            Presence.ENDED if entry.state == "ended" else Presence.ACTIVE,
            State.RUNNING if entry.state == "running" else State.SUBMITTED,
            outcome=entry.outcome,
            restarts=restarts,
            host="node" if entry.process else None,
            native_id=entry.native_id,
        )

    def cancel(self, members):
        self._answer()
        unwanted = by_key(members)
        for entry in self._listed():
            if entry.key in unwanted and self._can_be_killed(entry):
                self.kill(entry, STOPPED, Outcome(State.CANCELLED))

    # What happens by itself

    def pass_time(self, seconds, during_step=False):
        self.now += seconds
        self.disk.show_late_records(self.now)
        for entry in self._listed():
            if entry.state == "ended":
                # HTCondor's event log keeps a job that has left the queue.
                if not self.mode.transfer and self.random.random() < 0.1:
                    self.entries.remove(entry)
            elif entry.due > self.now:
                if self._can_be_forgotten(entry) and self.fault("forgotten", 0.01):
                    self.kill(entry, None)
                    self.entries.remove(entry)
            elif entry.state == "running":
                self._go_on(entry)
            elif self._can_start(entry, during_step):
                self._start(entry)
        self._check_cap()

    def _listed(self):
        return [entry for entry in self.entries if entry.lands <= self.now]

    def _can_start(self, entry, during_step):
        """With transfer, a start between a look and its fence is beyond the guarantees."""
        if self.mode.transfer and entry.is_delayed:
            return not during_step
        return True

    def _can_be_killed(self, entry):
        if entry.state == "running":
            return not entry.process.is_returning
        return entry.state == "pending"

    def _can_be_forgotten(self, entry):
        """With transfer, a start of which neither side keeps a trace is beyond the guarantees."""
        if not (self.mode.transfer and entry.process):
            return True
        return self._can_be_killed(entry) and entry.is_confirmed and entry.restart == 0

    def _start(self, entry):
        program = Worker if isinstance(entry.batch, WorkerBatch) else Wrapper
        if entry.batch.request.slots:
            program = WorkerWithSlots
        entry.process = program(self, entry.batch, entry.index, entry.restart)
        entry.state = "running"
        self._move(entry)

    def _go_on(self, entry):
        if not self._can_be_killed(entry):
            self._move(entry)
        elif self.fault("node failure", 0.08):
            self.kill(entry, None, failure(Cause.NODE_FAILURE, "node"))
        elif self.mode.slots and entry.process.attempts and self.fault("memory kill", 0.2):
            if len(entry.process.attempts) > 1:
                self.killed_together.update(each[:2] for each in entry.process.attempts)
            record = self.random.choice([STOPPED, KILLED, None])
            self.kill(entry, record, failure(Cause.OUT_OF_MEMORY, "memory"))
        elif self.fault("requeued", 0.15):
            self.kill(entry, self.random.choice([STOPPED, None, SUCCESS]))
            entry.state, entry.restart = "pending", entry.restart + 1
            entry.due = self.now + self.random.choice([0, 12])
        else:
            self._move(entry)

    def _move(self, entry):
        seconds = next(entry.process.moves, None)
        if seconds is None:
            entry.state = "ended"
        else:
            entry.due = self.now + seconds

    def kill(self, entry, record, outcome=None):
        if entry.state == "running":
            entry.process.kill(record)
        entry.state, entry.outcome = "ended", outcome

    # What really ran

    def job_name(self, root, number):
        """The same for a run's directory on the cluster as for its mirror."""
        return f"/{Path(root).name}", number

    def attempt_began(self, job, attempt):
        self.executions[job, attempt] += 1
        if self.executions[job, attempt] > 1:
            raise Violation(f"attempt {attempt} of job {job} ran twice")
        if job in self.running or job in self.succeeded:
            raise Violation(f"job {job} ran again, though it was running or had succeeded")
        self.running.add(job)

    def attempt_ended(self, job, succeeded):
        self.running.remove(job)
        if succeeded:
            self.succeeded.add(job)

    def _check_cap(self):
        # A submit that surfaces late is fenced off: it queues, but then does nothing.
        queued = sum(e.state != "ended" and not e.late for e in self._listed())
        working = sum(e.state == "running" and bool(e.process.attempts) for e in self.entries)
        if self.cap and max(queued, working) > self.cap:
            raise Violation(f"{max(queued, working)} jobs under a cap of {self.cap}")


def by_key(members):
    """The ids that the driver knows, by token and index."""
    return {
        (batch.token, index): native_id
        for batch, native_ids in members.items()
        for index, native_id in native_ids.items()
    }
