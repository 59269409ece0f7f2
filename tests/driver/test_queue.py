"""Detached sweeps, moved on by `advance` alone."""

from pathlib import Path

import pytest

from tests.harness import SLURM, wait_until

pytestmark = pytest.mark.slurm


def advance_until_done(user):
    """As cron would: with no PATH to speak of and nothing that points at Slurm."""
    bare = {"PREFECT_SWEEP_HOME": str(user.home), "PATH": "/nowhere"}

    def done():
        user.sweep("advance", env=bare, cwd="/")
        return not user.query("SELECT 1 FROM runs WHERE finished_at IS NULL")

    wait_until(done, 240)


def note_queue_after_each_submit(user):
    """The number of our jobs at Slurm can grow only at a submit, so this finds its peak."""
    user.shim("sbatch", 'real "$@"; squeue -hr -o %Z | grep -F "$here/" | wc -l >> $here/peaks')
    return lambda: [int(n) for n in (user.directory / "peaks").read_text().split()]


def test_two_sweeps_share_a_cap_and_the_higher_priority_goes_first(user):
    peaks = note_queue_after_each_submit(user)
    user.env["COLOUR"] = "blue"
    keys = {"repeats": 10, "pass_env": ["COLOUR"], "retries": 1}
    command = f'{user.gate}; echo $COLOUR > out; [ "$SWEEP_JOB_ID.$SWEEP_ATTEMPT" != 7.1 ]'
    low = user.spec("low", command=command, backend=SLURM | {"max_jobs": 5}, **keys)
    high = user.spec("high", command=command, backend=SLURM, priority=1, **keys)
    for spec in (low, high):
        user.sweep("run", spec, "--detach")
    assert len(user.queued()) == 5
    user.open_gate()
    advance_until_done(user)
    assert max(peaks()) == 5
    firsts = (
        "SELECT name FROM attempts a JOIN runs r ON r.id = run_id WHERE a.number = 1 ORDER BY a.id"
    )
    assert [name for (name,) in user.query(firsts)] == ["low"] * 5 + ["high"] * 10 + ["low"] * 5
    jobs = user.jobs("low") + user.jobs("high")
    assert {Path(job["directory"], "out").read_text() for job in jobs} == {"blue\n"}
    assert sum(job["attempts"] for job in jobs) == 22


def test_age_breaks_ties_and_priority_can_be_changed(user):
    for name in "abc":
        spec = user.spec(name, command=user.gate, repeats=2, backend=SLURM | {"max_jobs": 2})
        user.sweep("run", spec, "--detach")
    user.sweep("priority", "c", 5)
    user.open_gate()
    overlapping = [user.start("advance") for _ in range(2)]
    for process in overlapping:
        user.finish(process)
    advance_until_done(user)
    order = user.query("SELECT name FROM attempts a JOIN runs r ON r.id = run_id ORDER BY a.id")
    assert "".join(name for (name,) in order) == "aaccbb"


def test_a_waiting_run_moves_the_detached_ones_that_are_in_its_way(user):
    capped = SLURM | {"max_jobs": 2}
    user.sweep("run", user.spec("first", command="true", repeats=4, backend=capped), "--detach")
    user.sweep("run", user.spec("second", command="true", backend=capped))
    assert user.states() == ["succeeded"] * 5


def test_the_cap_can_count_all_of_the_users_jobs(user, own_slurm):
    theirs = user.call(
        "sbatch", "--parsable", "--hold", "--array=1-3", "--wrap=true"
    ).stdout.strip()
    backend = SLURM | {"max_jobs": 5, "count_all_jobs": True, "partition": "parked"}
    user.sweep("run", user.spec(command="true", repeats=9, backend=backend), "--detach")
    user.sweep("advance")
    assert len(user.queued()) == 2
    user.call("scancel", theirs)
    user.sweep("advance")
    assert len(user.queued()) == 5


def test_an_unreachable_cluster_does_not_hold_up_another(user):
    user.shim("squeue", f'[ -e "$here/down" ] || {{ real "$@"; exit; }}; {user.gate}; exit 1')
    user.sweep("run", user.spec("stuck", command=user.gate, backend=SLURM), "--detach")
    elsewhere = user.env | {"PATH": user.env["PATH"].partition(":")[2]}
    user.sweep("run", user.spec("fine", command="true", backend=SLURM), "--detach", env=elsewhere)
    wait_until(lambda: len(user.queued()) == 1)
    (user.directory / "down").touch()
    process = user.start("advance")
    wait_until(lambda: user.states()[1] == "succeeded")
    assert process.poll() is None
    user.open_gate()
    said = user.finish(process, 1)
    assert "stuck: the scheduler does not answer" in said
    assert "fine: 1 of 1 job succeeded" in said


def test_another_cluster_that_shares_the_home_leaves_the_jobs_alone(user):
    user.shim("scontrol", 'real "$@" | sed "s/^ClusterName.*/ClusterName = ${HERE:-testbed}/"')
    user.sweep("run", user.spec(command=user.gate, backend=SLURM), "--detach")
    said = user.sweep("advance", env=user.env | {"HERE": "other"}, expect=1).stderr
    assert "on the cluster testbed, but this machine reaches other" in said
    assert user.states() == ["submitted"]
