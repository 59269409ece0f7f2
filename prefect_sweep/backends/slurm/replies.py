"""Reads what squeue, sacct, scancel and scontrol print.

Jobs are listed with named fields and a separator. Slurm's `--json` is no better: it needs a plugin
that sites may lack, changes its keys with each version, and in older ones lists every user's jobs.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.slurm.refusals import JOB_LIMIT
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import CANCELLED_THERE, Presence, SchedulerStatus

# The directory and the name come last, since they may hold the separator.
_QUEUE_FIELDS = (
    *("JobArrayID", "State", "exit_code", "RestartCnt", "BatchHost", "Partition", "QOS"),
    *("PreemptTime", "Reason", "WorkDir", "Name"),
)
QUEUE_FORMAT = ",".join(f"{name}:|" for name in _QUEUE_FIELDS)
ACCOUNTING_FORMAT = "JobID,State,ExitCode,NodeList,WorkDir,JobName"

OUT_OF_MEMORY = failure(Cause.OUT_OF_MEMORY, "Slurm killed it for using too much memory")
TIME_LIMIT = failure(Cause.TIME_LIMIT, "Slurm ended it at its time limit")
NODE_FAILURE = failure(Cause.NODE_FAILURE, "its node failed")
PREEMPTED = failure(Cause.PREEMPTED, "Slurm preempted it")

# None leaves the outcome to the exit record.
ENDINGS: Mapping[str, Outcome | None] = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": CANCELLED_THERE,
    "OUT_OF_MEMORY": OUT_OF_MEMORY,
    "TIMEOUT": TIME_LIMIT,
    "DEADLINE": TIME_LIMIT,
    "NODE_FAIL": NODE_FAILURE,
    "BOOT_FAIL": NODE_FAILURE,
    "PREEMPTED": PREEMPTED,
}
# States that Slurm adds later are in neither table: they are shown, and count as still active.
_ACTIVE: Mapping[str, State] = {
    **dict.fromkeys(["PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED"], State.SUBMITTED),
    **dict.fromkeys(["EXPEDITING", "REVOKED", "POWER_UP_NODE"], State.SUBMITTED),
    **dict.fromkeys(["RUNNING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"], State.RUNNING),
    **dict.fromkeys(["SUSPENDED", "STOPPED", "SPECIAL_EXIT"], State.HELD),
    **dict.fromkeys(["REQUEUE_HOLD", "RESV_DEL_HOLD"], State.HELD),
}
# Many sites accept a job that can never start, and leave it pending for one of these reasons.
# PartitionNodeLimit and InvalidAccount are left out, since outages bring them on too.
_NEVER = re.compile(r"BadConstraints|AccountNotAllowed|QOSNotAllowed|DependencyNeverSatisfied")
# These are as final, unless the site has lowered a limit only for a while, as before maintenance.
# Slurm 22.05 says PartitionConfig now and then of a job that is over the partition's time limit.
_OVER_A_LIMIT = re.compile(f"PartitionConfig|PartitionTimeLimit|{JOB_LIMIT}")
_LAUNCH_FAILED = re.compile(r"launch.failed.requeued.held|JobHoldMaxRequeue|env.retrieval.failed")
# Reasons that add nothing to the state of a job that has ended.
_PLAIN_REASONS = ("", "None", "NonZeroExitCode", "RaisedSignal", "TimeLimit", "OutOfMemory")
_ID = re.compile(r"([0-9]+)(?:_([0-9]+)|_\[([^\]]*)\]?)?(?:\.(\S+))?")
# At the end of a field: the job's directory or its name. A job or a site can change the name.
_TOKEN = re.compile(r"(?<![\w-])sweep-[0-9a-f]{16}(?=\||$)")


@dataclass(frozen=True)
class Row:
    """One line about a job, or about one of its steps."""

    name: str  # its batch's token, if it is one of ours
    job: str  # the id of its array, or its own if it is in none
    members: list[int] | None  # None if it is in no array, or Slurm no longer says which it means
    state: str  # Slurm's own
    status: SchedulerStatus
    step: str | None = None  # `batch`, `extern`, or the number of an srun

    def native_id(self, member: int) -> str:
        return self.job if self.members is None else f"{self.job}_{member}"


def cancel_errors(reply: Reply) -> bool:
    """Whether scancel has failed for any job but those that have ended already.

    Some versions exit with 0 after an error.
    """
    gone = re.compile("Invalid job id|already complet|No active jobs match")
    lines = [line for line in reply.stderr.splitlines() if line.strip()]
    others = [line for line in lines if not gone.search(line)]
    if reply.status == 0:
        return any("error:" in line for line in others)
    return bool(others) or not lines


def setting(config: str, name: str) -> str | None:
    """Returns one value from the output of `scontrol show config`."""
    match = re.search(rf"\b{name} *= *([^\s,]+)", config)
    return match[1] if match else None


def account_limits(listing: str) -> Iterator[str]:
    """Yields a phrase for each line `account|most jobs|longest time` of `sacctmgr`."""
    for account, jobs, time in re.findall(r"^([^|\n]+)\|(.*)\|(.*)$", listing, re.MULTILINE):
        time_limit = f", each up to {time}" if time else ""
        yield f"account {account}: {jobs or 'any number of'} queued jobs{time_limit}"


def queue_rows(text: str) -> Iterator[Row]:
    """Parses the output of `squeue` in `QUEUE_FORMAT`, and skips a site's notices.

    Raises Unreachable if a line about one of our jobs has another form, since that job would
    otherwise count as gone.
    """
    for line in text.splitlines():
        fields = [field.strip() for field in line.removesuffix("|").split("|", 9)]
        match = _ID.fullmatch(fields[0])
        if len(fields) < 10 or not match:
            if _TOKEN.search(line):
                raise Unreachable(f"`squeue` printed a line that cannot be read: {line[:300]}")
            continue
        _, state, exit_status, restarts, host, partition, qos, preempt_time, reason, rest = fields
        status = _status(state, exit_status, host, reason, preempted=preempt_time[:1].isdigit())
        # The reason is about one partition or QOS, and another may still take the job.
        if "," in partition + qos and state == "PENDING" and _is_refusal(reason):
            status = replace(status, outcome=None)
        status = replace(status, restarts=int(restarts) if restarts.isdigit() else 0)
        yield Row(_name(rest), match[1], _members(match), state, status)


def accounting_rows(text: str) -> Iterator[Row]:
    """Parses the output of `sacct` in `ACCOUNTING_FORMAT`, and skips any other line."""
    for line in text.splitlines():
        fields = line.split("|", 4)
        if len(fields) == 5 and (match := _ID.fullmatch(fields[0])):
            _, state, exit_status, host, rest = fields
            status = _status(state, exit_status, host, "", preempted=False)
            yield Row(_name(rest), match[1], _members(match), state, status, match[4])


def _name(directory_and_name: str) -> str:
    token = _TOKEN.search(directory_and_name)
    return token[0] if token else directory_and_name.rpartition("|")[2]


def _members(match: re.Match[str]) -> list[int] | None:
    """Returns the array indexes in a match of `_ID`, or None if it has none.

    Pending members come folded, as in `123_[4-9,12%2]`. A list that ends in `...` may be cut inside
    a number, so its last item is left out.
    """
    indexes = (match[2] or match[3] or "").partition("%")[0]
    if "..." in indexes:
        indexes = indexes.rpartition(",")[0]
    members: list[int] = []
    for first, last, step in re.findall(r"([0-9]+)(?:-([0-9]+))?(?::([0-9]+))?", indexes):
        members += range(int(first), int(last or first) + 1, int(step or 1))
    return members or None


def _exit_words(exit_status: str) -> str:
    """Describes `CODE:SIGNAL`, or the status of wait(2) that squeue prints before 23.02."""
    numbers = [int(number) for number in re.findall("[0-9]+", exit_status)]
    if len(numbers) == 2:
        code, signal = numbers
    else:
        code, signal = divmod(numbers[0] if numbers else 0, 256)
    return f"exit code {code}, signal {signal}"


def _is_refusal(reason: str) -> bool:
    return bool(_NEVER.fullmatch(reason) or _OVER_A_LIMIT.fullmatch(reason))


def _status(
    text: str, exit_status: str, node: str, reason: str, preempted: bool
) -> SchedulerStatus:
    """Translates the fields of one line of `squeue` or `sacct`. `text` is Slurm's state."""
    # A state may come with a suffix (`CANCELLED by 1000`) or cut short (`OUT_OF_ME+`).
    state = text.partition(" ")[0]
    if state.endswith("+"):
        state = next((known for known in ENDINGS if known.startswith(state[:-1])), state)
    if state in ENDINGS:
        status = _ended(state, exit_status, reason, preempted)
    else:
        status = _active(state, reason)
    host = None if node in ("", "n/a", "None assigned") else node
    return replace(status, host=host, preempted=preempted or state == "PREEMPTED")


def _ended(state: str, exit_status: str, reason: str, preempted: bool) -> SchedulerStatus:
    words, outcome = f"{state}, {_exit_words(exit_status)}", ENDINGS[state]
    if state == "FAILED" and _is_refusal(reason):
        outcome = failure(Cause.REJECTED, "Slurm cannot run it")
    if preempted and state in ("COMPLETED", "FAILED", "TIMEOUT"):
        outcome = PREEMPTED  # it has ended within its grace time, or at the end of that
    if reason.partition(":")[0] not in _PLAIN_REASONS:
        words += f", {reason}"
        if outcome and outcome.cause:
            outcome = replace(outcome, message=f"{outcome.message}: {reason}")
    return SchedulerStatus(Presence.ENDED, words=words, outcome=outcome)


def _active(state: str, reason: str) -> SchedulerStatus:
    ours = _ACTIVE.get(state, State.SUBMITTED)
    why = None if reason in ("", "None") or ours is State.RUNNING else reason
    outcome = None
    if state not in _ACTIVE:
        why = f"Slurm reports the unknown state {state}"
    elif state == "REVOKED":
        why = "another cluster of the federation has taken it"
    elif state == "PENDING" and _is_refusal(reason):
        outcome = failure(Cause.REJECTED, f"Slurm can never start it: {reason}")
    elif _LAUNCH_FAILED.search(reason):
        outcome = failure(Cause.HELD, f"Slurm holds it: {reason}")
    elif reason.startswith("JobHeld"):
        ours = State.HELD
    may_pass = bool(_OVER_A_LIMIT.fullmatch(reason))
    return SchedulerStatus(Presence.ACTIVE, ours, why, outcome, may_pass=may_pass)
