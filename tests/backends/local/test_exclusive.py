"""The driver and an exclusive job take turns on the machine."""

import subprocess
import time

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.backends.local.exclusive import Turns
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.driver import loop
from prefect_sweep.driver.step import Driver
from prefect_sweep.driver.watch import Watch
from prefect_sweep.planning.load import load
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import open_store
from tests.harness import wait_until


def test_no_step_of_the_driver_overlaps_an_exclusive_job(tmp_path, monkeypatch):
    log, real_step = tmp_path / "log", Driver.step

    def slow_step(driver, wanted):
        report = real_step(driver, wanted)
        time.sleep(0.05)  # a job that did not wait would have started by now
        with log.open("a") as file:
            file.write("step ")
        return report

    monkeypatch.setenv("PREFECT_SWEEP_HOME", str(tmp_path))
    monkeypatch.setattr(Driver, "step", slow_step)
    monkeypatch.setattr(loop, "_QUIET_PAUSE", 600)
    command = f"printf 'begin ' >> {log}; sleep 0.2; printf 'end ' >> {log}"
    plan = load({"name": "s", "command": command, "repeats": 3, "exclusive": True}, None)
    run = enqueue_sweep(open_store(), plan, secret_from_environment)
    with Watch(open_store(), run, secret_from_environment) as watch:
        watch.finished.result(120)
    assert watch.counts[State.SUCCEEDED] == 3
    # The watch's own arrival may wake the loop once, during the first job.
    assert log.read_text().partition("end ")[2].count("begin end") == 2


def test_a_wrapper_that_is_killed_wakes_the_driver():
    turns = Turns()
    with turns.held_back() as held:
        wrapper = subprocess.Popen(["sleep", "600"], stdin=held)
    assert turns.sleep(0.01)
    wrapper.kill()
    wrapper.wait()
    wait_until(lambda: not turns.sleep(600))
