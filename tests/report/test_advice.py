"""The advice after a failure fits its cause."""

import pytest

from prefect_sweep.core.jobs.lifecycle import Cause
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.report.advice import Rerun, next_step, remedy_for

RETRY, RUN = "prefect-sweep retry s", "prefect-sweep run s.yaml"


def advice(cause, exit_code=None, arguments=("s.yaml",), appended=False):
    requests = [Request(memory=512, time=60), Request(memory=1024, time=30)]
    return next_step(
        remedy_for(cause, exit_code), Rerun("s", arguments, is_appended=appended), requests
    )


@pytest.mark.parametrize(
    ("arguments", "appended"), [(["s.yaml"], False), ([], False), (["s.yaml"], True)]
)
def test_retry_is_suggested_only_for_faults_outside_the_job(arguments, appended):
    retried = {cause for cause in Cause if advice(cause, 1, arguments, appended) == RETRY}
    assert retried == {Cause.NODE_FAILURE, Cause.PREEMPTED, Cause.LOST, Cause.SIGNAL}


@pytest.mark.parametrize(
    ("cause", "exit_code", "step"),
    [
        (None, None, RETRY),
        (Cause.SIGNAL, 143, RETRY),
        (Cause.PREEMPTED, 137, RETRY),
        (Cause.SIGNAL, 139, f"mend the program, then {RUN}"),
        (Cause.SIGNAL, 134, f"mend the program, then {RUN}"),
        (Cause.SIGNAL, 137, f"{RUN} --set resources.memory=2GB"),
        (Cause.BUILD, 137, f"{RUN} --set resources.memory=2GB"),
        (Cause.TIME_LIMIT, 137, f"{RUN} --set resources.time=2m"),
        (Cause.EXIT_CODE, 126, f"mend the spec, then {RUN}"),
    ],
)
def test_the_next_step_follows_from_the_cause_and_the_status(cause, exit_code, step):
    assert advice(cause, exit_code) == step


def test_a_call_from_python_is_told_what_to_ask_for():
    step = advice(Cause.OUT_OF_MEMORY, arguments=[])
    assert step == "set `resources.memory` to 2GB, then repeat the call"


def test_a_sweep_that_is_appended_to_is_never_told_a_run_that_would_drop_its_points():
    for cause in Cause:
        assert RUN not in advice(cause, 1, appended=True)


def test_a_crash_and_a_stop_get_their_own_advice_after_the_run_and_in_its_status(user):
    spec = user.spec(command="kill -{{ how }} $BASHPID", parameters={"how": ["SEGV", "TERM"]})
    for said in (user.sweep("run", spec, expect=1), user.sweep("status", "s")):
        _, crash, stop = said.stderr.split("  signal  1 job")
        assert "prefect-sweep shell s 1" in crash
        assert RETRY not in crash
        assert RETRY in stop
