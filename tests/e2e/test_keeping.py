"""`keep` and `scratch`: which of a job's files stay, and where it runs."""

import os
import signal
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from prefect_sweep.node import log_archive
from tests.harness import RAY, SLURM, wait_until

MESSY = (
    "mkdir -p out/deep tmp; echo x > tmp/junk; echo x > out/junk; echo kept > out/deep/a.dat\n"
    "echo 7 > size.txt; echo 'said {{ n }}'; echo 'warned {{ n }}' >&2; [ {{ n }} != 2 ]"
)


def messy(user, **keys):
    defaults = {
        "parameters": {"n": [1, 2, 3]},
        "command": f"{user.count}; {MESSY}",
        "outputs": ["out/**/*.dat"],
        "metrics": {"size": {"regex": r"(\d+)", "file": "size.txt"}},
    }
    return user.spec(**defaults | keys)


def files_in(directory):
    paths = Path(directory).rglob("*")
    return sorted(str(path.relative_to(directory)) for path in paths if path.is_file())


def roots(user):
    """The run's directory, and its original on the cluster if that is a mirror."""
    return [Path(each) for each in user.query("SELECT directory, remote FROM runs")[0] if each]


@pytest.mark.backends("local", "condor")
def test_outputs_keeps_of_a_success_only_what_is_asked_for_or_read(user, backend):
    user.sweep("run", messy(user, keep="outputs", backend=backend), expect=1)
    first, failed, _ = user.jobs()
    assert files_in(first["directory"]) == ["out/deep/a.dat", "size.txt"]
    assert "tmp/junk" in files_in(failed["directory"])
    assert user.sweep("logs", "s", 1).stdout == "said 1\nwarned 1\n"


@pytest.mark.backends("local", "slurm-ssh")
def test_failures_leaves_of_a_success_only_its_numbers_and_its_log(user, backend):
    check_that_only_the_failure_stays(user, backend)


@pytest.mark.backends("slurm-ssh", full="slurm|condor")
def test_failures_drops_packed_jobs_too(user, backend):
    check_that_only_the_failure_stays(user, backend | {"workers": 1})


def check_that_only_the_failure_stays(user, backend):
    spec = messy(user, keep="failures", backend=backend)
    user.sweep("run", spec, expect=1)
    assert [job["metrics"].get("size") for job in user.jobs()] == [7, None, 7]
    for root in roots(user):
        assert {path.name for path in root.glob("jobs/0/*")} - {"logs.tar"} == {"2"}
        assert (root / "jobs/0/2/attempt-1/work/tmp/junk").exists()
        assert not list(root.glob("batches/*/*/2.*"))
    assert user.sweep("logs", "s", 3).stdout == "said 3\nwarned 3\n"
    assert user.sweep("logs", "s").stdout.count("said") == 3
    user.sweep("run", spec, expect=1)
    assert user.executions() == {1: 1, 2: 2, 3: 1}


def test_many_packed_jobs_leave_few_files_and_run_once_although_their_driver_is_killed(user):
    spec = user.spec(
        parameters={"n": {"from": 1, "to": 600}},
        command=f"{user.count}; echo said {{{{ n }}}}",
        keep="failures",
        backend={"type": "local", "slots": 4},
    )
    process = user.start("run", spec)
    wait_until(lambda: user.states().count("succeeded") > 150)
    process.send_signal(signal.SIGKILL)
    user.sweep("run", spec)
    assert user.executions() == dict.fromkeys(range(1, 601), 1)
    [root] = roots(user)
    assert files_in(root / "jobs") == ["0/logs.tar"]
    with tarfile.open(root / "jobs/0/logs.tar") as archive:
        assert archive.extractfile("600/attempt-1/stdout.log").read() == b"said 600\n"
        assert len(set(archive.getnames())) == 600


def test_half_a_member_at_the_end_of_an_archive_loses_no_log(tmp_path):
    logs = [tmp_path / f"{job}/attempt-1/stdout.log" for job in (1, 2)]
    for log in logs:
        log.parent.mkdir(parents=True)
        log.write_text(f"{log}\n" * 100)
    log_archive.add(logs)
    archive = tmp_path / "logs.tar"
    os.truncate(archive, archive.stat().st_size - 700)
    assert not list(log_archive.read_from(logs[1], 0))
    log_archive.add(logs[1:])
    for log in logs:
        assert b"".join(log_archive.read_from(log, 3)) == log.read_bytes()[3:]


def test_writers_that_archive_at_the_same_time_lose_no_log(tmp_path):
    logs = [tmp_path / f"{job}/attempt-1/stdout.log" for job in range(200)]
    for log in logs:
        log.parent.mkdir(parents=True)
        log.write_text(f"{log}\n")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(log_archive.add, [logs[start::4] for start in range(4)]))
    assert [log_archive.read_end(log, 1000) for log in logs] == [f"{log}\n" for log in logs]


def test_a_success_whose_metric_was_not_found_keeps_its_files_for_a_mended_pattern(user):
    keys = {"command": f"{user.count}; echo took 3", "keep": "failures"}
    user.sweep("run", user.spec(metrics={"t": r"time (\d+)"}, **keys), expect=None)
    user.sweep("run", user.spec(metrics={"t": r"took (\d+)"}, **keys))
    assert (user.jobs()[0]["metrics"]["t"], user.executions()) == (3, {1: 1})


@pytest.mark.parametrize("keep", ["outputs", "failures"])
def test_an_edit_that_needs_dropped_files_says_so_and_runs_their_jobs_again(user, keep):
    keys = {"command": f"{user.count}; echo 5 > extra.txt", "keep": keep}
    user.sweep("run", user.spec(**keys))
    metrics = {"extra": {"regex": r"(\d+)", "file": "extra.txt"}}
    said = user.sweep("run", user.spec(metrics=metrics, **keys)).stderr
    assert said.index("1 finished job must run again") < said.index("run 1 on local")
    assert f"keep: {keep}" in said
    assert (user.jobs()[0]["metrics"]["extra"], user.executions()) == (5, {1: 2})


def test_edits_that_read_nothing_new_run_nothing_again(user):
    def run(values, **metric):
        metrics = {"t": {"regex": r"(\d+)", **metric}}
        keys = {"command": f"{user.count}; echo 3 {{{{ n }}}}", "keep": "failures"}
        user.sweep("run", user.spec(parameters={"n": values}, metrics=metrics, **keys))

    run([1, 2])
    run([1])
    run([1, 2], unit="s")
    assert user.executions() == {1: 1, 2: 1}


@pytest.mark.parametrize("keep", ["outputs", "failures"])
def test_files_stay_until_they_are_compared_with_the_baselines(user, keep):
    keys = {
        "command": f"{user.count}; echo $(({{{{ n }}}} == 3)) > answer; touch junk",
        "baseline": {"n": 1},
        "keep": keep,
    }
    user.sweep("run", user.spec(parameters={"n": [1, 2]}, **keys))
    keys["match_baseline"] = "answer"
    user.sweep("run", user.spec(parameters={"n": [1, 2]}, **keys))
    user.sweep("run", user.spec(parameters={"n": [1, 2, 3]}, **keys), expect=1)
    assert [job["cause"] for job in user.jobs()] == [None, None, "invalid_output"]
    assert user.executions() == {1: 2, 2: 2, 3: 1}
    assert Path(user.jobs()[1]["directory"]).exists() == (keep == "outputs")


@pytest.mark.backends("local", "slurm")
@pytest.mark.parametrize("keep", ["all", "outputs"])
def test_a_job_runs_in_scratch_and_what_is_kept_comes_back(user, backend, keep):
    (user.directory / "given.txt").write_text("input")
    user.env["FAST"] = str(user.directory / "fast disk")
    keys = {"command": f"pwd -P; cat given.txt; {MESSY}", "inputs": ["given.txt"], "keep": keep}
    user.sweep(
        "run", messy(user, scratch="${FAST}/s", pass_env="FAST", backend=backend, **keys), expect=1
    )
    first, failed, _ = user.jobs()
    assert user.sweep("logs", "s", 1).stdout.startswith(f"{user.env['FAST']}/s/")
    everything = ["out/deep/a.dat", "out/junk", "size.txt", "tmp/junk"]
    assert files_in(failed["directory"]) == everything
    assert files_in(first["directory"]) == (everything if keep == "all" else everything[::2])
    assert first["metrics"]["size"] == 7
    assert not os.listdir(f"{user.env['FAST']}/s")


@pytest.mark.full
@pytest.mark.ray
def test_on_ray_a_functions_value_comes_back_with_scratch_and_keep(user):
    keys = f"scratch=True, keep='outputs', backend={RAY!r}"
    source = (
        "from prefect_sweep import Sweep, start_sweep\n"
        f"sweep = Sweep(name='s', function=lambda: open('junk', 'w').write('abc'), {keys})\n"
        "print(start_sweep(sweep).result().points[0].jobs[0].value)"
    )
    assert user.call(*user.script(source)).stdout == "3\n"
    assert files_in(user.jobs()[0]["directory"]) == []


def test_files_come_back_from_scratch_after_a_time_limit(user):
    user.env["TMPDIR"] = str(user.directory)
    command = "pwd > partial; sleep 600"
    user.sweep("run", user.spec(command=command, scratch=True, resources={"time": "3s"}), expect=1)
    [job] = user.jobs()
    assert job["cause"] == "time_limit"
    assert Path(job["directory"], "partial").read_text().startswith(f"{user.directory}/sweep.")


@pytest.mark.slurm
def test_files_come_back_from_scratch_although_the_job_outlasts_slurms_warning(user):
    command = f"trap '' TERM; echo half > partial; {user.count}; {user.gate}"
    process = user.start(
        "run", user.spec(command=command, scratch=str(user.directory), backend=SLURM)
    )
    wait_until(user.executions)
    user.call("scancel", wait_until(user.native_ids)[0])
    user.finish(process, 1)
    assert Path(user.jobs()[0]["directory"], "partial").read_text() == "half\n"


def test_a_scratch_that_cannot_be_used_is_named(user):
    user.sweep("run", user.spec(command="true", scratch="/x/$NO_SUCH", retries=0), expect=1)
    assert user.endings() == [("failed", "node_failure", 1)]
    assert "$NO_SUCH, which `scratch` uses, is not set" in user.sweep("logs", "s", 1).stdout
    said = user.sweep("run", user.spec(command="true", scratch="here"), expect=2).stderr
    assert "must be true, or a path on the node" in said


def test_a_function_returns_its_value_from_scratch(user):
    source = (
        "import os\nfrom prefect_sweep import Sweep, start_sweep\n"
        "sweep = Sweep(name='f', function=lambda: os.getcwd(), scratch=True, keep='outputs')\n"
        "print(start_sweep(sweep).result().points[0].jobs[0].value)"
    )
    user.env["TMPDIR"] = str(user.directory)
    assert user.call(*user.script(source)).stdout.startswith(f"{user.directory}/sweep.")


@pytest.mark.full
@pytest.mark.backends("slurm", "slurm-ssh", full="^$")
def test_workers_stay_while_the_driver_holds_jobs_back_to_spare_files(user, backend):
    spec = user.spec(
        parameters={"n": {"from": 1, "to": 1700}},
        command="echo {{ n }}",
        keep="failures",
        backend=backend | {"workers": 2},
    )
    process = user.start("run", spec)
    wait_until(lambda: user.query("SELECT 1 FROM batches WHERE role = 'workers'"))
    # The workers run dry meanwhile, as they do where jobs are faster than the driver.
    wait_until(lambda: list(roots(user)[-1].glob("batches/*/*/0.0.exit")))
    lanes = roots(user)[-1] / "lanes"
    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: len(list(lanes.glob("*/*"))) <= 1, 300)
    process.send_signal(signal.SIGCONT)
    assert process.wait(300) == 0, process.output()
    assert user.query("SELECT sum(size) FROM batches WHERE role = 'workers'") == [(2,)]
