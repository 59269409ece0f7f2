"""A watch follows the store. Here the driver's step does nothing, and the test moves the jobs."""

from concurrent.futures import wait

import pytest
from sqlalchemy import update

from prefect_sweep import SweepError
from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.driver import loop
from prefect_sweep.driver.state import StepReport
from prefect_sweep.driver.step import Driver
from prefect_sweep.driver.watch import Abandoned, Watch
from prefect_sweep.planning.load import load
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import open_store, runs
from prefect_sweep.store.faults import StoreUnavailable
from prefect_sweep.store.tables import jobs
from tests.harness import wait_until


class Scene:
    def __init__(self, store):
        self.store = store
        self.steps = []  # the driver of each, and what it was asked to do
        self.errors = {}
        self.outages = 0

    def step(self, driver, wanted):
        self.steps.append((driver, dict(wanted)))
        if self.outages:
            self.outages -= 1
            raise StoreUnavailable("locked")
        return StepReport(changed=True, errors=dict(self.errors))

    def watch(self, name="s", **options):
        plan = load({"name": name, "command": "true", "repeats": 2}, None)
        run = enqueue_sweep(self.store, plan, secret_from_environment)
        return Watch(self.store, run, secret_from_environment, **options)

    def move(self, watch, job, state, attempts=1):
        with self.store.write() as connection:
            revision = runs.revise(connection, watch.run.id)
            chosen = update(jobs).filter_by(run_id=watch.run.id, number=job)
            connection.execute(chosen.values(state=state, attempts=attempts, revision=revision))

    def let_it_step(self):
        seen = len(self.steps)
        wait_until(lambda: len(self.steps) > seen + 1)


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_SWEEP_HOME", str(tmp_path))
    scene = Scene(open_store())
    monkeypatch.setattr(Driver, "step", lambda driver, wanted: scene.step(driver, wanted))
    return scene


def test_it_finishes_when_the_last_job_has_ended(scene):
    with scene.watch() as watch:
        scene.move(watch, 1, State.SUCCEEDED)
        scene.let_it_step()
        assert not watch.finished.done()
        scene.move(watch, 2, State.FAILED)
        watch.finished.result(60)
        assert (watch.counts[State.SUCCEEDED], watch.counts[State.FAILED]) == (1, 1)


@pytest.mark.parametrize(
    ("state", "attempts", "another_follows"),
    [
        (State.SUCCEEDED, 1, False),
        (State.CANCELLED, 0, False),
        (State.WAITING, 1, True),
        (State.SUCCEEDED, 2, True),  # the retry was over before anyone looked
    ],
)
def test_an_attempts_end_says_whether_another_follows(scene, state, attempts, another_follows):
    with scene.watch() as watch:
        end = watch.attempt_end(1, 1)
        scene.move(watch, 1, State.RUNNING)
        scene.let_it_step()
        assert not end.done()
        scene.move(watch, 1, state, attempts)
        assert end.result(60) is another_follows


def test_an_attempt_that_ended_before_anyone_waited_is_told_too(scene):
    with scene.watch() as watch:
        scene.move(watch, 1, State.SUCCEEDED)
        scene.let_it_step()
        assert watch.attempt_end(1, 1).result(60) is False


def test_closing_it_abandons_those_who_wait(scene):
    with scene.watch() as watch:
        end = watch.attempt_end(1, 1)
    for future in (end, watch.finished, watch.attempt_end(2, 1)):
        assert isinstance(future.exception(60), Abandoned)


def test_watches_at_one_target_share_a_driver_and_only_some_submit(scene):
    with scene.watch("a") as first, scene.watch("b", submit=False) as second:
        scene.let_it_step()
        assert scene.steps[-1][1] == {first.run.id: True, second.run.id: False}
    assert len({driver for driver, _ in scene.steps}) == 1


def test_one_runs_error_ends_only_its_own_watch(scene):
    with scene.watch("a") as first, scene.watch("b") as second:
        scene.errors = {first.run.id: SweepError("broken")}
        assert str(first.finished.exception(60)) == "broken"
        scene.let_it_step()
        assert not second.finished.done()
        assert scene.steps[-1][1] == {second.run.id: True}


def test_a_store_that_is_locked_for_a_while_is_waited_for(scene):
    scene.outages = 3
    with scene.watch() as watch:
        for job in (1, 2):
            scene.move(watch, job, State.SUCCEEDED)
        assert wait([watch.finished], 60).done
        assert (watch.error, scene.outages) == (None, 0)


def test_a_deleted_run_ends_its_watch(scene):
    with scene.watch() as watch:
        with scene.store.write() as connection:
            runs.remove(connection, watch.run)
        assert "was deleted" in str(watch.finished.exception(60))


def test_the_loop_ends_without_a_last_pause_when_its_last_watch_is_closed(scene, monkeypatch):
    monkeypatch.setattr(loop, "_SHORTEST_PAUSE", 600)
    monkeypatch.setattr(loop, "_LONGEST_LOCAL_PAUSE", 600)
    with scene.watch() as watch:
        wait_until(lambda: scene.steps)
    assert not watch._loop._thread.is_alive()
