import pytest

from prefect_sweep.backends.base import Full, Paused, Rejected, Unreachable
from prefect_sweep.backends.htcondor import refusals, replies
from prefect_sweep.backends.htcondor.events import EventLog, Phase
from prefect_sweep.backends.htcondor.options import option_value
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.errors import SpecError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.planning.load import load

COMMIT = "ERROR: Failed to commit job submission into the queue.\nERROR: "


def event(number, second=0, *lines, process=0):
    head = f"{number:03} (012.{process:03}.000) 2026-03-01 10:00:{second:02} Something."
    return "\n".join([head, *(f"\t{line}" for line in lines), "...\n"]).encode()


def held(code, reason, second=0):
    return event(12, second, reason, f"Code {code} Subcode 0")


def read(*events):
    log = EventLog()
    log.feed(b"".join(events))
    return log


def test_half_an_event_waits_for_its_end_wherever_it_is_cut():
    whole = event(0) + event(1, 1, "SlotName: slot1_2@node7") + held(13, "no file", 2)
    for cut in range(len(whole)):
        log = read(whole[:cut])
        log.feed(whole[log.offset :])
        job = log.job(0)
        assert (job.phase, job.starts, job.host, len(job.holds)) == (Phase.HELD, 1, "node7", 1)


def test_a_repeated_event_counts_once():
    start, hold, release = event(1, 1), held(13, "no file", 2), event(13, 3)
    job = read(event(0), start, start, hold, hold, release, start, hold).job(0)
    assert (job.phase, job.starts, len(job.holds)) == (Phase.IDLE, 1, 1)


def test_an_event_that_was_never_finished_does_not_hide_the_next():
    assert read(event(0), event(6)[:-12], event(5, 1)).job(0).phase is Phase.TERMINATED


def test_a_late_eviction_does_not_undo_a_removal_and_processes_are_numbers():
    log = read(
        event(1, process=10), event(9, process=10), event(4, process=10), event(0, process=2)
    )
    assert (log.job(10).phase, log.job(2).phase, log.job(1)) == (Phase.REMOVED, Phase.IDLE, None)


@pytest.mark.parametrize(
    ("code", "reason", "cause", "released"),
    [
        (34, "Job has gone over cgroup memory limit of 128 megabytes", "out_of_memory", False),
        (34, "Job has exceeded allocated disk", "held", False),
        (21, "memory usage exceeded request_memory", "out_of_memory", False),
        (26, "Memory usage too high", "out_of_memory", False),
        (26, "the node is being drained", "held", True),
        (47, "The job exceeded allowed execute duration", "time_limit", False),
        (13, "Transfer input files failure: memory.txt", "held", True),
        (999, "something new", "held", True),
        (1, "via condor_hold, for its memory", None, False),
        (4, "Error validating the job's proxy", None, False),
    ],
)
def test_a_hold_is_understood_by_its_reason(code, reason, cause, released):
    seen = replies.status(read(held(code, reason)).job(0), None)
    assert (seen.state, seen.outcome and seen.outcome.cause) == (State.HELD, cause)
    assert (bool(seen.holds), seen.needs_credentials) == (released, code == 4)
    assert reason in seen.words


def test_the_schedd_tells_how_often_a_job_was_held_when_the_log_cannot():
    ad = {"clusterid": 12, "procid": 0, "jobstatus": 5, "numholds": 3, "holdreasoncode": 22}
    assert replies.status(replies.job_of(ad), None).holds == 3


def test_a_sites_removal_is_a_failure_with_its_cause():
    reason = "Job removed by SYSTEM_PERIODIC_REMOVE due to wall time exceeded allowed max."
    assert replies.status(read(event(9, 0, reason)).job(0), None).outcome.cause == "time_limit"


@pytest.mark.parametrize("reason", ["The node is needed for the beam test", ""])
def test_a_removal_in_unknown_words_is_no_cancel_and_keeps_them(reason):
    outcome = replies.status(read(event(9, 0, reason)).job(0), None).outcome
    assert outcome.cause == "preempted"
    assert outcome.message.endswith(reason or "no reason is given")


def test_a_factory_that_cannot_make_a_job_fails_the_rest_in_its_own_words():
    paused = event(37, 1, "failed to create ClassAd for Job 12.1", "PauseCode -1", process=-1)
    log = read(event(35, process=-1), event(0), paused)
    assert replies.status(log.job(0), None).outcome is None
    assert "failed to create ClassAd" in replies.status(log.job(1), None).outcome.message


@pytest.mark.parametrize(
    "said", ['[\n{\n  "ClusterId": 3,', "[\n", "-- Failed to fetch ads from: x"]
)
def test_a_queue_that_was_not_listed_whole_is_never_taken_for_empty(said):
    with pytest.raises(Unreachable):
        replies.ads(Reply(0, said, ""))


def test_the_queue_is_found_among_notices():
    assert replies.ads(Reply(0, "[site] 3 days left\n", "")) == []
    assert replies.ads(Reply(0, '[site]\n[\n{"ProcId": 1}\n]\nbye', "")) == [{"procid": 1}]


def test_the_id_is_found_among_notices():
    assert replies.submitted(Reply(0, "12.5 hours left\n4711.0 - 4711.9\n3 of 4 used", "")) == 4711


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (1, "ERROR: Failed to create proc\nwould exceed MAX_JOBS_PER_OWNER", Full),
        (1, "ERROR: Can't find address of local schedd", Unreachable),
        (1, "ERROR: proxy has expired", Paused),
        (1, "ERROR: Parse error in expression: Timeout = (3 +", Rejected),
        (-9, "", Unreachable),
        (4, "ERROR at Queue statement on Line 5: $INT() macro: x does not evaluate", Rejected),
        (1, "ERROR: Failed to commit job submission into the queue.\nERROR: no project", Rejected),
        (1, f"ERROR: Parse error in expression: A = ({'x' * 5000}", Rejected),
        (1, f"{COMMIT}Standard batch schedds cannot use /eos paths directly", Rejected),
        (1, f"{COMMIT}This schedd is in maintenance until noon", Paused),
        (1, f"{COMMIT}Project optics is suspended", Paused),
        (1, f"{COMMIT}You have too many held jobs", Paused),
        (1, f"{COMMIT}The job asks for too many cores", Rejected),
        (1, "ERROR: Failed to commit job submission into the queue.", Unreachable),
        (1, "The site's token service is away", Paused),
        (1, "WARNING: the line 'a = Parse error' was unused by condor_submit.\nNot now", Paused),
        (1, "", Paused),
    ],
)
def test_a_refusal_is_sorted_by_what_may_follow(status, said, kind):
    with pytest.raises(kind) as raised:
        replies.submitted(Reply(status, "", said))
    assert raised.type is kind


def test_a_failure_after_an_id_is_never_taken_for_a_refusal():
    with pytest.raises(Unreachable) as raised:
        replies.submitted(Reply(1, "12.0 - 12.3\n", "could not note it in the site's database"))
    assert raised.type is Unreachable


@pytest.mark.parametrize(
    ("status", "counts"),
    [(0, (1, 0, 0, 0, 0, 2)), (1, (0, 0, 0, 0, 0, 3)), (1, (0, 1, 0, 0, 0, 0))],
)
def test_a_removal_that_the_schedd_refuses_for_any_job_is_an_error(status, counts):
    kinds = "Succeeded", "Failed", "Not Found", "Bad Status", "Already Done", "Permission Denied"
    totals = ", ".join(f"{count} {kind}" for count, kind in zip(counts, kinds, strict=True))
    assert totals in str(refusals.of_action("condor_rm", Reply(status, totals, "")))


@pytest.mark.parametrize(
    ("name", "template", "line"),
    [
        ("+A", "optics", '"optics"'),
        ("+A", '"12"', '"12"'),
        ("+A", "{{ n }}", "3"),
        ("+A", "00{{ n }}", '"003"'),
        ("+A", '"{{ v }}"', '"\\" || $(DOLLAR)(x)"'),
        ("rank", "Cpus * {{ n }} + $(Process)", "Cpus * 3 + $(Process)"),
    ],
)
def test_an_options_value(name, template, line):
    assert option_value(name, template, {"n": "3", "v": '" || $(x)'}) == line


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"flavour": "expresso"}, "did you mean `espresso`"),
        ({"flavour": "espresso"}, "ends jobs after 20m"),
        ({"options": {"Executable": "x"}}, "`command` says"),
        ({"options": {"My.SweepToken": "x"}}, "found again"),
        ({"options": {"a b": "x"}}, "write a submit command"),
        ({"options": {"rank": "1\nqueue"}}, "line break"),
        ({"requirements": 'Name == "{{ v }}" && true'}, "only a word"),
        ({"options": {"environment": '"X={{ v }}"'}}, "only a word"),
        ({"ssh": "-oProxyCommand=x"}, "must be a name"),
    ],
)
def test_a_mistake_in_the_backend_is_named(keys, message):
    spec = {"command": "x", "parameters": {"v": '" || "'}, "resources": {"time": "1h"}}
    with pytest.raises(SpecError, match=message):
        list(load(spec | {"backend": {"type": "htcondor", **keys}}, None).points())
