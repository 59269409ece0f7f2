"""Links that lead nowhere, in a directory that is an input."""

import pytest

from prefect_sweep import SpecError
from prefect_sweep.planning.load import load


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("a")
    return tmp_path / "data"


def digests(data):
    plan = load({"command": "x", "inputs": [str(data)]}, None)
    return [point.digest for point in plan.points()]


def test_an_editors_lock_link_changes_nothing(data):
    before = digests(data)
    (data / ".#a.txt").symlink_to("ada@host.4711:1700000000")
    assert digests(data) == before


@pytest.mark.parametrize("target", ["gone.txt", "b.txt"])
def test_any_other_link_that_leads_nowhere_is_explained(data, target):
    (data / "b.txt").symlink_to(target)
    with pytest.raises(SpecError, match=f"is a link to {target}, which cannot be found"):
        digests(data)
