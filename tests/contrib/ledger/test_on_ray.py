"""The command and the flow, against the testbed's Ray head."""

import os
import secrets
from types import SimpleNamespace
from urllib.parse import unquote

import httpx
import pytest
import yaml

from prefect_sweep.backends.ray.access import open_api
from prefect_sweep.backends.ray.values import FINAL
from tests.harness import wait_until
from tests.proxy import Proxy, is_log

# The flow needs the shared Prefect server, and in one group the jobs are submitted only once.
pytestmark = [pytest.mark.ray, pytest.mark.xdist_group("prefect")]


@pytest.fixture(scope="module")
def jobs():
    api, group = open_api(), f"ledger_{secrets.token_hex(4)}"
    commands = {
        "good": "id=007; echo Run ID: x$id | tr -d x",
        "silent": "exit 3",
        "slow": "echo starting; sleep 400",
    }
    ids = {name: f"{group}_Pong-v5_2025-12-06_23:32:0{n}" for n, name in enumerate(commands)}
    for name, command in commands.items():
        api.submit({"submission_id": ids[name], "entrypoint": command})
    try:
        wait_until(lambda: all(api.job(ids[name]).status in FINAL for name in ("good", "silent")))
        yield SimpleNamespace(**ids, group=group, address=api.address)
    finally:
        api.stop(ids["slow"])


def test_a_commented_ledger_is_updated_and_each_problem_named(user, jobs):
    before = f"""\
# Our runs
{jobs.group}:   # the group
  run_ids:
    Pong-v5:
      old:
        status: PENDING    # since Monday
        submission_id: {jobs.silent}
"""
    added = f'      "007":\n        status: SUCCEEDED\n        submission_id: {jobs.good}\n'
    path = user.directory / "runs.yaml"
    path.write_text(before)
    gone = jobs.good.replace("2025", "2024")
    ids = ["Submission ID", jobs.good, "", gone, jobs.silent, jobs.slow, "nonsense"]
    (user.directory / "ids.txt").write_text("\n".join(ids))
    env = {name: value for name, value in user.env.items() if not name.endswith("_ADDRESS")}
    env["DASHBOARD_ADDRESS"] = jobs.address.removeprefix("http://")

    done = user.sweep("ledger", "sync", "runs.yaml", "ids.txt", env=env, expect=1)
    assert path.read_text() == before.replace("PENDING", "FAILED ") + added
    assert [line.split()[:3] for line in done.stdout.splitlines()[2:]] == [
        [jobs.good, "added", "SUCCEEDED"],
        [jobs.silent, "updated", "FAILED"],
    ]
    assert f"error: {gone}: Ray at {jobs.address} has no such job" in done.stderr
    assert "error: nonsense: the id does not read" in done.stderr
    assert done.stderr.endswith("1 added, 1 updated, 1 without a run id yet, 2 not synced\n")


def test_a_dry_run_of_the_whole_cluster_shows_where_each_job_would_go(user, jobs):
    rule = {"ledger": "ours.yaml", "entrypoint_contains": "007"}
    config = user.spec("c", ignore={"id_lacks": jobs.group}, rules=[rule], default="rest.yaml")
    done = user.sweep("ledger", "sync", "match", "all", "--config", config, "--dry-run", expect=1)
    assert done.stdout.startswith(f"--- {user.directory}/ours.yaml\n")
    assert done.stdout.endswith(f"+        submission_id: {jobs.good}\n")
    assert f"{jobs.silent}: its log is empty" in done.stderr
    assert not (user.directory / "ours.yaml").exists()


def test_a_gateways_error_for_one_log_fails_only_that_entry(user, jobs):
    def meddle(request, forward):
        if is_log(request) and jobs.silent in unquote(str(request.url)):
            return httpx.Response(504, text="upstream timed out")
        return forward()

    with Proxy() as proxy:
        proxy.meddle = meddle
        arguments = "runs.yaml", jobs.silent, jobs.good, "--address", proxy.address
        said = user.sweep("ledger", "sync", *arguments, expect=1).stderr
    assert f"{jobs.silent}: its log cannot be had" in said
    assert "504: upstream timed out" in said
    assert jobs.good in (user.directory / "runs.yaml").read_text()


def test_a_wrong_token_gives_one_line(user):
    headers = '{"Authorization": "Bearer wrong"}'
    done = user.sweep("ledger", "sync", "runs.yaml", "all", "--headers", headers, expect=1)
    [line] = done.stderr.splitlines()
    assert "refuses the token" in line
    assert "runs.yaml" not in os.listdir(user.directory)


def test_a_bad_ledger_exits_2_and_is_left_alone(user):
    (user.directory / "runs.yaml").write_text("g:\ng:\n")
    assert "runs.yaml:2: " in user.sweep("ledger", "sync", "runs.yaml", "all", expect=2).stderr
    assert (user.directory / "runs.yaml").read_text() == "g:\ng:\n"


def test_the_flow_syncs_and_fails_with_the_cause(user, server, jobs):
    script = f"""
from prefect_sweep.flows import sync_ledger
print(sync_ledger("runs.yaml", {jobs.good!r}, address={jobs.address!r}).summary())
state = sync_ledger("runs.yaml", [{jobs.good!r}, {jobs.silent!r}], return_state=True)
print(state.name, state.message)
"""
    done = user.call(*user.script(script))
    first, second, third = done.stdout.splitlines()
    assert (first, third) == ("1 job: 1 added", "2 jobs: 1 already final, 1 not synced")
    assert second.startswith(f"Failed {jobs.silent}: its log is empty")
    assert "+        status: SUCCEEDED" in done.stderr
    ledger = yaml.safe_load((user.directory / "runs.yaml").read_text())
    assert ledger[jobs.group]["run_ids"]["Pong-v5"]["007"]["status"] == "SUCCEEDED"
