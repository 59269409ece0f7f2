import os
import subprocess
import sys

import pytest

from prefect_sweep.planning.pickling import pickle_object

SOURCE = """
import dataclasses, enum, functools, typing
import attrs, numpy, pydantic

SCALE = 2
TABLE = numpy.arange(300_000)
T = typing.TypeVar("T")

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Config(typing.Generic[T]):
    names: frozenset
    def size(self):
        return len(self.names) + 0

class Layer(pydantic.BaseModel, typing.Generic[T]):
    width: T

class Net(pydantic.BaseModel):
    first: Layer[int]
    rest: list[Layer[int]] = []
    tag: dict = {"ref": "order:100000000001"}
    @pydantic.field_validator("rest")
    def check(cls, rest):
        return rest[:5]

@attrs.frozen
class Solver:
    steps: int = 9

@dataclasses.dataclass
class Activation:
    function: object = lambda x: x

NET = Net(first=Layer[int](width=64))

@functools.cache
def helper(x):
    return x * 3

def outer(offset):
    def work(config, rate=0.5, *, mode="a"):
        numpy.random, NET, Solver, Activation
        return helper(SCALE) + TABLE[5] + offset + config.size(), Colour.RED, mode in {"a", "bc"}
    return work

call = functools.partial(outer(7), Config(frozenset({"x", "y", (1, "z")})), rate=1)
"""


def fingerprint_of(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return pickle_object(names["call"], "call").fingerprint


def test_it_is_the_same_in_any_process_file_and_line(tmp_path):
    ending = "\nfrom prefect_sweep.planning.pickling import pickle_object as p\n"
    ending += "print(p(call, '').fingerprint)"
    found = set()
    for seed, start in enumerate(["", "import numpy.random\n\n# a comment\n"]):
        script = tmp_path / f"{seed}.py"
        script.write_text(start + SOURCE + ending)
        env = os.environ | {"PYTHONHASHSEED": str(seed + 1)}
        found.add(subprocess.check_output([sys.executable, script], env=env))
    assert len(found) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 2.0"),
        ("arange(300_000)", "arange(300_000)[::-1].copy()"),
        ("RED = 1", "RED = 2"),
        ("names) + 0", "names) + 1"),
        ("x * 3", "x + 3"),
        ("outer(7)", "outer(8)"),
        ('mode="a"', 'mode="b"'),
        ('"bc"', '"b", "c"'),
        ('(1, "z")', '("1", "z")'),
        ("rate=1)", "rate=True)"),
        ("width=64", "width=65"),
        ("rest[:5]", "rest[:6]"),
        ("order:100000000001", "order:100000000002"),
        ("steps: int = 9", "steps: int = 8"),
    ],
)
def test_a_changed_body_helper_global_or_argument_changes_it(old, new):
    assert old in SOURCE
    assert fingerprint_of(SOURCE) == fingerprint_of(SOURCE)
    assert fingerprint_of(SOURCE) != fingerprint_of(SOURCE.replace(old, new))


def test_where_it_cannot_be_told_it_is_never_the_same():
    source = "class Node: pass\ncall = Node()\ncall.neighbours = {call}"
    assert fingerprint_of(source) != fingerprint_of(source)
