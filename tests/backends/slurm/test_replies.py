import pytest

from prefect_sweep.backends.base import Full, Rejected, Unreachable
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.slurm import replies, script
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.jobs.verdict import Presence

POLICY = "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy"


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply(1, "", "Batch job submission failed: Socket timed out on send/recv"), Unreachable),
        (Reply(-9, "", ""), Unreachable),
        (Reply(0, "120 hours left\n", ""), Unreachable),
        (Reply(0, "120\n4711\n", ""), Unreachable),
        (Reply(1, "", f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}"), Full),
        (Reply(1, "", f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}"), Rejected),
    ],
)
def test_a_reply_without_one_id_is_sorted_by_what_it_proves(reply, error):
    with pytest.raises(error):
        replies.submitted(reply)


def test_folded_pending_members_are_counted():
    [row] = replies.queue_rows(
        "CLUSTER: b\n123_[4-9%2]|PENDING|0|0|n/a|main|JobArrayTaskLimit|t|\n"
    )
    assert (row.name, row.members) == ("t", [4, 5, 6, 7, 8, 9])
    assert (row.status.state, row.status.words) == (State.SUBMITTED, "JobArrayTaskLimit")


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
    [row] = replies.accounting_rows(f"7_1|{text}|0:125|node|token\n")
    assert (row.status.outcome.state, row.status.outcome.cause) == (state, cause)


@pytest.mark.parametrize(
    ("partitions", "reason", "rejected"),
    [
        ("short", "PartitionTimeLimit", True),
        ("short", "QOSMaxCpuPerJobLimit", True),
        ("short,long", "PartitionTimeLimit", False),
        ("short", "PartitionNodeLimit", False),
        ("short", "QOSMaxCpuPerUserLimit", False),
    ],
)
def test_a_pending_job_is_given_up_only_if_it_can_never_start(partitions, reason, rejected):
    [row] = replies.queue_rows(f"7_1|PENDING|0|0|n/a|{partitions}|{reason}|token|\n")
    assert (row.status.outcome is not None) == rejected


def test_an_unknown_state_is_reported_and_still_active():
    [row] = replies.queue_rows("7_1|HIBERNATING|0|0|node|main|None|token|\n")
    assert row.status.presence is Presence.ACTIVE
    assert "HIBERNATING" in row.status.words


def test_only_slurms_own_words_are_a_memory_kill():
    assert replies.logged_ending("error: query exceeded memory limit") is None
    said = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."
    assert replies.logged_ending(said).cause is Cause.OUT_OF_MEMORY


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
