import json
from pathlib import Path

import pytest

from prefect_sweep.backends.base import Full, Paused, Rejected, Unreachable
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.slurm import accounting, logs, refusals, replies, script
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.jobs.verdict import Presence

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = (
    FAILED + "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)
TOKEN = "sweep-0123456789abcdef"
RECORDED = sorted(Path(__file__).parent.glob("recorded/*.json"))
assert RECORDED


def queue_row(state="PENDING", reason="None", id="7_1", exit="0:0", partition="main", qos="normal"):
    line = f"{id}|{state}|{exit}|0|n/a|{partition}|{qos}|N/A|{reason}|/w/{TOKEN}|s.{TOKEN}|"
    [row] = replies.queue_rows(f"CLUSTER: b\n{line}\n")
    return row


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply(1, "", "Batch job submission failed: Socket timed out on send/recv"), Unreachable),
        (Reply(-9, "", ""), Unreachable),
        (Reply(0, "120 hours left\n", ""), Unreachable),
        (Reply(0, "120\n4711\n", ""), Unreachable),
        (Reply(1, "4711\n", "the site's wrapper failed afterwards"), Unreachable),
        (Reply(1, "", f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}"), Full),
        (Reply(-9, "", "sbatch: error: Slurm job queue full, sleeping and retrying"), Full),
        (Reply(1, "", f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}"), Rejected),
        (Reply(1, "", FAILED + "Invalid qos specification"), Rejected),
        (Reply(1, "", FAILED + "Requested reservation is invalid"), Rejected),
        (Reply(1, "", f"sbatch: error: AssocGrpCPUMinutesLimit\n{POLICY}"), Paused),
        (Reply(1, "", FAILED + "Required partition not available (inactive or drain)"), Paused),
        (Reply(1, "", FAILED + "System submissions disabled"), Paused),
        (Reply(1, "", FAILED + "Rate limit exceeded. Retry momentarily"), Paused),
        (Reply(1, "", FAILED + "Requested nodes are busy"), Paused),
        (Reply(137, "", "sbatch: Job creation temporarily disabled, retrying"), Paused),
        (Reply(1, "", FAILED + "Requested reservation not usable now"), Paused),
        (Reply(1, "", f"sbatch: error: back at noon\n{FAILED}Unspecified error"), Paused),
    ],
)
def test_a_reply_without_one_id_is_sorted_by_what_it_proves(reply, error):
    with pytest.raises(SweepError) as raised:
        refusals.submitted(reply)
    assert type(raised.value) is error
    assert reply.complaint in str(raised.value)


@pytest.fixture(params=RECORDED, ids=lambda path: path.stem)
def recorded(request):
    """What one version of Slurm really printed for the jobs of record.py."""
    return json.loads(request.param.read_text())


def test_each_versions_queue_and_accounting_are_read_alike(recorded):
    expected = {
        0: "COMPLETED, exit code 0, signal 0",
        1: "FAILED, exit code 3, signal 0",
        2: "FAILED, exit code 0, signal 9",
    }
    queued = {row.members[0]: row.status for row in replies.queue_rows(recorded["squeue"])}
    rows = replies.accounting_rows(recorded["sacct"])
    accounted = accounting.statuses(rows, {(TOKEN, member) for member in range(5)})
    for member, words in expected.items():
        assert queued[member].words.startswith(words)
        assert accounted[TOKEN, member].words == words
    assert queued[3].outcome.state is accounted[TOKEN, 3].outcome.state is State.CANCELLED
    assert (queued[4].state, queued[4].preempted) == (State.RUNNING, False)
    assert {row.name for row in replies.queue_rows(recorded["squeue"])} == {TOKEN}


def test_each_versions_cancelled_job_and_step_are_found_in_the_log(recorded):
    assert logs.logged_ending(recorded["log"]).state is State.CANCELLED
    assert logs.has_signalled_step(recorded["log"])


def test_each_versions_refusals_of_mistakes_are_final(recorded):
    for option, stderr in recorded["mistakes"].items():
        with pytest.raises(SweepError) as raised:
            refusals.submitted(Reply(1, "", stderr))
        assert type(raised.value) is Rejected, option


def test_folded_pending_members_are_counted():
    row = queue_row(id="123_[4-9%2]", reason="JobArrayTaskLimit")
    assert (row.name, row.members) == (TOKEN, [4, 5, 6, 7, 8, 9])
    assert (row.status.state, row.status.words) == (State.SUBMITTED, "JobArrayTaskLimit")


def test_a_list_of_indexes_that_is_cut_inside_a_number_names_no_wrong_member():
    [row] = replies.accounting_rows(f"7_[11,13,1...]|CANCELLED by 0|0:0|n|/w|{TOKEN}\n")
    assert row.members == [11, 13]


@pytest.mark.parametrize("printed", ["143:0", str(143 * 256)])
def test_exit_codes_are_read_in_the_old_form_and_the_new(printed):
    assert "exit code 143, signal 0" in queue_row("FAILED", exit=printed).status.words


@pytest.mark.parametrize(
    ("text", "state", "cause"),
    [
        ("CANCELLED by 1000", State.CANCELLED, None),
        ("CANCELLED+", State.CANCELLED, None),
        ("OUT_OF_ME+", State.FAILED, Cause.OUT_OF_MEMORY),
        ("OUT_OF_MEMORY", State.FAILED, Cause.OUT_OF_MEMORY),
        ("NODE_FAIL", State.FAILED, Cause.NODE_FAILURE),
        ("PREEMPTED", State.FAILED, Cause.PREEMPTED),
    ],
)
def test_endings_in_every_spelling(text, state, cause):
    [row] = replies.accounting_rows(f"7_1|{text}|0:125|node|/w|token\n")
    assert (row.status.outcome.state, row.status.outcome.cause) == (state, cause)


def test_the_reason_for_an_ending_is_kept():
    status = queue_row("NODE_FAIL", "NodeDown").status
    assert status.outcome.message == "its node failed: NodeDown"


@pytest.mark.parametrize(
    ("partition", "qos", "reason", "refused", "may_pass"),
    [
        ("short", "normal", "BadConstraints", True, False),
        ("short", "normal", "PartitionConfig", True, True),
        ("short", "normal", "PartitionTimeLimit", True, True),
        ("short", "normal", "QOSMaxCpuPerJobLimit", True, True),
        ("short,long", "normal", "PartitionTimeLimit", False, True),
        ("short", "long,short", "QOSMaxWallDurationPerJobLimit", False, True),
        ("short", "normal", "PartitionNodeLimit", False, False),
        ("short", "normal", "QOSMaxCpuPerUserLimit", False, False),
    ],
)
def test_which_reasons_keep_a_pending_job_from_starting(partition, qos, reason, refused, may_pass):
    status = queue_row(reason=reason, partition=partition, qos=qos).status
    assert (status.outcome is not None, status.may_pass) == (refused, may_pass)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ("HIBERNATING", "Slurm reports the unknown state HIBERNATING"),
        ("EXPEDITING", None),
        ("REVOKED", "another cluster of the federation has taken it"),
    ],
)
def test_a_newer_or_unknown_state_is_still_active(state, words):
    status = queue_row(state).status
    assert (status.presence, status.words) == (Presence.ACTIVE, words)


def test_a_line_about_our_job_that_cannot_be_read_is_no_absence():
    with pytest.raises(Unreachable, match="cannot be read"):
        list(replies.queue_rows(f"7_1 RUNNING s.{TOKEN}\n"))


@pytest.mark.parametrize(
    ("status", "stderr", "has_failed"),
    [
        (1, "scancel: error: Kill job error on job id 7: Invalid job id specified", False),
        (0, "scancel: error: Kill job error on job id 7: Access/permission denied", True),
        (0, "Maintenance on Monday", False),
        (1, "", True),
    ],
)
def test_only_jobs_that_have_gone_excuse_an_error_of_scancel(status, stderr, has_failed):
    assert replies.cancel_errors(Reply(status, "", stderr)) == has_failed


@pytest.mark.parametrize(
    "said",
    [
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.",
        "slurmstepd: error: StepId=7.batch exceeded virtual memory limit (900 > 800), being killed",
    ],
)
def test_only_slurms_own_words_are_a_memory_kill(said):
    assert logs.logged_ending("error: query exceeded memory limit") is None
    assert logs.logged_ending(said).cause is Cause.OUT_OF_MEMORY


def directives(request, root="/r"):
    lines = script.render(Batch("token", root, request, 3, 0)).splitlines()
    return [line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")]


def test_no_option_is_added_that_the_user_did_not_ask_for():
    assert [d.partition("=")[0] for d in directives(Request())] == [
        "--job-name",
        "--array",
        "--output",
    ]


def test_native_options_replace_the_ones_they_conflict_with():
    options = (
        ("mem-per-cpu", "1G"),
        ("exclusive", "true"),
        ("requeue", "false"),
        ("gres", "ssd:1"),
    )
    request = Request(memory=5, time=61, disk=9, gpus=2, nodes=2, tasks_per_node=4, options=options)
    assert directives(request)[3:] == [
        *("--tmp=9M", "--time=2", "--gres=ssd:1,gpu:2", "--nodes=2", "--ntasks-per-node=4"),
        *("--mem-per-cpu=1G", "--exclusive"),
    ]


def test_a_directory_that_slurm_cannot_log_to_is_refused():
    with pytest.raises(UsageError, match="backslash"):
        directives(Request(), "/a\\b")


@pytest.mark.parametrize(
    ("name", "value", "directives"),
    [
        ("hold", "Yes", ["--hold"]),
        ("hold", "on", ["--hold"]),
        ("hold", "false", []),
        ("hold", "off", []),
        ("nice", "1", ["--nice=1"]),
        ("no-kill", "off", ["--no-kill=off"]),
        ("comment", "true", ["--comment=true"]),
    ],
)
def test_only_a_switch_reads_the_words_for_true_and_false(name, value, directives):
    batch = Batch("sweep-1", "/work", Request(options=((name, value),)), 1, 0)
    assert [word for word in script.render(batch).split() if f"--{name}" in word] == directives
