"""Reads what HTCondor's commands print, and says what a job's phase and hold mean to us."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.batch import is_token
from prefect_sweep.backends.htcondor import refusals
from prefect_sweep.backends.htcondor.events import FACTORY_BROKEN, Factory, Hold, Job, Phase
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import CANCELLED_THERE, Presence, SchedulerStatus
from prefect_sweep.core.wording import printable

# A ClassAd. Its names have no case in HTCondor, and are in lower case here.
Ad = Mapping[str, Any]

TOKEN_ATTRIBUTES = ("SweepToken", "UserLog")
QUEUE_ATTRIBUTES = (
    *TOKEN_ATTRIBUTES,
    *("ClusterId", "ProcId", "JobStatus", "NumJobStarts", "RemoveReason"),
    *("NumHolds", "HoldReasonCode", "HoldReason"),
    *("JobMaterializeNextProcId", "JobMaterializePaused", "JobMaterializePauseReason"),
    "JobFactoryPaused",
)

_NO_REASON = "no reason is given"
# HTCondor itself would go on trying for ever.
_MOST_ERRORS = 10
# Hold codes: by `condor_hold`, by `hold = true`, and while input is being spooled.
USERS_HOLDS = (1, 15, 16)
# Sites hold a job that is over a limit by one of these, and only the reason says which limit.
_POLICY_HOLDS = (3, 21, 26, 34)
_TIME_HOLDS = (46, 47)
_CREDENTIAL_HOLD = 4
_FACTORY_REMOVED = 3  # the pause code of one that is gone but for the jobs that it has made
_OUT_OF_RESOURCES_HOLD = 34
# A policy that is broken, a sandbox that is too large, an image that is not valid.
_LASTING_HOLDS = (3, 5, 25, 27, 32, 33, 34, 35, FACTORY_BROKEN)
_LIMITS = (
    (re.compile(r"disk", re.IGNORECASE), Cause.HELD),
    (re.compile(r"memory|\bOOM\b|\bRSS\b", re.IGNORECASE), Cause.OUT_OF_MEMORY),
    (re.compile(r"(wall|run|cpu).?(clock.?)?time|duration", re.IGNORECASE), Cause.TIME_LIMIT),
)
# Phases that HTCondor adds later are absent on purpose: they count as still active.
_STATUS: Mapping[int, Phase] = {
    1: Phase.IDLE,
    2: Phase.RUNNING,
    3: Phase.REMOVED,
    4: Phase.TERMINATED,
    5: Phase.HELD,
    6: Phase.RUNNING,  # sending its outputs back
    7: Phase.SUSPENDED,
}
# The analysis has no form for programs. From HTCondor 24.4 it counts "N slots on M machines".
_ANALYSIS = re.compile(
    r"^0*([0-9]+)\.[0-9]+: .* Of ([0-9]+) (?:slots on [0-9]+ )?machines,"
    r"\s+([0-9]+) .*rejected by.*\s+([0-9]+) (?:slots )?reject",
    re.MULTILINE,
)
_STATES = {Phase.IDLE: State.SUBMITTED, Phase.RUNNING: State.RUNNING, Phase.SUSPENDED: State.HELD}


def submitted(reply: Reply) -> int:
    """Returns the cluster's id from the reply of `condor_submit -terse`, or raises the refusal.

    Sites print notices around the id.
    """
    ids = set(refusals.IDS.findall(reply.stdout))
    if reply.status != 0 or len(ids) != 1:
        raise refusals.of_submit(reply)
    return int(ids.pop())


def ads(reply: Reply) -> list[Ad]:
    """Parses the output of `condor_q -json`. Raises Unreachable unless it is whole.

    For no jobs it prints nothing at all, and sites print notices around the list.
    """
    start = re.search(r"^\[\s*([{\]]|\Z)", reply.stdout, re.MULTILINE)
    if not start:
        if re.search(r"(?im)^\W*(error|failed)\b", f"{reply.stdout}\n{reply.stderr}"):
            raise refusals.of_command("condor_q", reply)
        return []
    try:
        found, _ = json.JSONDecoder(strict=False).raw_decode(reply.stdout, start.start())
    except ValueError as error:
        raise Unreachable(f"the reply of `condor_q` is not whole: {error}") from None
    return [{name.lower(): value for name, value in ad.items()} for ad in found]


def token_of(ad: Ad) -> str:
    """Returns the token of a job's batch, or nothing for a job of no sweep.

    An event log lies in its batch's directory, which is named after the token.
    """
    directory = str(ad.get("userlog", "")).rpartition("/")[0].rpartition("/")[2]
    return next(filter(is_token, (str(ad.get("sweeptoken")), directory)), "")


def job_of(ad: Ad) -> Job:
    """Returns the job that an ad with `QUEUE_ATTRIBUTES` describes."""
    status = ad.get("jobstatus", 0)
    job = Job(ad["clusterid"], ad["procid"], _STATUS.get(status, Phase.IDLE))
    job.starts = ad.get("numjobstarts") or 0
    job.words = ad.get("removereason") or ""
    if job.phase is Phase.HELD:
        hold = Hold(ad.get("holdreasoncode") or 0, ad.get("holdreason") or _NO_REASON)
        job.holds = [hold] * (ad.get("numholds") or 1)
    if status not in _STATUS:
        job.remark = f"HTCondor reports the unknown status {status}"
    return job


def factory_of(ad: Ad) -> Factory:
    """Returns the factory that an ad from `condor_q -factory` describes."""
    pause_code = ad.get("jobfactorypaused") or ad.get("jobmaterializepaused") or 0
    is_removed = pause_code == _FACTORY_REMOVED
    return Factory(
        ad["clusterid"],
        made=ad.get("jobmaterializenextprocid") or 0,
        pause_code=pause_code,
        words="" if is_removed else ad.get("jobmaterializepausereason") or "",
        is_removed=is_removed,
    )


def unmatched(analysis: str) -> Iterator[int]:
    """Yields the clusters that no machine fits, from the output of `condor_q -better-analyze`.

    A machine does not fit if it refuses the job, or the job refuses it.
    """
    for cluster, slots, refused, refusing in _ANALYSIS.findall(analysis):
        if int(refused) + int(refusing) >= int(slots):
            yield int(cluster)


def status(job: Job, waiting_for: str | None) -> SchedulerStatus:
    """Translates a job into its status. `waiting_for` is the reason to show if it is idle."""
    known = SchedulerStatus(
        Presence.ACTIVE, restarts=max(0, job.starts - 1), host=job.host, native_id=job.native_id
    )
    words = printable(job.words)[:1000]
    if job.phase is Phase.HELD:
        return _held(known, job.holds or [Hold(0, _NO_REASON)])
    if job.phase is Phase.TERMINATED:
        return replace(known, presence=Presence.ENDED, words=words.removeprefix("(1) "))
    if job.phase is Phase.REMOVED and not (job.is_materialised or words):
        return replace(known, presence=Presence.DROPPED)
    if job.phase is Phase.REMOVED:
        return replace(known, presence=Presence.ENDED, words="removed", outcome=_removed(words))
    known = replace(known, state=_STATES[job.phase])
    if job.errors:
        waiting_for = f"HTCondor could not start it: {printable(job.errors[-1])[:1000]}"
        if len(job.errors) >= _MOST_ERRORS:
            return replace(known, outcome=failure(Cause.NODE_FAILURE, waiting_for))
    if job.phase is not Phase.IDLE:
        return known
    if job.remark and not job.errors:
        waiting_for = printable(job.remark)[:1000]
    return replace(known, words=waiting_for)


def _limit(reason: str) -> Cause | None:
    """Returns the cause that fits the limit which a hold's or a removal's reason names, if any."""
    return next((cause for pattern, cause in _LIMITS if pattern.search(reason)), None)


def _removed(reason: str) -> Outcome:
    """Returns the outcome of a removed job: cancelled after a plain `condor_rm`, or else a failure.

    A site's policies and scripts give reasons in words of their own.
    """
    if reason.startswith("via condor_rm"):
        return replace(CANCELLED_THERE, message=f"{CANCELLED_THERE.message}: {reason}")
    message = f"HTCondor removed it: {reason or _NO_REASON}"
    return failure(_limit(reason) or Cause.PREEMPTED, message)


def _needs_credentials(hold: Hold) -> bool:
    return hold.code == _CREDENTIAL_HOLD or bool(refusals.CREDENTIALS.search(hold.reason))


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
        return replace(known, words=f"{words}; {refusals.RENEW}", needs_credentials=True)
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
