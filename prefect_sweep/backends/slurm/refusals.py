"""Reads sbatch's reply, and sorts a refusal by what its words prove.

sbatch has one exit status for every error, and sites add words of their own. So the patterns below
are tried in order, and a job is failed only where the words show that it can never run.

| The words show | Error | The driver |
|---|---|---|
| That the job may have been taken | `Unreachable` | Looks its token up |
| A limit on the number of jobs | `Full` | Sends fewer |
| A mistake in the request | `Rejected` | Fails the jobs |
| Anything else | `Paused` | Tries again, until `max_outage` |
"""

import re

from prefect_sweep.backends.base import Full, Paused, Rejected, Unreachable
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.errors import SweepError

# sbatch prints one of these, and then sleeps and retries for two minutes. It is stopped instead.
RETRYING = ("sleeping and retrying", "temporarily disabled, retrying")
# The names of the limits on a single job, as they stand in a refusal or in the queue's reason.
JOB_LIMIT = r"MaxMemPerLimit|QOSMin\w+|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?"

_ID = re.compile(r"^(?:Submitted batch job )?([0-9]+)(?:(?:;| on cluster )(\S+))?[ \t\r]*$", re.M)
_UNCLEAR = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Connection (refused|reset)|Communication|standby mode"
    r"|munge|authentication|Unexpected message|Message (send|receive) failure|Transport endpoint"
    r"|Broken pipe|I/O error|persistent connection|can't be reached now|Unexpected missing socket",
    re.IGNORECASE,
)
_TOO_MANY = re.compile(
    r"(Max|Grp)Submit|MaxJobCount|temporarily unable to accept|Resource temporarily unavailable"
    r"|job queue full",
    re.IGNORECASE,
)
_MISTAKES = (
    # Found by sbatch itself, in the script's options.
    r"unrecognized option|option .* (is ambiguous|requires an argument|doesn't allow an argument)",
    r"error: (invalid|bad|unrecognized) .*(--\w|argument|value|specification|directive|number)",
    r"is not a valid|mutually exclusive|No cluster .* known",
    # Found by the controller.
    r"Invalid (partition name|account|cluster name|node name|mcs_label|generic resource)",
    r"Invalid .*specification|specification invalid|Burst Buffer request invalid",
    r"No partition specified|not permitted to use this partition|nodes not in this partition",
    r"Requested (reservation|time limit) is invalid|Access denied to requested reservation",
    r"node configuration is not available|More processors requested than permitted",
    r"Memory (specification can not be satisfied|required by task is not available)",
    r"Time limit specification required|(Job dependency problem|Circular job dependency)",
    r"GRES option unsupported|Pathname .* too long",
    JOB_LIMIT,
)
_MISTAKE = re.compile("|".join(_MISTAKES), re.IGNORECASE)


def submitted(reply: Reply) -> tuple[str, str | None]:
    """Returns the job's id and its cluster from sbatch's reply, or raises the refusal.

    Sites print notices around them, with numbers inside.
    """
    ids = set(_ID.findall(reply.stdout))
    if reply.status == 0 and len(ids) == 1:
        job, cluster = ids.pop()
        return job, cluster or None
    raise _refusal(reply, may_have_an_id=bool(ids))


def _refusal(reply: Reply, may_have_an_id: bool) -> SweepError:
    said = reply.complaint
    # From 124 on, the status is that of `timeout`, of the shell or of a signal, and not sbatch's.
    has_refused = reply.status > 0 and reply.status not in range(124, 160)
    if any(words in said for words in RETRYING) and reply.status != 0:
        has_refused = True  # and we have stopped it in its sleep
    if not has_refused or _UNCLEAR.search(said):
        return Unreachable(f"sbatch gave no clear answer: {said}")
    if _TOO_MANY.search(said):
        return Full(said)
    if _MISTAKE.search(said):
        return Rejected(said)
    if may_have_an_id:
        return Unreachable(f"sbatch gave no clear answer: {said}")
    return Paused(f"Slurm takes no jobs for now: {said}")
