"""Reads the real replies of each version of HTCondor, which `capture.py` has saved."""

import json
from pathlib import Path

import pytest

from prefect_sweep.backends.htcondor import refusals, replies
from prefect_sweep.backends.htcondor.events import EventLog, Phase
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.jobs.verdict import Presence

CAPTURED = Path(__file__).with_name("captured")


@pytest.fixture(params=["23.9", "25.14"])
def said(request):
    saved = json.loads((CAPTURED / f"{request.param}.json").read_text())
    return {name: Reply(*reply) for name, reply in saved.items()}


def starting(said, *kinds):
    found = {name: reply for name, reply in said.items() if name.startswith(kinds)}
    assert found
    return found


def statuses(reply):
    log = EventLog()
    log.feed(reply.stdout.encode())
    return [replies.status(log.job(process), None) for process in range(4)]


def test_each_refusal_is_of_the_kind_that_its_name_begins_with(said):
    refused = starting(said, "Rejected", "TooLarge", "Paused")
    kinds = {name: type(refusals.of_submit(reply)).__name__ for name, reply in refused.items()}
    assert kinds == {name: name.partition(":")[0] for name in refused}


def test_a_removal_that_finds_no_job_is_no_error_and_a_denied_one_is(said):
    for reply in starting(said, "done").values():
        assert refusals.of_action("condor_rm", reply) is None
    for reply in starting(said, "denied").values():
        assert "DENIED" in str(refusals.of_action("condor_rm", reply))


def test_the_analysis_tells_whether_a_machine_matches(said):
    cluster = replies.submitted(said["accepted"])
    assert list(replies.unmatched(said["analysis: no match"].stdout)) == [cluster]
    assert "Run analysis summary" in said["analysis: a match"].stdout
    assert list(replies.unmatched(said["analysis: a match"].stdout)) == []


def test_the_queue_gives_each_jobs_token_phase_and_reason(said):
    assert replies.ads(said["empty queue"]) == []
    ads = sorted(replies.ads(said["queue"]), key=lambda ad: (ad["clusterid"], ad["procid"]))
    assert set(map(replies.token_of, ads)) == {"sweep-0123456789abcdef"}
    jobs = list(map(replies.job_of, ads))
    assert [job.phase for job in jobs] == [Phase.IDLE, Phase.HELD, Phase.HELD, Phase.RUNNING]
    assert jobs[2].holds[-1].reason.startswith("a réason")


def test_a_factory_stands_for_the_jobs_that_it_has_yet_to_make(said):
    [factory] = map(replies.factory_of, replies.ads(said["factory"]))
    assert (factory.job(1), factory.job(2).phase) == (None, Phase.IDLE)
    logged = statuses(said["log: materialising"])
    assert [each.state for each in logged] == ["held", "running", "submitted", "submitted"]
    assert {each.presence for each in logged} == {Presence.ACTIVE}


def test_a_sites_reason_for_removing_a_factory_is_that_of_all_its_jobs(said):
    for status in statuses(said["log: removed"]):
        assert status.outcome.cause == "preempted"
        assert "For the beam test" in status.outcome.message
