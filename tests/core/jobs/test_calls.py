import pytest

from prefect_sweep.core.jobs.calls import (
    CallSpec,
    CallState,
    Effect,
    effect_on_departed_call,
    effect_on_live_call,
)
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.planning.spec_file import plain_remote


def call_spec(file="a.yaml", text="1", jobs="j", around="a", **keys):
    """A call from `file`. `text`, `jobs` and `around` stand for its three digests, in order."""
    return CallSpec(StoredPlan.of(Sweep(command="true", **keys)), file, text, jobs, around)


@pytest.mark.parametrize(
    ("new", "effect"),
    [
        (call_spec(), Effect.SHARE),
        (call_spec(resources={"memory": "1GB"}), Effect.SHARE),
        (call_spec(retries=5), Effect.SHARE),
        (call_spec(jobs="other", retries=5), Effect.WAIT),
        (call_spec(text="2", metrics={"m": "x"}), Effect.SHARE),
        (call_spec(jobs="other"), Effect.PROTECT),
        (call_spec(jobs=None), Effect.PROTECT),
        (call_spec(compare="cpu_time"), Effect.PROTECT),
        (call_spec(file="clone/a.yaml", text="2", jobs="other"), Effect.PROTECT),
        (call_spec(file=None, text=None, jobs="other"), Effect.PROTECT),
        (call_spec(text="2", jobs="other"), Effect.SUPERSEDE),
        (call_spec(text="2", jobs="other", metrics={"m": "x"}), Effect.INVALIDATE),
        (call_spec(metrics={"m": "x"}), Effect.WAIT),
        (call_spec(jobs="other", env={"KEY": {"env": "KEY"}}), Effect.WAIT),
        (call_spec(jobs="other", around="another PATH"), Effect.WAIT),
        (call_spec(outputs="a", destination="there"), Effect.WAIT),
        (call_spec(jobs="other", job_folders="there"), Effect.WAIT),
        (call_spec(jobs="other", max_failures=1), Effect.WAIT),
        (call_spec(jobs="other", repeats={"min": 2}), Effect.WAIT),
    ],
)
def test_what_a_new_call_means_for_a_live_one(new, effect):
    assert effect_on_live_call(new, call_spec(), CallState.WAITING) is effect
    assert effect_on_live_call(new, call_spec(), CallState.ENQUEUEING) is Effect.WAIT
    assert effect_on_live_call(new, call_spec(), CallState.ANSWERED) in (
        Effect.SHARE,
        Effect.PROTECT,
    )


@pytest.mark.parametrize(
    ("file", "target", "effect"),
    [
        ("clone/a.yaml", "slurm", Effect.PROTECT),
        ("clone/a.yaml", "local", Effect.FORGET),
        ("a.yaml", "slurm", Effect.FORGET),
    ],
)
def test_only_another_checkouts_cluster_jobs_outlive_their_call(file, target, effect):
    assert effect_on_departed_call(call_spec(), call_spec(file, backend=target)) is effect


@pytest.mark.parametrize(
    "url",
    [
        "https://example.org/group/study.git",
        "https://oauth2:se/cr@et@Example.org:443/group/study/",
        "https://example.org/group/study.git?token=secret",
        "ssh://git@example.org:22/group/study.git",
        "git@example.org:group/study.git",
    ],
)
def test_a_remote_is_known_however_it_is_reached_and_without_its_token(url):
    assert plain_remote(url) == "example.org/group/study"
