import pytest
from loguru import logger

from prefect_sweep.steps import submit
from tests.harness import FULL
from tests.simulation.history import History, explore, restore, snapshot
from tests.simulation.model import Cluster, Violation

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


@pytest.mark.parametrize("seed", [360042, 600358])
def test_a_late_success_stands_when_its_requeued_copy_never_starts(seed):
    assert History(seed).play().cluster.seen.keys() >= {"requeued", "late record"}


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
