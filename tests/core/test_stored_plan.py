import json

import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.stored_plan import StoredPlan, UnreadablePlan

KEYS = {
    "command": "true",
    "parameters": {"n": [1, 2], "flags": [["-a", "-b"], []]},
    "inputs": ["a"],
    "env": {"K": {"env": "K"}, "L": "text"},
    "metrics": {"m": "x"},
    "baseline": {"n": 1, "flags": ["-a", "-b"]},
    "match_baseline": {"files": ["out"], "rtol": 1e-9},
    "repeats": {"min": 2},
    "backend": {"type": "slurm", "ssh": "login", "workers": 2},
}
PLAN = StoredPlan.of(Sweep(**KEYS))


def stored_keys():
    return json.loads(PLAN.encode())


def test_every_key_of_a_spec_is_stored_or_resolved_into_parameters():
    resolved = {"points", "together", "table", "sample", "follows"}
    assert Sweep.model_fields.keys() - resolved == StoredPlan.model_fields.keys() - {"version"}


def test_no_key_has_a_default():
    assert all(field.is_required() for field in StoredPlan.model_fields.values())
    keys = stored_keys()
    del keys["compare"]
    with pytest.raises(UnreadablePlan, match="compare: Field required"):
        StoredPlan.decode(json.dumps(keys))


@pytest.mark.parametrize(
    "path",
    [
        *("", "retries", "retries.memory", "resources", "repeats", "metrics.m", "env.K"),
        *("match_baseline", "backend", "backend.ssh", "backend.workers"),
    ],
)
def test_a_key_from_a_newer_release_is_ignored(path):
    section = keys = stored_keys()
    for name in filter(None, path.split(".")):
        section = section[name]
    section["colour"] = "red"
    assert StoredPlan.decode(json.dumps(keys)) == PLAN


def test_a_newer_version_is_refused():
    with pytest.raises(UnreadablePlan, match="version: is 2, and this release knows 1"):
        StoredPlan.decode(json.dumps(stored_keys() | {"version": 2}))


@pytest.mark.parametrize("text", ["", "[]", "{"])
def test_damaged_text_is_refused(text):
    with pytest.raises(UnreadablePlan):
        StoredPlan.decode(text)


def test_the_releases_spec_reads_as_the_same_plan_with_the_same_match_rule(released):
    script = (
        "from prefect_sweep import Sweep\n"
        f"text = Sweep(**{KEYS}).model_dump_json()\n"
        "print(text, Sweep.model_validate_json(text).match_rule, sep='\\n')"
    )
    text, match_rule = released("-c", script).splitlines()
    assert StoredPlan.decode(text).encode() == PLAN.encode()
    assert PLAN.match_rule == match_rule
