"""A large sweep's points are made once, before anything is stored."""

import json
import tempfile
from collections import Counter

import pytest

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.core.errors import SpecError, SweepError
from prefect_sweep.planning import plan
from prefect_sweep.planning.load import load
from prefect_sweep.service import grid
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import open_store, parts


def enqueue(user, points, **keys):
    backend = {"workdir": str(user.home / "jobs")}
    spec = user.spec(parameters={"n": {"from": 1, "to": points}}, backend=backend, **keys)
    store = open_store(f"sqlite:///{user.home}/store.db")
    enqueue_sweep(store, load(spec, str), secret_from_environment)


@pytest.fixture
def made(monkeypatch):
    """Counts how often the point with each `n` is made."""
    counts = Counter()
    make_point = plan.make_point

    def counting(spec, backend, parameters, *more):
        counts[parameters["n"]] += 1
        return make_point(spec, backend, parameters, *more)

    monkeypatch.setattr(plan, "make_point", counting)
    return counts


def test_each_point_is_made_once_and_stored_in_order(user, made, monkeypatch):
    monkeypatch.setattr(grid, "_MOST_IN_MEMORY", 10_000)
    numbers = range(1, 20_002)
    enqueue(user, len(numbers), command="echo {{ n }}")
    assert made == {str(n): 1 for n in numbers}
    query = "SELECT number, position, recipe FROM jobs JOIN points ON points.id = point_id"
    stored = [(job, at, json.loads(recipe)["command"]) for job, at, recipe in user.query(query)]
    assert sorted(stored) == [(n, n - 1, f"echo {n}") for n in numbers]


def test_each_point_is_made_once_with_inputs_of_its_own_and_in_an_edit(user, made):
    (user.directory / "deck").write_text("{{ n }}")
    keys = {"command": "cat deck", "inputs": [{"path": "deck", "template": True}], "repeats": 2}
    enqueue(user, 2, **keys)
    enqueue(user, 3, **keys)
    assert made == {"1": 2, "2": 2, "3": 1}
    assert sorted(deck.read_text() for deck in user.home.rglob("deck")) == ["1", "2", "3"]


@pytest.mark.parametrize(
    "keys",
    [
        {"command": "echo {{ 1 // (n - 3000) }}"},
        {"command": "true", "resources": {"cpus": "{{ 3000 - n }}"}},
    ],
)
def test_an_error_in_the_last_point_comes_before_anything_is_stored(user, keys):
    with pytest.raises(SpecError, match="n=3000"):
        enqueue(user, 3000, **keys)
    assert user.query("SELECT count(*) FROM runs") == [(0,)]


def test_a_full_temporary_directory_is_named(user, monkeypatch):
    monkeypatch.setattr(grid, "_MOST_IN_MEMORY", 1)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b", 0))  # noqa: SIM115
    with pytest.raises(SweepError, match=r"\$TMPDIR.*Free some space"):
        enqueue(user, 3, command="true")


def test_parts_grow_while_the_store_is_quick_and_shrink_when_it_is_slow(monkeypatch):
    now = 0
    monkeypatch.setattr(parts, "time", type("Clock", (), {"monotonic": lambda: now, "sleep": abs}))
    sizes = []
    for part in parts.parts(range(130), 10, growth=3):
        sizes.append(len(part))
        now += 0.1 if len(sizes) < 4 else 1
    assert sizes == [10, 20, 30, 30, 20, 10, 10]
