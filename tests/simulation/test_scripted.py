"""Histories that are too rare, or too important, to be left to the dice."""

import math
import os

import pytest

from prefect_sweep.backends.workspace import Workspace
from prefect_sweep.core.jobs.lifecycle import Cause, failure
from prefect_sweep.driver.collect import Collector
from tests.simulation.history import History, query
from tests.simulation.model import GRACE, PLAIN, Mode, Violation
from tests.simulation.nodes import SUCCESS, read, write

NODE_FAILURE = failure(Cause.NODE_FAILURE, "node")


def calm_history(mode):
    history = History(0, mode, crash_at=0)
    history.cluster.faults, history.cluster.limit, history.cancels_at = 0, None, None
    return history


def step_until(history, condition):
    driver = history.driver()
    for _ in range(100):
        if condition():
            history.bury()
            return
        driver = history.step(driver)
    pytest.fail("the history never got that far")


def first_to_run(history):
    """Steps until the scheduler starts something, which then runs until it is killed."""

    def running():
        return [entry for entry in history.cluster.entries if entry.state == "running"]

    step_until(history, running)
    entry = running()[0]
    entry.due = math.inf
    return entry


def succeed_unseen(cluster, entry, outcome=None):
    """Ends an entry just after its job has succeeded. Returns the hidden record and its path."""
    _, _, path = entry.process.attempt
    cluster.kill(entry, SUCCESS, outcome)
    record = read(path)
    os.remove(path)
    return path, record


def requeue_after_a_success_that_shows_late():
    """The record shows only once the driver has followed the requeue, whose copy then fails."""
    history = calm_history(PLAIN)
    entry = first_to_run(history)
    path, record = succeed_unseen(history.cluster, entry)
    entry.state, entry.restart = "pending", 1
    step_until(history, lambda: query("SELECT 1 FROM attempts WHERE restart = 1"))
    write(path, record)
    history.cluster.kill(entry, None, NODE_FAILURE)
    history.play()


def test_a_late_success_stands_when_its_requeued_copy_never_starts(monkeypatch):
    requeue_after_a_success_that_shows_late()
    monkeypatch.setattr(Collector, "_earlier_success", lambda *_: None)
    with pytest.raises(Violation, match=r"ran again|was lost"):
        requeue_after_a_success_that_shows_late()


@pytest.mark.parametrize(
    "mode",
    [
        PLAIN,
        Mode(transfer=True, ssh=True),
        Mode(transfer=True),
    ],
    ids=str,
)
def test_a_driver_that_wakes_after_its_sweep_has_ended_starts_nothing(monkeypatch, mode):
    history = calm_history(mode)

    def write_after_another_driver_has_finished(workspace, *arguments):
        monkeypatch.undo()
        history.bury()
        history.play()
        Workspace.write(workspace, *arguments)

    monkeypatch.setattr(Workspace, "write", write_after_another_driver_has_finished)
    history.step(history.driver())
    assert history.ended()
    history.play()


@pytest.mark.parametrize(
    "outcome",
    [None, NODE_FAILURE],
    ids=["for no known cause", "with its node"],
)
def test_a_packed_success_that_shows_late_stands_when_its_worker_dies(outcome):
    history = calm_history(Mode(packed=True))
    cluster, worker = history.cluster, first_to_run(history)
    has_job = f"SELECT 1 FROM attempts WHERE worker = '{worker.process.name}'"
    step_until(history, lambda: query(has_job))
    path, record = succeed_unseen(cluster, worker, outcome)
    cluster.disk.late[path] = record, cluster.now + GRACE - 1
    history.play()


def test_an_attempt_is_kept_when_its_worker_is_stopped_and_then_forgotten():
    history = calm_history(Mode(packed=True, transfer=True))
    cluster = history.cluster
    worker = first_to_run(history)
    (_, number), _, _ = worker.process.attempt
    history.cancel(number)
    step_until(history, lambda: worker.state == "ended")
    cluster.entries.remove(worker)
    history.play()
