"""Plays the real driver and store against the model, crashing the driver on the way."""

import sqlite3
from collections import Counter
from contextlib import contextmanager
from functools import cache
from random import Random

from sqlalchemy import StaticPool, create_engine, select, update

from prefect_sweep.core.expansion import make_point
from prefect_sweep.core.lifecycle import State, Stop
from prefect_sweep.core.spec import Sweep
from prefect_sweep.driver import Driver
from prefect_sweep.steps import World
from prefect_sweep.store import Store, holders, merge, requests, runs, tables
from tests.simulation.model import GRACE, INTERVAL, Cluster, Violation

OUTSIDE_CALLS = {"site", "submit", "observe", "cancel", "write", "discard", "fence"}
NO_SUCH_PROCESS = 2**22 + 1
MOST_STEPS = 400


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
            self._history.boundary()
            try:
                return method(*arguments)
            finally:
                self._history.boundary()

        return call


class CommitBoundaries(Store):
    history = None

    @contextmanager
    def write(self):
        self.history.boundary()
        with super().write() as connection:
            yield connection
        self.history.boundary()


@cache
def database():
    """One engine for all histories, since compiling its statements is the slow part."""
    raw = sqlite3.connect(":memory:", isolation_level=None)
    raw.execute("PRAGMA foreign_keys = ON")
    engine = create_engine("sqlite://", creator=lambda: raw, poolclass=StaticPool)
    plain = Store(engine, "memory")
    plain.upgrade()
    return raw, plain


@cache
def enqueued(sweeps):
    """The image of a store that holds these sweeps."""
    raw, store = database()
    raw.execute("DELETE FROM runs")
    raw.execute("DELETE FROM sqlite_sequence")
    with store.write() as connection:
        for name, (jobs, cap, retries) in enumerate(sweeps):
            backend = {"type": "slurm", "max_jobs": cap, "poll_interval": INTERVAL, "grace": GRACE}
            spec = Sweep(
                command="x", parameters={"n": range(jobs)}, retries=retries, backend=backend
            )
            run_id = runs.add(
                connection,
                owner="owner",
                name=str(name),
                number=1,
                target="slurm",
                cluster="model",
                spec=spec.model_dump_json(),
                environment="{}",
                directory=f"/run{name + 1}",
                priority=name,
                created_at=0,
            )
            grid = ({"n": n} for n in spec.listed["n"])
            points = [make_point(spec, spec.backend, point, None, {}) for point in grid]
            merge.add_missing(connection, run_id, points, [1], 0)
    return snapshot()


def snapshot():
    image = sqlite3.connect(":memory:")
    database()[0].backup(image)
    return image


def restore(image):
    image.backup(database()[0])


class History:
    """With `crash_at`, the driver dies at that boundary alone. Otherwise at random ones."""

    def __init__(self, seed, crash_at=None):
        self.random = random = Random(seed)
        self.crash_at, self.boundaries = crash_at, 0
        self.mishaps = random.randint(1, 4) if crash_at is None else 0
        cap, retries = random.choice([None, 2, 2, 3]), random.choice([None, 1])
        sizes = random.choice([(2,), (3,), (4,), (2, 1), (2, 2)])
        restore(enqueued(tuple((jobs, cap, retries) for jobs in sizes)))
        self.wanted = dict.fromkeys(range(1, len(sizes) + 1), True)
        self.cluster = Cluster(random, cap)
        self.store = database()[1]
        watched = CommitBoundaries(self.store.engine, "memory")
        watched.history = self
        backend, files = Boundaries(self.cluster, self), Boundaries(self.cluster.files, self)
        self.world = World(watched, backend, workspace=files, clock=lambda: self.cluster.now)
        self.asleep = False
        self.cancels_at = random.randint(0, 30)

    def driver(self):
        return Driver(self.world, "owner", "slurm", "model")

    def boundary(self):
        self.boundaries += 1
        if self.boundaries == self.crash_at:
            raise Crash
        dice = self.random.random()
        if dice < 0.15:
            self.cluster.pass_time(0.05)
        elif dice < 0.19 and self.mishaps:
            self.mishaps -= 1
            if dice < 0.18 or self.asleep:
                raise Crash
            self.sleep()

    def sleep(self):
        """The laptop's lid closes. Another driver takes over, and then the first goes on."""
        self.cluster.seen["stale driver"] += 1
        self.asleep = True
        self.cluster.pass_time(holders.LEASE_SECONDS + 1)
        other = self.driver()
        for _ in range(self.random.randint(1, 3)):
            other = self.step(other)
        self.asleep = False
        self.bury()

    def step(self, driver):
        try:
            report = driver.step(self.wanted)
            for error in report.errors.values():
                raise error
        except Crash:
            self.crashed()
            driver = self.driver()
        self.cluster.pass_time(self.random.choice([0, 4, 10, 11, 15]))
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

    def play(self):
        driver = self.driver()
        for number in range(MOST_STEPS):
            if number == self.cancels_at:
                self.cluster.seen["cancel"] += 1
                with self.store.write() as connection:
                    requests.stop(connection, 1, [1], Stop.CANCEL)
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
        return self

    def ended(self):
        left = "SELECT 1 FROM jobs WHERE state = 'waiting' UNION SELECT 1 FROM attempts WHERE live"
        return not database()[0].execute(left).fetchall()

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


def explore(first_seed, count, history=History):
    """Plays at least this many histories, and returns a tally of what happened in them.

    Every fiftieth seed is played once for each of its boundaries, crashing there.
    """
    tally, seed = Counter(), first_seed
    while tally["histories"] < count:
        crashes = [None]
        if seed % 50 == 0:
            crashes = range(1, history(seed, crash_at=0).play().boundaries + 1)
            tally["seeds crashed at every boundary"] += 1
        for crash_at in crashes:
            try:
                tally += history(seed, crash_at).play().cluster.seen
            except Exception as error:
                error.add_note(f"to replay: History({seed}, crash_at={crash_at}).play()")
                raise
            tally["histories"] += 1
        seed += 1
    return tally
