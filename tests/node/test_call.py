"""A function's job succeeds only if its body ran, and what it returns is read or named."""

import json
import os
import sys

import pytest

from prefect_sweep.core import switches
from prefect_sweep.node import layout
from prefect_sweep.node.scripts import call as call_script
from tests.node.on_node import recipe, run

pytestmark = pytest.mark.usefixtures("bash")

MODULE = """
import asyncio, collections, concurrent.futures, contextlib, dataclasses, os

def generator(): yield 1
async def async_generator(): yield 1
async def gives_generator(): return generator()
@contextlib.contextmanager
def manager(): yield 1
def leaves(): os._exit(0)
def only_its_child_returns():
    if os.fork():
        os.wait()
        os._exit(0)
    return 1
async def cancelled(): raise asyncio.CancelledError
def failed_future(): return concurrent.futures.ThreadPoolExecutor().submit(lambda: 1 / 0)

class Later:
    def __await__(self): return asyncio.sleep(0, 5).__await__()
@dataclasses.dataclass
class Score:
    loss: float

def awaitable(): return Later()
async def nested(): return asyncio.sleep(0, 5)
def forks():
    if not os.fork():
        raise ValueError
    os.wait()
    return 5
def named(): return collections.namedtuple("Pair", "loss size")(0.5, 2)
def fields(): return Score(0.5)
def nothing(): pass
def pair(): return 1, 2
"""


def call(tmp_path, name, **keys):
    (tmp_path / "m.py").write_text(MODULE)
    python, env = os.path.dirname(sys.executable), {"PYTHONPATH": str(tmp_path)}
    job = recipe(f"_sweep_call m:{name} '{{}}'", python=python, env=env, **keys)
    return run(tmp_path / "run", [job])[0]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("generator", "body has not run"),
        ("async_generator", "body has not run"),
        ("gives_generator", "body has not run"),
        ("manager", "body has not run"),
        ("leaves", "before the function had returned"),
        ("only_its_child_returns", "before the function had returned"),
        ("cancelled", "CancelledError"),
        ("failed_future", "ZeroDivisionError"),
    ],
)
def test_a_call_that_did_not_run_to_its_end_is_no_success(tmp_path, name, said):
    ran = call(tmp_path, name)
    assert ran.ending[0] == "exit_code"
    assert said in ran.record.outcome.message


def test_a_python_that_does_nothing_is_no_success_even_after_a_warm_up(tmp_path):
    setup = ['python3() { [ -z "$SWEEP_WARMUP" ] || command python3 "$@"; }']
    ran = call(tmp_path, "nothing", setup=setup, warmup=1)
    assert "before the function had returned" in ran.record.outcome.message


@pytest.mark.parametrize(
    ("name", "returned"),
    [
        ("awaitable", {"result": 5}),
        ("nested", {"result": 5}),
        ("forks", {"result": 5}),
        ("named", {"loss": 0.5, "size": 2}),
        ("fields", {"loss": 0.5}),
        ("nothing", {}),
        ("pair", {"result": "a tuple; return a number, mapping, named tuple or dataclass"}),
    ],
)
def test_what_is_returned_is_read_or_named(tmp_path, name, returned):
    ran = call(tmp_path, name)
    assert (ran.ending[0], json.loads(ran.read(layout.RETURNED))) == ("succeeded", returned)


def test_a_node_reads_the_same_words_for_true_and_false_as_the_driver():
    for word in (*switches._WORDS, *switches._DIGITS, *call_script._SWITCHES):
        for spelling in (word, word.upper()):
            assert call_script.typed("x", spelling, bool) is switches.read_switch(
                spelling, digits=True
            )
    for word in ("y", "2", ""):
        assert switches.read_switch(word, digits=True) is None
        with pytest.raises(TypeError, match="annotated as bool"):
            call_script.typed("x", word, bool)
