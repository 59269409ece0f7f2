"""The answer and its chart, as a Prefect server stores them."""

import re

import pytest


@pytest.mark.full
@pytest.mark.xdist_group("prefect")
def test_only_a_sweep_that_compares_publishes_an_answer_and_a_chart(user, server):
    keys = {"parameters": {"v": ["a", "*b*"]}, "command": "echo $((4 / SWEEP_JOB_ID))"}
    compared = {"metrics": {"m": r"\d+"}, "compare": "m", "baseline": {"v": "a"}}
    specs = user.spec("contest", **keys, **compared), user.spec("chore", **keys)
    calls = "".join(f"run_sweep({str(spec)!r})\n" for spec in specs)
    user.call(*user.script(f"from prefect_sweep.flows import run_sweep\n{calls}"))
    wanted = [f"{name}-{kind}" for name in ("contest", "chore") for kind in ("summary", "chart")]
    found = server.post("artifacts/filter", artifacts={"key": {"any_": wanted}})
    data = {artifact["key"]: artifact["data"] for artifact in found}
    assert data.keys() == {"contest-summary", "contest-chart"}
    assert data["contest-summary"].startswith("Best: v=&#42;b&#42;, a speedup of 2.00")
    # The page of an artifact of the type `image` would print all of the URL.
    assert {artifact["type"] for artifact in found} == {"markdown"}
    assert re.fullmatch(r"!\[.+\]\(data:image/png;base64,[\w+/=]+\)", data["contest-chart"])
