"""Reads what HTCondor's commands print, and says what a job's phase and hold mean to us."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from prefect_sweep.backends.base import Full, Paused, Rejected, Unreachable
from prefect_sweep.backends.htcondor.events import Hold, Job, Phase
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import CANCELLED_THERE, Presence, SchedulerStatus
from prefect_sweep.core.wording import printable

QUEUE_ATTRIBUTES = (
    "SweepToken ClusterId ProcId JobStatus NumJobStarts NumHolds HoldReasonCode HoldReason"
)
RENEW = "renew them (kinit, voms-proxy-init or a new token) and the sweep goes on"

# HTCondor itself would go on trying for ever.
_MOST_ERRORS = 10
# Hold codes: by `condor_hold`, by `hold = true`, and while input is being spooled.
USERS_HOLDS = (1, 15, 16)
# Sites hold a job that is over a limit by one of these, and only the reason says which limit.
_POLICY_HOLDS = (3, 21, 26, 34)
_TIME_HOLDS = (46, 47)
_CREDENTIAL_HOLD = 4
_OUT_OF_RESOURCES_HOLD = 34
# A policy that is broken, a sandbox that is too large, an image that is not valid.
_LASTING_HOLDS = (3, 5, 25, 27, 32, 33, 34, 35)
_LIMITS = (
    (re.compile(r"disk", re.IGNORECASE), Cause.HELD),
    (re.compile(r"memory|\bOOM\b|\bRSS\b", re.IGNORECASE), Cause.OUT_OF_MEMORY),
    (re.compile(r"(wall|run|cpu).?(clock.?)?time|duration", re.IGNORECASE), Cause.TIME_LIMIT),
)
_CREDENTIALS = re.compile(
    r"(proxy|credential|ticket|token)s? (has |have |is |are )?expired|expired (proxy|cred|tick|tok)"
    r"|Failed to authenticate|store_cred|No (Kerberos )?credentials|invalid proxy"
    r"|proxy lifetime too short|SEC_CREDENTIAL_PRODUCER|credentials? (is|are) not available",
    re.IGNORECASE,
)
_FULL = re.compile(r"MAX_JOBS_(SUBMITTED|PER_OWNER|PER_SUBMISSION)")
_UNCLEAR = re.compile(
    r"Failed to connect|Can't find address|Unable to (locate|contact)|timed? ?out|CEDAR|SECMAN"
    r"|Connection (refused|reset)|Failed to (queue job|create (cluster|proc)|set \w+)"
    r"|Failed to commit job submission into the queue\.?$",
    re.IGNORECASE,
)
# Phases that HTCondor adds later are absent on purpose: they count as still active.
_STATUS: Mapping[str, Phase] = {
    "1": Phase.IDLE,
    "2": Phase.RUNNING,
    "3": Phase.REMOVED,
    "4": Phase.TERMINATED,
    "5": Phase.HELD,
    "6": Phase.RUNNING,  # sending its outputs back
    "7": Phase.SUSPENDED,
}
_STATES = {Phase.IDLE: State.SUBMITTED, Phase.RUNNING: State.RUNNING, Phase.SUSPENDED: State.HELD}


def submitted(reply: Reply) -> int:
    """Returns the cluster's id from the reply of `condor_submit -terse`, or raises the refusal.

    Sites print notices around the id.
    """
    ids = set(re.findall(r"^([0-9]+)\.0 - \1\.[0-9]+\s*$", reply.stdout, re.MULTILINE))
    if reply.status != 0 or len(ids) != 1:
        raise _refusal(reply)
    return int(ids.pop())


def _refusal(reply: Reply) -> SweepError:
    """Returns the error for a `condor_submit` that gave no id. In doubt, the jobs may be queued."""
    said = reply.complaint
    if reply.status == 1 and "Parse error" in said:  # which quotes the user's own words
        return Rejected(said)
    if reply.status == 1 and _CREDENTIALS.search(said):
        return silence("condor_submit", reply)
    if reply.status == 1 and _FULL.search(said):
        return Full(said)
    if reply.status != 1 or _UNCLEAR.search(said):
        return Unreachable(f"condor_submit gave no clear answer: {said}")
    return Rejected(said)


def silence(program: str, reply: Reply) -> Unreachable:
    """Returns the error for a command that failed: Paused if credentials are the reason."""
    if _CREDENTIALS.search(reply.complaint):
        return Paused(f"HTCondor does not accept your credentials ({reply.complaint}); {RENEW}")
    return Unreachable(f"`{program}` failed: {reply.complaint}")


def nothing_matched(reply: Reply) -> bool:
    """Whether a command complains only of jobs that have ended, or been released, already."""
    return bool(re.search(r"Couldn't find|no jobs in the queue", reply.stdout + reply.stderr))


def queue_rows(text: str) -> Iterator[tuple[str, Job]]:
    """Parses the output of `condor_q -af` with `QUEUE_ATTRIBUTES` into tokens and their jobs."""
    for line in text.splitlines():
        if row := re.fullmatch(r"(sweep-\w+) (\d+) (\d+) (\d+) (\S+) (\S+) (\S+) (.*)", line):
            token, cluster, process, status, starts, holds, code, reason = row.groups()
            job = Job(int(cluster), int(process), _STATUS.get(status, Phase.IDLE))
            job.starts = int(starts) if starts.isdigit() else 0
            if code.isdigit():
                job.holds = [Hold(int(code), reason)] * (int(holds) if holds.isdigit() else 1)
            job.words = "" if status in _STATUS else f"HTCondor reports the unknown status {status}"
            yield token, job


def unmatched(analysis: str) -> Iterator[int]:
    """Yields the clusters that no machine fits, from the output of `condor_q -better-analyze`.

    A machine does not fit if it refuses the job, or the job refuses it.
    """
    pattern = r"^0*([0-9]+)\.[0-9]+: .* Of ([0-9]+) machines,\s+([0-9]+) .*\s+([0-9]+) reject"
    for cluster, machines, refused, refusing in re.findall(pattern, analysis, re.MULTILINE):
        if int(refused) + int(refusing) >= int(machines):
            yield int(cluster)


def status(job: Job, waiting_for: str | None) -> SchedulerStatus:
    """Translates a job into its status. `waiting_for` is the reason to show if it is idle."""
    known = SchedulerStatus(
        Presence.ACTIVE, restarts=max(0, job.starts - 1), host=job.host, native_id=job.native_id
    )
    words = printable(job.words)[:1000]
    if job.phase is Phase.HELD:
        return _held(known, job.holds or [Hold(0, "no reason is given")])
    if job.phase is Phase.TERMINATED:
        return replace(known, presence=Presence.ENDED, words=words.removeprefix("(1) "))
    if job.phase is Phase.REMOVED:
        return replace(known, presence=Presence.ENDED, words="removed", outcome=_removed(words))
    known = replace(known, state=_STATES[job.phase])
    if job.errors:
        waiting_for = f"HTCondor could not start it: {printable(job.errors[-1])[:1000]}"
        if len(job.errors) >= _MOST_ERRORS:
            return replace(known, outcome=failure(Cause.NODE_FAILURE, waiting_for))
    if job.phase is not Phase.IDLE:
        return known
    # Words that come from no event are those of `queue_rows`, about an unknown status.
    if words and not job.applied:
        return replace(known, words=words)
    return replace(known, words=waiting_for)


def _limit(reason: str) -> Cause | None:
    """Returns the cause that fits the limit which a hold's or a removal's reason names, if any."""
    return next((cause for pattern, cause in _LIMITS if pattern.search(reason)), None)


def _removed(reason: str) -> Outcome:
    """Returns the outcome of a removed job: a failure if a policy did it, or else cancelled."""
    if not re.search(r"SYSTEM_PERIODIC|PeriodicRemove|policy", reason, re.IGNORECASE):
        return CANCELLED_THERE
    return failure(_limit(reason) or Cause.PREEMPTED, f"HTCondor removed it: {reason}")


def _needs_credentials(hold: Hold) -> bool:
    return hold.code == _CREDENTIAL_HOLD or bool(_CREDENTIALS.search(hold.reason))


def _held(known: SchedulerStatus, holds: list[Hold]) -> SchedulerStatus:
    """Completes the status of a held job from its holds, of which the last is in force.

    | The hold is | The status has | So the driver |
    |---|---|---|
    | The user's own | No outcome | Waits |
    | For credentials | `needs_credentials` | Releases it, and submits no more meanwhile |
    | For a limit, or lasting | An outcome | Fails the attempt |
    | For any other fault | An outcome and `holds` | Releases it while the retry policy allows |
    """
    hold = holds[-1]
    words = f"HTCondor holds it: {printable(hold.reason)[:1000]}"
    known = replace(known, state=State.HELD, words=words)
    if hold.code in USERS_HOLDS:
        return known
    if _needs_credentials(hold):
        return replace(known, words=f"{words}; {RENEW}", needs_credentials=True)
    cause = _limit(hold.reason) if hold.code in _POLICY_HOLDS else None
    if hold.code in _TIME_HOLDS:
        cause = Cause.TIME_LIMIT
    if hold.code == _OUT_OF_RESOURCES_HOLD:
        cause = cause or Cause.OUT_OF_MEMORY
    if cause or hold.code in _LASTING_HOLDS:
        return replace(known, outcome=failure(cause or Cause.HELD, words))
    faults = [
        past for past in holds if past.code not in USERS_HOLDS and not _needs_credentials(past)
    ]
    return replace(known, outcome=failure(Cause.HELD, words), holds=len(faults))
