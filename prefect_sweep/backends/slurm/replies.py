"""Reads what Slurm's commands print."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from prefect_sweep.backends.base import Full, Rejected, Unreachable
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import CANCELLED_THERE, Presence, SchedulerStatus

# The name comes last: other jobs' names may hold the separator.
QUEUE_FORMAT = (
    "JobArrayID:|,State:|,exit_code:|,RestartCnt:|,BatchHost:|,Partition:|,Reason:|,Name:|"
)
ACCOUNTING_FORMAT = "JobID,State,ExitCode,NodeList,JobName"

_OUT_OF_MEMORY = failure(Cause.OUT_OF_MEMORY, "Slurm killed it for using too much memory")
_TIME_LIMIT = failure(Cause.TIME_LIMIT, "Slurm ended it at its time limit")
_NODE_FAILURE = failure(Cause.NODE_FAILURE, "its node failed")
_PREEMPTED = failure(Cause.PREEMPTED, "Slurm preempted it")

# None leaves the outcome to the exit record.
ENDINGS: Mapping[str, Outcome | None] = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": CANCELLED_THERE,
    "OUT_OF_MEMORY": _OUT_OF_MEMORY,
    "TIMEOUT": _TIME_LIMIT,
    "DEADLINE": _TIME_LIMIT,
    "NODE_FAIL": _NODE_FAILURE,
    "BOOT_FAIL": _NODE_FAILURE,
    "PREEMPTED": _PREEMPTED,
}
# States that Slurm adds later are in neither table: they are shown, and count as still active.
_ACTIVE: Mapping[str, State] = {
    **dict.fromkeys(["PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED"], State.SUBMITTED),
    **dict.fromkeys(["RUNNING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"], State.RUNNING),
    **dict.fromkeys(["SUSPENDED", "STOPPED", "SPECIAL_EXIT"], State.HELD),
    **dict.fromkeys(["REQUEUE_HOLD", "RESV_DEL_HOLD"], State.HELD),
}
# Many sites accept a job that can never start, and leave it pending for one of these reasons.
# PartitionNodeLimit and InvalidAccount are left out, since outages bring them on too.
_NEVER = re.compile(
    r"Partition(Config|TimeLimit)|BadConstraints|AccountNotAllowed"
    r"|QOSNotAllowed|DependencyNeverSatisfied|MaxMemPerLimit|QOSMin\w+"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?"
)
_LAUNCH_FAILED = re.compile(r"launch.failed.requeued.held|JobHoldMaxRequeue|env.retrieval.failed")
_LIMIT = re.compile(
    r"(Max|Grp)Submit|MaxJobCount|temporarily unable to accept|temporarily unavailable"
    r"|job queue full",
    re.IGNORECASE,
)
_UNCLEAR = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Connection (refused|reset)|Communication|standby mode"
    r"|munge|authentication|Unexpected message|Message (send|receive) failure|Transport endpoint"
    r"|Broken pipe|I/O error|persistent connection|can't be reached now|Unexpected missing socket",
    re.IGNORECASE,
)
# Slurm's exact words, since a job's own error output is searched too.
_MEMORY_KILL = re.compile(
    r"error: (Detected \d+ oom.kill event|Exceeded (job|step) memory limit"
    r"|(Job|Step|StepId=)[ \w.]+ exceeded memory limit \(\d+ > \d+\))"
)
# In order: a memory kill also logs a plain cancellation.
_LOGGED = (
    (_MEMORY_KILL, _OUT_OF_MEMORY),
    (re.compile(r"\*\*\* JOB .* DUE TO TIME LIMIT"), _TIME_LIMIT),
    (re.compile(r"\*\*\* JOB .* DUE TO NODE FAILURE"), _NODE_FAILURE),
    (re.compile(r"\*\*\* JOB .* DUE TO (PREEMPTION|JOB REQUEUE)"), _PREEMPTED),
    (re.compile(r"\*\*\* JOB .* CANCELLED AT"), CANCELLED_THERE),
)
_ID = re.compile(r"([0-9]+)(?:_([0-9]+)|_\[([0-9,:%-]*)[^\]]*\]?)?(\.\S+)?")


@dataclass(frozen=True)
class Row:
    """One line about a job. `members` is None when Slurm no longer says which it means."""

    name: str
    array: str
    members: list[int] | None
    status: SchedulerStatus
    is_step: bool = False
    has_failed: bool = False  # whether the queue gives its state as FAILED


def submitted(reply: Reply) -> tuple[str, str | None]:
    """Returns the job's id and its cluster from sbatch's reply, or raises the refusal.

    Sites print notices around them, with numbers inside.
    """
    pattern = r"^(?:Submitted batch job )?([0-9]+)(?:(?:;| on cluster )(\S+))?[ \t\r]*$"
    ids = set(re.findall(pattern, reply.stdout, re.MULTILINE))
    if reply.status != 0 or len(ids) != 1:
        raise _refusal(reply)
    array, cluster = ids.pop()
    return array, cluster or None


def _refusal(reply: Reply) -> SweepError:
    """Returns the error for an sbatch that gave no id. In doubt, the job may be queued."""
    said = reply.complaint
    # From 124 on, the status is that of `timeout`, of the shell or of a signal, and not sbatch's.
    if reply.status <= 0 or reply.status in range(124, 160) or _UNCLEAR.search(said):
        return Unreachable(f"sbatch gave no clear answer: {said}")
    return Full(said) if _LIMIT.search(said) else Rejected(said)


def only_gone(reply: Reply) -> bool:
    """Whether scancel complains of nothing but jobs that have ended already."""
    gone = re.compile("Invalid job id|already complet|No active jobs match")
    errors = [line for line in reply.stderr.splitlines() if line.strip()]
    return bool(errors) and all(map(gone.search, errors))


def setting(config: str, name: str) -> str | None:
    """Returns one value from the output of `scontrol show config`."""
    match = re.search(rf"\b{name} *= *([^\s,]+)", config)
    return match[1] if match else None


def account_limits(listing: str) -> Iterator[str]:
    """Yields a phrase for each line `account|most jobs|longest time` of `sacctmgr`."""
    for account, jobs, time in re.findall(r"^([^|\n]+)\|(.*)\|(.*)$", listing, re.MULTILINE):
        time_limit = f", each up to {time}" if time else ""
        yield f"account {account}: {jobs or 'any number of'} queued jobs{time_limit}"


def logged_ending(log: str) -> Outcome | None:
    """Returns the ending that Slurm has announced in a job's log, if any."""
    return next((outcome for pattern, outcome in _LOGGED if pattern.search(log)), None)


def queue_rows(text: str) -> Iterator[Row]:
    """Parses the output of `squeue` in `QUEUE_FORMAT`, and skips any other line."""
    for line in text.splitlines():
        fields = [field.strip() for field in line.removesuffix("|").split("|", 7)]
        if len(fields) == 8 and (match := _ID.fullmatch(fields[0])):
            _, state, exit_status, restarts, host, partitions, reason, name = fields
            code, signal = divmod(int(exit_status) if exit_status.isdigit() else 0, 256)
            status = _status(state, code, signal, host, reason, restarts)
            # The reason is about one partition, and another may still take the job.
            if "," in partitions and state == "PENDING" and _NEVER.fullmatch(reason):
                status = replace(status, outcome=None)
            yield Row(name, match[1], _members(match), status, has_failed=state == "FAILED")


def accounting_rows(text: str) -> Iterator[Row]:
    """Parses the output of `sacct` in `ACCOUNTING_FORMAT`, and skips any other line."""
    for line in text.splitlines():
        fields = line.split("|", 4)
        if len(fields) == 5 and (match := _ID.fullmatch(fields[0])):
            _, state, exit_status, host, name = fields
            numbers = [int(number) for number in re.findall("[0-9]+", exit_status)]  # CODE:SIGNAL
            code = numbers[0] if numbers else 0
            signal = numbers[1] if len(numbers) > 1 else 0
            status = _status(state, code, signal, host, "", "0")
            yield Row(name, match[1], _members(match), status, is_step=bool(match[4]))


def _members(match: re.Match[str]) -> list[int] | None:
    """Returns the array indexes in a match of `_ID`, or None if it has none.

    Pending members come folded, as in `123_[4-9,12%2]`.
    """
    indexes = (match[2] or match[3] or "").partition("%")[0]
    members: list[int] = []
    for first, last, step in re.findall(r"([0-9]+)(?:-([0-9]+))?(?::([0-9]+))?", indexes):
        members += range(int(first), int(last or first) + 1, int(step or 1))
    return members or None


def _status(
    text: str, code: int, signal: int, node: str, reason: str, restarts: str
) -> SchedulerStatus:
    """Translates the fields of one line of `squeue` or `sacct`. `text` is Slurm's state."""
    # A state may come with a suffix (`CANCELLED by 1000`) or cut short (`OUT_OF_ME+`).
    state = text.partition(" ")[0]
    if state.endswith("+"):
        state = next((known for known in ENDINGS if known.startswith(state[:-1])), state)
    host = None if node in ("", "n/a", "None assigned") else node
    count = int(restarts) if restarts.isdigit() else 0
    if state in ENDINGS:
        words = f"{state}, exit code {code}, signal {signal}"
        outcome = ENDINGS[state]
        if state == "FAILED" and _NEVER.fullmatch(reason):
            outcome = failure(Cause.REJECTED, f"Slurm cannot run it: {reason}")
        return SchedulerStatus(
            Presence.ENDED, words=words, outcome=outcome, restarts=count, host=host
        )
    ours = _ACTIVE.get(state, State.SUBMITTED)
    why = None if reason in ("", "None") or ours is State.RUNNING else reason
    outcome = None
    if state not in _ACTIVE:
        why = f"Slurm reports the unknown state {state}"
    elif state == "PENDING" and _NEVER.fullmatch(reason):
        outcome = failure(Cause.REJECTED, f"Slurm can never start it: {reason}")
    elif _LAUNCH_FAILED.search(reason):
        outcome = failure(Cause.HELD, f"Slurm holds it: {reason}")
    elif reason.startswith("JobHeld"):
        ours = State.HELD
    return SchedulerStatus(Presence.ACTIVE, ours, why, outcome, count, host)
