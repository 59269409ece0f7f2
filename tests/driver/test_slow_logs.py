import signal
from contextlib import suppress

import psutil
import pytest

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.core.jobs.lifecycle import Stop
from prefect_sweep.driver import attempt_files, reading_budget
from prefect_sweep.service import advance
from prefect_sweep.store import job_changes, open_store
from tests.harness import SLURM, wait_until


@pytest.fixture
def step(user, monkeypatch):
    """Takes one step in this process, for four jobs that have ended unobserved."""
    spec = user.spec(command="echo 7", repeats=4, metrics={"n": r"\d"}, backend=SLURM)
    user.sweep("run", spec, "--detach")
    wait_until(lambda: len(list(user.home.rglob("*.exit"))) == 4 and not user.queued())
    monkeypatch.setenv("PREFECT_SWEEP_HOME", str(user.home))

    def step():
        assert advance.advance_runs(open_store(None), secret_from_environment).errors == []
        return user.states().count("succeeded")

    return step


@pytest.mark.slurm
def test_logs_wait_when_the_time_for_reading_is_spent_but_a_stop_does_not(user, step, monkeypatch):
    monkeypatch.setattr(reading_budget, "TOTAL_SECONDS", 0)
    assert [step(), step()] == [1, 2]
    with open_store(None).write() as connection:
        job_changes.stop(connection, user.query("SELECT id FROM runs")[0][0], None, Stop.CANCEL)
    assert step() == 4
    assert ["metrics unread" in (job["message"] or "") for job in user.jobs()].count(True) == 1
    user.sweep("retry", "s", "--reprocess")
    assert user.results()[0]["metrics"]["n"]["samples"] == [7] * 4


@pytest.mark.slurm
def test_an_unexpected_error_in_reading_becomes_the_jobs_message(user, step, monkeypatch):
    def broken(*_):
        raise MemoryError

    monkeypatch.setattr(attempt_files, "read_metrics", broken)
    assert step() == 4
    assert user.jobs()[0]["message"] == "files that could not be read: MemoryError"


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(15, marks=pytest.mark.full)])
def test_a_signal_ends_a_run_whose_regex_is_endless(user, number):
    spec = user.spec(command=f"echo {'a' * 80}b", metrics={"slow": "(?:a|aa)+$"})
    run = user.start("run", spec)

    def searching():
        # The job's wrapper may be a zombie by now, whose command line cannot be read.
        for child in psutil.Process(run.pid).children():
            with suppress(psutil.NoSuchProcess):
                if "cpu_limit.py" in " ".join(child.cmdline()):
                    return True
        return False

    wait_until(searching)
    run.send_signal(number)
    run.wait(60)
    assert "Traceback" not in run.output()
    assert "its regex took too long" in user.sweep("run", spec).stderr


def test_regions_in_a_folder_whose_name_is_not_utf8_are_stored(user, store_url):
    user.env["PREFECT_SWEEP_STORE_URL"] = store_url
    command = r"d=d$'\xe9'; mkdir $d; echo 1:0.5 > $d/a_run_time_result.txt"
    command += "; echo x > $d/b_run_time_result.txt; echo 1 > total_runtime.txt"
    run = user.sweep("run", user.spec(command=command, regions=True))
    assert r"no regions in d\xe9/b_run_time_result.txt" in run.stderr
    assert r"d\xe9/a.c" in user.sweep("results", "s", "--regions").stdout
