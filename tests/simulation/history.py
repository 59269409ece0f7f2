"""Plays the real driver and store against the model, crashing the driver on the way.

A history is all that happens to one or two small sweeps, and follows from its seed and its mode.
A boundary is the moment before or after a commit or an outside call. At any boundary time may
pass, the driver may die, or it may sleep for so long that another takes over.
"""

import atexit
import os
import shutil
import sqlite3
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import cache
from random import Random

from sqlalchemy import StaticPool, create_engine, select, update

from prefect_sweep.backends.workspace import Workspace
from prefect_sweep.core.jobs.lifecycle import State, Stop
from prefect_sweep.core.points.expansion import make_point
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.step import Driver
from prefect_sweep.node import layout
from prefect_sweep.store import Store, holders, job_changes, merge, runs, tables
from tests.simulation.model import GRACE, INTERVAL, PLAIN, Cluster, Violation
from tests.simulation.ssh import ModelMirror

OUTSIDE_CALLS = {"site", "submit", "observe", "cancel", "write", "discard", "fence"}
NO_SUCH_PROCESS = 2**22 + 1
MOST_STEPS = 400
WORKERS = 2


class Crash(BaseException):
    pass


class Boundaries:
    """Wraps a backend or a workspace, so that things can happen around each outside call."""

    def __init__(self, inner, history):
        self._inner, self._history = inner, history

    def __getattr__(self, name):
        method = getattr(self._inner, name)
        if name not in OUTSIDE_CALLS:
            return method

        def call(*arguments):
            with self._history.outside_call():
                return method(*arguments)

        return call


class MemoryStore(Store):
    """Keeps one connection open, since opening one for each transaction takes most of its time."""

    def __init__(self):
        self.raw = sqlite3.connect(":memory:", isolation_level=None)
        self.raw.execute("PRAGMA foreign_keys = ON")
        engine = create_engine("sqlite://", creator=lambda: self.raw, poolclass=StaticPool)
        Store(engine, "memory").upgrade()
        super().__init__(engine, "memory")
        self.connection = engine.connect()

    @contextmanager
    def read(self):
        yield self.connection

    @contextmanager
    def write(self):
        self.raw.execute("BEGIN")
        with self.raw:  # commits, or rolls back after an exception
            yield self.connection


class CommitBoundaries(Store):
    """Wraps the store, so that things can happen around each commit."""

    def __init__(self, inner, history):
        super().__init__(inner.engine, inner.label)
        self._inner, self._history = inner, history

    def read(self):
        return self._inner.read()

    @contextmanager
    def write(self):
        self._history.boundary()
        changes_before = self._inner.raw.total_changes
        with self._inner.write() as connection:
            yield connection
        if self._inner.raw.total_changes > changes_before:
            self._history.crash_point()
        self._history.boundary()


@cache
def database():
    """One store for all histories, since compiling its statements is slow."""
    return MemoryStore()


@cache
def scratch():
    """One directory for all histories of this process, in memory where that is possible."""
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    directory = tempfile.mkdtemp(prefix="sweep-simulation-", dir=parent)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def clear_scratch():
    """Leaves the node's scripts, which are the same in every history."""
    for side in os.scandir(scratch()):
        for run in os.scandir(side):
            for name in (layout.BATCHES, layout.JOBS, layout.POOLS):
                shutil.rmtree(f"{run.path}/{name}", ignore_errors=True)


def backend_of(mode, cap):
    backend = {"type": "slurm", "max_jobs": cap, "poll_interval": INTERVAL, "grace": GRACE}
    if mode.transfer:
        backend["type"] = "htcondor"
    if mode.packed:
        backend["workers"] = {"count": WORKERS, "slots": 2 if mode.slots else None}
    if mode.ssh:
        backend["ssh"] = "model.invalid"
    return backend


@cache
def enqueued(sweeps, mode=PLAIN):
    """The image of a store that holds these sweeps, each given as its jobs, cap and retries."""
    store = database()
    store.raw.execute("DELETE FROM runs")
    store.raw.execute("DELETE FROM sqlite_sequence")
    with store.write() as connection:
        for index, (jobs, cap, retries) in enumerate(sweeps):
            backend = backend_of(mode, cap)
            spec = Sweep(
                command="x", parameters={"n": list(range(jobs))}, retries=retries, backend=backend
            )
            run_id = runs.add(
                connection,
                owner="owner",
                name=str(index),
                number=1,
                target="model",
                cluster="model",
                spec=StoredPlan.of(spec).encode(),
                environment="{}",
                directory=f"{scratch()}/here/run{index + 1}",
                remote=f"{scratch()}/there/run{index + 1}" if mode.ssh else None,
                priority=index,
                created_at=0,
            )
            grid = ({"n": n} for n in spec.listed["n"])
            points = [make_point(spec, spec.backend, point, None, {}).encode() for point in grid]
            merge.add_missing(connection, run_id, points, [1], 0)
    return snapshot()


def snapshot():
    image = sqlite3.connect(":memory:")
    database().raw.backup(image)
    return image


def restore(image):
    image.backup(database().raw)


def query(statement):
    return database().raw.execute(statement).fetchall()


class History:
    """With `crash_at`, the driver dies at that crash point alone. Otherwise at random boundaries.

    A crash point follows each outside call, and each commit that changes something. Dying at any
    other boundary would leave behind the same as dying at the crash point before it.
    """

    def __init__(self, seed, mode=PLAIN, crash_at=None):
        self.random = random = Random(seed)
        self.crash_at, self.crash_points = crash_at, 0
        self.mishaps = random.randint(1, 4) if crash_at is None else 0
        cap, retries = random.choice([None, 2, 2, 3]), random.choice([None, 1])
        sizes = random.choice([(2,), (3,), (4,), (2, 1), (2, 2)])
        clear_scratch()
        restore(enqueued(tuple((jobs, cap, retries) for jobs in sizes), mode))
        self.wanted = dict.fromkeys(range(1, len(sizes) + 1), True)
        self.cluster = Cluster(random, cap, mode)
        self.store = database()
        if mode.ssh:
            workspace = ModelMirror(self.cluster, self.outside_call)
        else:
            workspace = Boundaries(Workspace(), self)
        self.context = DriverContext(
            CommitBoundaries(self.store, self),
            Boundaries(self.cluster, self),
            workspace=workspace,
            clock=lambda: self.cluster.now,
        )
        self.asleep = False
        self.cancels_at = random.randint(0, 30)

    def driver(self):
        return Driver(self.context, "owner", "model", "model")

    @contextmanager
    def outside_call(self):
        self.boundary()
        try:
            yield
        except Exception:
            self.crash_point()
            self.boundary()
            raise
        self.crash_point()
        self.boundary()

    def crash_point(self):
        self.crash_points += 1
        if self.crash_points == self.crash_at:
            raise Crash

    def boundary(self):
        # Workers take packs in the order of their times, and a tie would go by the random token.
        self.cluster.now += 0.00001
        dice = self.random.random()
        if dice < 0.15:
            self.cluster.pass_time(0.05, during_step=True)
        elif dice < 0.19 and self.mishaps:
            self.mishaps -= 1
            if dice < 0.18 or not self.can_sleep():
                raise Crash
            self.sleep()

    def can_sleep(self):
        return not self.asleep

    def sleep(self):
        """The laptop's lid closes. Another driver takes over, and then the first goes on."""
        self.cluster.seen["stale driver"] += 1
        self.asleep = True
        self.cluster.pass_time(holders.LEASE_SECONDS + 1, during_step=True)
        other = self.driver()
        for _ in range(self.random.randint(1, 3)):
            other = self.step(other)
        self.asleep = False
        self.bury()

    def step(self, driver):
        """Returns the driver for the next step, which is a new one after a crash."""
        try:
            report = driver.step(self.wanted)
            if report.errors:
                raise next(iter(report.errors.values()))
        except Crash:
            self.crashed()
            driver = self.driver()
        self.check_successes()
        self.cluster.pass_time(self.random.choice([0, 4, 10, 11, 15]), during_step=self.asleep)
        return driver

    def crashed(self):
        self.cluster.seen["crash"] += 1
        self.bury()

    def bury(self):
        """Makes the lease's holder a process of this host that has died."""
        host = holders.new_name().split()[0]
        with self.store.write() as connection:
            connection.execute(
                update(tables.runs), {"lease_holder": f"{host} {NO_SUCH_PROCESS} 0 x"}
            )

    def cancel(self, job):
        """Cancels a job of the first sweep."""
        self.cluster.seen["cancel"] += 1
        with self.store.write() as connection:
            job_changes.stop(connection, 1, [job], Stop.CANCEL)

    def play(self):
        driver = self.driver()
        for number in range(MOST_STEPS):
            if number == self.cancels_at:
                self.cancel(1)
            driver = self.step(driver)
            if not self.cluster.running and self.ended():
                break
        else:
            raise Violation("a job never ended")
        # Whatever is still on its way to the scheduler must do nothing when it gets there.
        before = self.cluster.executions.total()
        for _ in range(3):
            self.cluster.pass_time(50)
        if self.cluster.executions.total() != before:
            raise Violation("a job ran after its sweep had ended")
        self.compare_with_store()
        self.check_blame()
        return self

    def ended(self):
        return not query(
            "SELECT 1 FROM jobs WHERE state = 'waiting' "
            "UNION SELECT 1 FROM attempts WHERE live UNION SELECT 1 FROM workers"
        )

    def check_successes(self):
        """From the moment that the store says so, a job's output must be where a user looks."""
        for (directory,) in query("SELECT directory FROM attempts WHERE state = 'succeeded'"):
            if not os.path.exists(f"{directory}/{layout.STDOUT}"):
                attempt = directory.removeprefix(scratch())
                raise Violation(f"{attempt} is called a success without its files")

    def check_blame(self):
        blamed = query(
            "SELECT jobs.run_id, jobs.number, attempts.number FROM attempts "
            "JOIN jobs ON jobs.id = job_id WHERE attempts.cause = 'out_of_memory'"
        )
        for run, job, attempt in blamed:
            if ((f"/run{run}", job), attempt) in self.cluster.killed_together:
                raise Violation(f"job {job} is blamed for a memory kill beside another")

    def compare_with_store(self):
        with self.store.read() as connection:
            rows = connection.execute(select(tables.jobs)).all()
        for row in rows:
            job = f"/run{row.run_id}", row.number
            ran = [attempt for of, attempt in self.cluster.executions if of == job]
            if row.state not in (State.SUCCEEDED, State.FAILED, State.CANCELLED):
                raise Violation(f"job {job} is left {row.state}")
            if row.state == State.SUCCEEDED and job not in self.cluster.succeeded:
                raise Violation(f"job {job} is called a success without evidence")
            if row.state == State.FAILED and job in self.cluster.succeeded:
                raise Violation(f"the success of job {job} was lost")
            if max(ran, default=0) > row.attempts:
                raise Violation(f"job {job} ran more often than the store knows")


def play(seed, mode, crash_at=None, history=History):
    try:
        return history(seed, mode, crash_at).play()
    except Exception as error:
        error.add_note(f"to replay: History({seed}, {mode!r}, crash_at={crash_at}).play()")
        raise


def explore(mode, first_seed, count, history=History):
    """Plays at least this many histories, and returns a tally of what happened in them.

    Every fiftieth seed is played once for each of its crash points, crashing there.
    """
    tally, seed = Counter(), first_seed
    while tally["histories"] < count:
        crashes = [None]
        if seed % 50 == 0:
            crashes = range(1, play(seed, mode, 0, history).crash_points + 1)
            tally["seeds crashed at every point"] += 1
        for crash_at in crashes:
            tally += play(seed, mode, crash_at, history).cluster.seen
            tally["histories"] += 1
        seed += 1
    return tally
