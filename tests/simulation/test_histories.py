import math

import pytest
from loguru import logger

from prefect_sweep.core.lifecycle import Cause, failure
from prefect_sweep.steps import submit
from prefect_sweep.steps.collect import Collection
from tests.harness import FULL
from tests.simulation.history import History, database, explore, restore, snapshot
from tests.simulation.model import SUCCESS, Cluster, Violation

SHARDS, EACH = (100, 1000) if FULL else (4, 500)
MISHAPS = {
    "crash",
    "seeds crashed at every boundary",
    "stale driver",
    "cancel",
    "outage",
    "submit lost",
    "submit limit",
    "accepted but timed out",
    "surfaced late",
    "forgotten",
    "requeued",
    "reused id",
    "node failure",
    "exit code",
    "late record",
}


@pytest.fixture(autouse=True)
def quiet():
    logger.disable("prefect_sweep")
    yield
    logger.enable("prefect_sweep")


@pytest.mark.parametrize("shard", range(SHARDS))
def test_no_attempt_runs_twice_every_job_ends_and_the_cap_holds(shard):
    tally = explore(shard * 10_000, EACH)
    assert tally["histories"] >= EACH
    assert set(tally) >= MISHAPS


def requeue_after_a_success_that_shows_late():
    """The record shows only once the driver has followed the requeue, whose copy then fails."""
    history = History(0, crash_at=0)
    cluster, driver = history.cluster, history.driver()
    cluster.faults, cluster.limit, history.cancels_at = 0, None, None
    while not (running := [entry for entry in cluster.entries if entry.state == "running"]):
        driver = history.step(driver)
    entry, key = running[0], running[0].key
    cluster._end(entry, SUCCESS)
    del cluster.files.records[key]
    entry.state, entry.restart, entry.due = "pending", 1, math.inf
    while not database()[0].execute("SELECT 1 FROM attempts WHERE restart = 1").fetchall():
        driver = history.step(driver)
    cluster.files.records[key] = SUCCESS, cluster.now
    cluster._end(entry, None, failure(Cause.NODE_FAILURE, "node"))
    history.bury()
    history.play()


def test_a_late_success_stands_when_its_requeued_copy_never_starts(monkeypatch):
    requeue_after_a_success_that_shows_late()
    monkeypatch.setattr(Collection, "_earlier_success", lambda *_: None)
    with pytest.raises(Violation, match=r"ran again|was lost"):
        requeue_after_a_success_that_shows_late()


def test_it_turns_red_without_the_token_lookup(monkeypatch):
    observe = Cluster.observe

    def by_id_alone(self, members):
        known = {b: {i: n for i, n in ids.items() if n} for b, ids in members.items()}
        return observe(self, known)

    monkeypatch.setattr(Cluster, "observe", by_id_alone)
    with pytest.raises(Violation):
        explore(0, 500)


def test_it_turns_red_without_the_early_commit(monkeypatch):
    """An intent that is committed only after its submit is gone if the driver dies before that."""
    reserve, send, uncommitted = submit.reserve, submit.send, []

    def reserve_later(*arguments):
        uncommitted[:] = [snapshot()]
        intent = reserve(*arguments)
        if intent is None:
            uncommitted.clear()
        return intent

    def send_then_commit(*arguments):
        try:
            accepted = send(*arguments)
        except Exception:
            uncommitted.clear()
            raise
        uncommitted.clear()
        return accepted

    class Forgetful(History):
        def sleep(self):
            pass

        def crashed(self):
            if uncommitted:
                restore(uncommitted.pop())
            super().crashed()

    monkeypatch.setattr(submit, "reserve", reserve_later)
    monkeypatch.setattr(submit, "send", send_then_commit)
    with pytest.raises(Violation, match=r"ran twice|under a cap"):
        explore(0, 500, Forgetful)
