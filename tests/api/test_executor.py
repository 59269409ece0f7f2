import asyncio
import json
import os
import signal
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, CancelledError, as_completed, wait
from itertools import repeat
from pathlib import Path

import numpy
import pytest

from prefect_sweep import JobFailed, SpecError, SweepError, SweepExecutor, job_options
from tests.harness import SLURM, wait_until

ONE_SLOT = {"type": "local", "slots": 1}


def gated(user):
    gate = user.directory / "open"

    def wait_for_gate(value=None):
        while not gate.exists():
            time.sleep(0.05)
        return value

    return wait_for_gate


EVERYWHERE = """
import json, sys
from dataclasses import dataclass
import numpy
import helpers
from prefect_sweep import SweepExecutor

@dataclass
class Model:
    weight: float

class Diverged(Exception):
    def __init__(self, step, loss):
        super().__init__(f"at step {step}")
        self.loss = loss

def fit(data, n):
    assert not [name for name in sys.modules if name.startswith("prefect")]
    if n == 3:
        raise Diverged(7, 1e9)
    return Model(helpers.double(data.sum()) + n)

data = numpy.ones(300_000)
with SweepExecutor(json.loads(sys.argv[1]), setup=f"export PATH={sys.prefix}/bin:$PATH") as pool:
    futures = [pool.submit(fit, data, n) for n in (1, 2, 3)]
assert [future.result() for future in futures[:2]] == [Model(600_001), Model(600_002)]
try:
    futures[2].result()
except Diverged as error:
    assert (str(error), error.loss) == ("at step 7", 1e9)
    print(error.__cause__)
"""


@pytest.mark.backends("slurm", "condor-ssh", "ray")
def test_a_scripts_function_class_and_exception_go_and_come_back(user, backend):
    (user.directory / "helpers.py").write_text("def double(x): return 2 * x")
    done = user.call(*user.script(EVERYWHERE), json.dumps(backend))
    assert "in fit\n    raise Diverged(7, 1e9)" in done.stdout
    assert "call.py" not in done.stdout
    assert done.stderr == ""
    large = [f for f in user.home.rglob("*") if f.is_file() and f.stat().st_size >= 2_400_000]
    assert len(large) == 1


@pytest.mark.backends("condor", full="slurm|condor")
def test_packed_calls_do_too(user, backend):
    (user.directory / "helpers.py").write_text("def double(x): return 2 * x")
    done = user.call(*user.script(EVERYWHERE), json.dumps(backend | {"workers": 2}))
    assert "raise Diverged" in done.stdout


def test_map_wait_as_completed_callbacks_and_asyncio(home):
    called = []
    with SweepExecutor({"type": "local", "slots": 4}) as executor:
        assert list(executor.map(pow, [2, 3], [3, 2])) == [8, 9]
        slow = executor.submit(gated(home), "slow")
        quick, bad = executor.submit(lambda: None), executor.submit(lambda fn: 1 / fn, fn=0)
        slow.add_done_callback(lambda future: called.append(future.result()))
        assert bad in wait([slow, bad], return_when=FIRST_EXCEPTION).done
        assert isinstance(bad.exception(), ZeroDivisionError)
        assert next(as_completed([slow, quick])) is quick
        assert (quick.result(), quick.exception()) == (None, None)
        with pytest.raises(TimeoutError):
            slow.result(timeout=0.01)

        async def main():
            return await asyncio.get_running_loop().run_in_executor(executor, divmod, 7, 2)

        assert asyncio.run(main()) == (3, 1)
        home.open_gate()
    assert called == ["slow"]
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(print)


def test_a_waiting_call_can_be_cancelled_and_a_running_one_cannot(home):
    mark = home.directory / "ran"
    executor = SweepExecutor(ONE_SLOT, name="s")
    running = executor.submit(gated(home), 1)
    stored, rest = executor.submit(mark.touch), executor.submit(mark.touch)
    wait_until(lambda: running.running() and len(home.states()) == 3)
    assert (running.cancel(), stored.cancel()) == (False, True)
    assert stored in wait([stored], timeout=60).done
    executor.shutdown(wait=False, cancel_futures=True)
    wait_until(lambda: home.states().count("cancelled") == 2)
    home.open_gate()
    executor.shutdown()
    assert running.result() == 1
    with pytest.raises(CancelledError):
        rest.result()
    assert not mark.exists()


def test_a_chunk_of_calls_is_one_job(home):
    with SweepExecutor() as executor:
        assert list(executor.map(pow, range(5), repeat(2), chunksize=3)) == [0, 1, 4, 9, 16]
    assert len(home.states()) == 2


def test_a_chunk_needs_nothing_of_ours_on_the_node(home):
    def our_modules(_):
        return [name for name in __import__("sys").modules if name.startswith("prefect")]

    with SweepExecutor() as executor:
        assert list(executor.map(our_modules, range(2), chunksize=2)) == [[], []]


def test_equal_calls_all_run_and_run_anew_after_a_normal_end(home):
    for _ in range(2):
        with SweepExecutor(name="s") as executor:
            assert len(set(executor.map(os.urandom, [8, 8]))) == 2
    assert home.query("SELECT count(*) FROM attempts") == [(4,)]


def test_after_an_error_in_the_block_only_what_failed_runs_again(home):
    def read(name):
        return Path(name).read_text(), os.getpid()

    paths = [str(home.directory / name) for name in "ab"]
    Path(paths[0]).write_text("a")
    with pytest.raises(FileNotFoundError), SweepExecutor(name="s") as executor:  # noqa: PT012
        futures = [executor.submit(read, path) for path in paths]
        futures[1].result()
    Path(paths[1]).write_text("b")
    with SweepExecutor(name="s") as executor:
        first, second = executor.map(read, paths)
    assert (first, second[0]) == (futures[0].result(), "b")


def test_two_living_executors_of_one_name_share_no_job(home):
    with SweepExecutor(name="s") as one, SweepExecutor(name="s") as other:
        assert one.submit(os.getpid).result() != other.submit(os.getpid).result()
    assert home.query("SELECT name FROM runs") == [("s",), ("s (2)",)]


KILLED = """
import json, os, sys, time
from prefect_sweep import SweepExecutor

def work(n, tags):
    with open(f"{HERE}/tally/{n}", "a") as tally:
        tally.write("ran\\n")
    while n > 2 and not os.path.exists(f"{HERE}/open"):
        time.sleep(0.1)
    return n

HERE = os.getcwd()
with SweepExecutor(json.loads(sys.argv[1]), name="s") as executor:
    numbers = json.loads(sys.argv[2])
    print(list(executor.map(work, numbers, [{"a", "b", "c"}] * len(numbers))))
"""


@pytest.mark.backends("slurm", full="local|slurm|condor|ray$")
def test_the_calls_of_a_killed_process_are_picked_up_and_the_unwanted_cancelled(user, backend):
    command = *user.script(KILLED), json.dumps(backend | {"max_jobs": 2})
    first = user.spawn(*command, "[1, 2, 3, 4, 5, 6]")
    wait_until(lambda: 3 in user.executions())
    first.send_signal(signal.SIGKILL)
    first.wait()
    user.open_gate()
    assert user.call(*command, "[5, 4, 3, 2, 1]").stdout == "[5, 4, 3, 2, 1]\n"
    assert user.executions() == dict.fromkeys([1, 2, 3, 4, 5], 1)
    assert user.states() == ["succeeded"] * 5 + ["cancelled"]


def test_a_program_waits_for_its_calls_without_a_shutdown(user):
    source = "import pathlib, prefect_sweep as p\n"
    source += "p.SweepExecutor().submit(pathlib.Path('done').absolute().touch)"
    user.call(*user.script(source))
    assert (user.directory / "done").exists()


def test_ctrl_c_cancels_the_calls_that_nobody_could_pick_up(user):
    source = "import time, prefect_sweep as p\n"
    source += "with p.SweepExecutor() as e:\n    e.submit(time.sleep, 300).result()"
    process = user.spawn(*user.script(source))
    wait_until(lambda: user.states() == ["running"])
    process.send_signal(signal.SIGINT)
    user.finish(process, expect=-signal.SIGINT)
    assert user.states() == ["cancelled"]


def test_what_cannot_travel_is_named_and_spoils_no_other_call(home, monkeypatch):
    monkeypatch.setenv("PREFECT_SWEEP_MAX_RESULT_SIZE", "1MB")
    lock = threading.Lock()

    class Shy(Exception):
        def __init__(self):
            super().__init__("with a lock")
            self.lock = threading.Lock()

    def raise_shy():
        raise Shy

    with SweepExecutor() as executor:
        futures = [
            executor.submit(lambda: lock.locked()),
            executor.submit(len, [1, {"guard": lock}]),
            executor.submit(lambda: {"rows": (n for n in "ab")}),
            executor.submit(bytes, 2**21),
            executor.submit(lambda: list(range(1000))),
            executor.submit(raise_shy),
            executor.submit(os._exit, 3),
            executor.submit(abs, -1),
        ]
    [cut] = home.home.glob("jobs/*/*/jobs/0/3/*/returned.pickle")
    cut.write_bytes(cut.read_bytes()[:-100])
    errors = [future.exception() for future in futures]
    assert "`lock`, a lock, cannot be pickled" in str(errors[0])
    assert "`argument 1[1]['guard']`, a lock, cannot be pickled" in str(errors[1])
    assert "`value['rows']`, a generator, cannot be pickled" in str(errors[2])
    assert "a bytes, is larger than PREFECT_SWEEP_MAX_RESULT_SIZE, 1MB" in str(errors[3])
    assert "`value`, a list, is cut short" in str(errors[4])
    assert all(isinstance(error, SweepError) for error in errors[:5])
    assert (type(errors[5]), str(errors[5])) == (Shy, "with a lock")
    assert (type(errors[6]), errors[6].job.exit_code) == (JobFailed, 3)
    assert futures[7].result() == 1


def test_a_node_that_lacks_a_package_or_has_another_python_gives_one_error(home):
    python = home.directory / "other" / "python3"
    python.parent.mkdir()
    pretend = "import runpy, sys; sys.implementation.cache_tag = 'cpython-38'; del sys.argv[0];"
    pretend += "runpy.run_path(sys.argv[0], run_name='__main__')"
    python.write_text(
        f'#!/bin/bash\nexec /usr/bin/env -i {os.sys.executable} -c "{pretend}" "${{@:3}}"'
    )
    python.chmod(0o755)
    with SweepExecutor(setup=f"PATH={python.parent}:$PATH", retries=3) as executor:
        error = executor.submit(abs, 1).exception()
    assert (error.job.cause, error.job.attempts) == ("build", 1)
    assert "but the node's python3 is cpython-38" in error.job.message

    python.write_text(f'#!/bin/bash\nexec {os.sys.executable} -S "$@"')
    with SweepExecutor(setup=f"PATH={python.parent}:$PATH") as executor:
        bare, needy = executor.submit(lambda: 1), executor.submit(len, numpy.ones(2))
    assert bare.result() == 1
    assert "No module named 'numpy'; it needs the caller's" in needy.exception().job.message


def test_a_value_is_unpickled_only_when_its_owner_reads_it(home):
    mark = home.directory / "unpickled"

    class Bomb:
        def __reduce__(self):
            return mark.touch, ()

    with SweepExecutor(name="s") as executor:
        future = executor.submit(Bomb)
    for command in (["status", "s"], ["results", "s"], ["logs", "s", 1]):
        home.sweep(*command)
    assert not mark.exists()
    future.result()
    assert mark.exists()


def test_arguments_are_taken_as_they_are_at_the_submit_and_stay_one_object(home):
    words = [f"word {n}" for n in range(20_000)]
    numbers = numpy.zeros(200_000)
    with SweepExecutor() as executor:
        shared = executor.map(
            lambda n, a, b: a is b["in"], [1, 2], repeat(words), repeat({"in": words})
        )
        before = executor.submit(lambda array: array.sum(), numbers)
        numbers += 1
        assert (list(shared), before.result()) == ([True, True], 0)
    with_words = [f for f in home.home.rglob("data") if b"word 19999" in f.read_bytes()]
    assert len(with_words) == 1


def test_a_secret_reaches_neither_an_exception_nor_the_store(home, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2-hunter2")

    def leak(argument):
        raise ValueError(os.environ["K"])

    with SweepExecutor(env={"K": {"env": "KEY"}}) as executor:
        error = executor.submit(leak, "a private argument").exception()
    assert (type(error), str(error)) == (ValueError, "***")
    assert "hunter2" not in str(error.__cause__)
    stored = b"".join(file.read_bytes() for file in home.home.glob("store.db*"))
    assert b"hunter2" not in stored
    assert b"private argument" not in stored


@pytest.mark.slurm
def test_job_options_set_the_resources_and_a_map_is_one_array(home):
    home.shim("sbatch", 'real "$@"')

    def asked(_):
        return os.environ["SLURM_MEM_PER_NODE"], os.environ.get("SLURM_CPUS_PER_TASK")

    with SweepExecutor(SLURM, resources={"memory": "100MB", "cpus": 1}) as executor:
        with job_options(resources={"memory": "150MB"}):
            larger = executor.submit(asked, 0)
        assert set(executor.map(asked, range(4))) == {("100", "1")}
    assert larger.result() == ("150", "1")
    assert len(home.calls("sbatch")) == 2


def test_mistakes_in_keys_and_options_are_named_at_once(home):
    with pytest.raises(SpecError, match="did you mean `resources`"):
        SweepExecutor(resource={})
    with pytest.raises(SpecError, match="`repeats` is for a sweep"):
        SweepExecutor(repeats=2)
    with pytest.raises(SpecError, match="did you mean `gpus`"), job_options(resources={"gpu": 1}):
        pass
    with job_options(resources={"memory": "much"}), pytest.raises(SpecError, match="memory"):
        SweepExecutor().submit(print)


def test_an_error_of_the_whole_executor_reaches_every_future(home):
    with SweepExecutor(env={"K": {"env": "NOT_SET"}}) as executor:
        assert "$NOT_SET is not set" in str(executor.submit(print).exception(60))
        with pytest.raises(SweepError, match="takes no more calls"):
            executor.submit(print)


CLASSES = """
import functools, sys, typing
from loguru import logger
from prefect_sweep import SweepExecutor

Metres = typing.NewType("Metres", float)

class Config:
    pass

class Net:
    class Config:
        @functools.cached_property
        def depth(self):
            return 3

def make_local():
    class Config:
        is_local = True
    return Config()

def log(length: Metres):
    logger.info("{}", length)
    return [name for name in sys.modules if name.startswith("prefect")]

with SweepExecutor(name="s") as executor:
    nested, local = executor.submit(Net.Config), executor.submit(make_local)
    assert (type(nested.result()), nested.result().depth) == (Net.Config, 3)
    assert local.result().is_local
    assert executor.submit(log, 1).result() == []
    sys.exit()
"""


def test_a_value_has_its_own_class_and_not_a_namesake_also_when_it_is_picked_up(user):
    for _ in range(2):
        user.call(*user.script(CLASSES))
    assert user.query("SELECT count(*) FROM attempts") == [(3,)]


def test_leaving_the_block_by_exit_waits_for_the_calls(home):
    with pytest.raises(SystemExit), SweepExecutor() as executor:  # noqa: PT012
        future = executor.submit(abs, -1)
        raise SystemExit
    assert future.result() == 1


def test_an_own_module_is_sent_though_one_of_its_name_is_installed(user):
    (user.directory / "joblib.py").write_text("def whose(): return 'own'")
    source = "import joblib, prefect_sweep as p\n"
    source += "print(p.SweepExecutor().submit(joblib.whose).result())"
    assert user.call(*user.script(source)).stdout == "own\n"
