"""Says what it means when one of HTCondor's commands fails.

`condor_submit` exits with 1 for nearly every reason, so only its words tell a typing mistake from a
ticket that has run out. Sites put their own scripts and plugins in front of it, whose words we
cannot know. So a job is rejected only for a message that shows that it can never run, and any other
refusal is a pause, which `max_outage` bounds. The first row that fits counts:

| `condor_submit` says | The error is |
|---|---|
| An id, and yet it failed | `Unreachable`: the jobs may be queued |
| That it cannot parse the submit file | `Rejected` |
| That the cluster has too many jobs | `TooLarge` |
| Anything else, with a status other than 1 | `Unreachable` |
| That credentials are missing | `Paused` |
| That the queue has too many jobs | `Full` |
| That a submit command has a wrong value | `Rejected` |
| That it lost the schedd | `Unreachable` |
| That a rule of the schedd refuses the job, and not just for now | `Rejected` |
| Anything else | `Paused` |
"""

import re

from prefect_sweep.backends.base import Full, Paused, Rejected, TooLarge, Unreachable
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.wording import printable

RENEW = "renew them (kinit, voms-proxy-init or a new token) and the sweep goes on"
CREDENTIALS = re.compile(
    r"(proxy|credential|ticket|token)s? (has |have |is |are )?expired|expired (proxy|cred|tick|tok)"
    r"|Failed to authenticate|store_cred|No (Kerberos )?credentials|invalid proxy"
    r"|proxy lifetime too short|SEC_CREDENTIAL_PRODUCER|credentials? (is|are) not available"
    r"|Failed to process job credential|locate\(credd\)|address of credd"
    r"|failed to read any data from|unable to read proxy|No auth methods",
    re.IGNORECASE,
)
IDS = re.compile(r"^([0-9]+)\.0 - \1\.[0-9]+\s*$", re.MULTILINE)  # of `condor_submit -terse`
# What `condor_tail` says of a job that is just starting or ending.
NOT_RUNNING = re.compile(
    r"No such job|is not running|(address of|connect to) starter|Retrying request|job is finished"
    r"|to transfer file|file transfer failed"
)

_SYNTAX = re.compile(
    r"Parse error|Failed to parse (command file|-a argument)|Failed to expand macros"
    r"|ERROR at Queue statement.*macro"
)
_TOO_LARGE = re.compile(r"MAX_JOBS_PER_SUBMISSION|SUBMIT_MAX_PROCS_IN_CLUSTER")
_FULL = re.compile(r"MAX_JOBS_(SUBMITTED|PER_OWNER)")
# From the checks in HTCondor's submit_utils.cpp.
_WRONG_VALUE = re.compile(
    r"is invalid[,.] (it )?must|must contain a units suffix|is not a valid \w+.image"
    r"|is not valid for (disk_usage|Image Size)|is out of bounds|Is Circular"
    r"|I don't know about the .* universe|is not a supported universe|Notification must be"
    r"|invalid (signal|integer setting)|Invalid (accounting_group|concurrency limit|value ')"
    r"|The environment you specified|If you wish to specify both|cannot declare both"
    r"|can't be used together|jobs require an? |No machine_count specified"
    r"|not defined for grid universe|SUBMIT_ALLOW_GETENV|=.* has been disabled by the administrator"
)
_UNCLEAR = re.compile(
    r"Failed to connect|Can't find address|Unable to (locate|contact)|timed? ?out\b|CEDAR|SECMAN"
    r"|Connection (refused|reset)|Failed to (queue job|create (cluster|proc)|set \w+)"
    r"|Failed to commit job submission into the queue\.?$",
    re.IGNORECASE,
)
# The schedd checks its submit requirements at the commit, and a site words their reasons itself.
_BY_RULE = re.compile(r"Failed to commit job submission into the queue\.?; |Submit requirement ")
_FOR_NOW = re.compile(
    r"again later|try later|temporar|maintenance|drain|downtime|is (suspended|disabled)"
    r"|not accepting|too many (\w+ )?jobs",
    re.IGNORECASE,
)
# What `condor_rm` and `condor_release` add whenever they have changed no job, for whatever reason.
_NOTHING_DONE = re.compile(r"^(Couldn't find/|.*There are no jobs in the queue).*", re.MULTILINE)
_TOTALS = re.compile(r"[0-9]+ Succeeded, ([0-9]+) Failed, .* ([0-9]+) Permission Denied")
_MOST_SHOWN = 1000  # characters


def of_submit(reply: Reply) -> SweepError:
    """Returns the error for a `condor_submit` that failed or gave no id, by the table above."""
    said = _said(reply)
    shown = _shortened(said)
    unclear = Unreachable(f"condor_submit gave no clear answer: {shown}")
    if IDS.search(reply.stdout) or reply.status <= 0:
        return unclear
    if _SYNTAX.search(said):
        return Rejected(shown)
    if _TOO_LARGE.search(said):
        return TooLarge(shown)
    if reply.status != 1:
        return unclear
    if CREDENTIALS.search(said):
        return of_command("condor_submit", reply)
    if _FULL.search(said):
        return Full(shown)
    if _WRONG_VALUE.search(said):
        return Rejected(shown)
    if _UNCLEAR.search(said):
        return unclear
    if _BY_RULE.search(said) and not _FOR_NOW.search(said):
        return Rejected(shown)
    return Paused(f"HTCondor takes no jobs for now: {shown}")


def of_action(program: str, reply: Reply) -> Unreachable | None:
    """Returns the error of `condor_rm -totals` or `condor_release -totals`, if it had one.

    Their status does not tell. It is 1 if the jobs have ended already, which is no error, and 0 if
    the schedd has refused all jobs but one.
    """
    rest = Reply(reply.status, reply.stdout, _NOTHING_DONE.sub("", reply.stderr))
    if totals := _TOTALS.search(reply.stdout):
        failed, denied = map(int, totals.groups())
        if failed or denied:
            return of_command(program, Reply(reply.status, totals[0], rest.stderr))
        return None
    found_nothing = _NOTHING_DONE.search(reply.stderr) and not (rest.stdout + rest.stderr).strip()
    if reply.status == 0 or found_nothing:
        return None
    return of_command(program, rest)


def of_command(program: str, reply: Reply) -> Unreachable:
    """Returns the error for any command that failed: Paused if credentials are the reason."""
    said = _said(reply)
    if CREDENTIALS.search(said):
        return Paused(f"HTCondor does not accept your credentials ({_shortened(said)}); {RENEW}")
    return Unreachable(f"`{program}` failed: {_shortened(said)}")


def _said(reply: Reply) -> str:
    """Returns all that a command printed, on one line.

    That takes both outputs, since `condor_submit` reports failed credentials on the standard one.
    Its remarks on unused lines are left out: they quote the submit file, and refuse nothing.
    """
    lines = (line.strip() for line in printable(f"{reply.stdout}\n{reply.stderr}").split("\n"))
    kept = [line for line in lines if line and "was unused by condor_submit" not in line]
    return "; ".join(dict.fromkeys(kept)) or f"exit status {reply.status}"


def _shortened(said: str) -> str:
    """Cuts the middle out of a long message, whose cause may stand at either end."""
    if len(said) <= _MOST_SHOWN:
        return said
    return f"{said[: _MOST_SHOWN // 2]} ... {said[-_MOST_SHOWN // 2 :]}"
