"""The warning before the time limit reaches the program that saves, and kills none of its helpers.

Each job asks its wrapper for the warning once it is ready for it, so nothing here rests on timing.
"""

import sys

import pytest

from prefect_sweep.backends.workspace import Limits
from tests.node.on_node import recipe, run

pytestmark = pytest.mark.usefixtures("bash")

SOLVER = """
import multiprocessing, os, signal, sys, time
from concurrent.futures import ProcessPoolExecutor

if __name__ == "__main__":
    warned = []
    signal.signal(signal.SIGUSR1, lambda *_: warned.append(True))
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    step = (lambda: pool.submit(time.sleep, 0.1).result()) if "pool" in sys.argv else lambda: None
    step()
    os.kill(int(os.environ["WRAPPER"]), signal.SIGUSR1)
    while not warned:
        time.sleep(0.02)
    step()
    time.sleep(0.2)
    print("saving", flush=True)
    open("saved", "w").close()
    sys.exit(0 if "finishes" in sys.argv else 1)
"""
# Asks from a process of its own, once `sleep` is there to be killed.
ASK = "(until ps -o comm= -g $SESSION | grep -qx idle; do sleep 0.02; done; kill -USR1 $WRAPPER) &"


def warned(tmp_path, command, setup=()):
    (tmp_path / "solver.py").write_text(SOLVER)
    (tmp_path / "idle").symlink_to("/bin/sleep")
    env = {"SOLVE": f"{sys.executable} {tmp_path}/solver.py", "IDLE": f"{tmp_path}/idle 600"}
    job = recipe(command, setup=["export WRAPPER=$PPID SESSION=$PPID", *setup], env=env)
    limits = Limits(90, "USR1", 80)
    [ran] = run(tmp_path / "run", [job], limits=limits, start_new_session=True)
    assert "ran out" not in (ran.record.outcome.message or "")
    return ran.ending[0], (ran.attempt / "work/saved").exists()


@pytest.mark.parametrize(
    "command",
    [
        "$SOLVE; echo done",
        "bash -c '$SOLVE; exit $?'",
        "bash -c '$SOLVE; echo done'",
        "bash -c 'trap : EXIT; $SOLVE | cat'",
        "$SOLVE | tee log",
        "$SOLVE | bash -c 'trap : EXIT; cat; true'",
        "$SOLVE pool",
        "timeout 600 $SOLVE",
        "$SOLVE & wait",
        "trap 'rm -f saved.tmp' EXIT; $SOLVE; echo done",
        f"trap ': >saved; exit 1' USR1; {ASK} $IDLE",
    ],
)
def test_the_state_is_saved_and_the_attempt_is_no_success(tmp_path, command):
    assert warned(tmp_path, command, ["trap : EXIT"]) == ("time_limit", True)


@pytest.mark.parametrize(
    "command", ["$IDLE; echo done", "$IDLE | cat", "bash -c '$IDLE; true'", "exec $IDLE"]
)
def test_a_program_that_does_not_handle_it_is_no_success(tmp_path, command):
    assert warned(tmp_path, f"{ASK} {command}") == ("time_limit", False)


@pytest.mark.parametrize("command", ["$SOLVE finishes", "$SOLVE finishes | tee log"])
def test_a_program_that_handles_it_and_finishes_has_succeeded(tmp_path, command):
    assert warned(tmp_path, command) == ("succeeded", True)
