"""Decides what to suggest after a job has failed.

`retry` runs the stored spec and inputs again, so it is suggested only where the fault lay outside
the job. Every other failure needs a change first, and then `run`, which reads the spec anew and
also tries the failed jobs again.
"""

from collections.abc import Sequence
from signal import Signals
from typing import Literal, NamedTuple

from prefect_sweep.core.jobs.lifecycle import Cause
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.units import format_duration, format_size
from prefect_sweep.core.wording import command


class Remedy(NamedTuple):
    """What helps against one kind of failure. With neither `mend` nor `more`, a retry does."""

    hint: str | None = None  # the likely reason, where the job's own message does not give it
    mend: str | None = None  # what must be changed first
    more: Literal["memory", "time"] | None = None  # the resource that ran out
    needs_shell: bool = False  # whether to look into it in a copy of the job's directory


class Rerun(NamedTuple):
    """What is known of how a sweep was started, and so of how to run it again."""

    sweep: str
    arguments: Sequence[str]  # those of `run`; empty if it was started from Python
    is_pinned: bool = False  # whether a later call has asked for other jobs
    is_appended: bool = False  # whether the run has points that its latest spec may not list


_RETRY = Remedy()
_CRASH = Remedy("The program crashed.", "the program", needs_shell=True)
_KILLED = Remedy("A SIGKILL usually means that memory ran out.", more="memory")
_FAILED = Remedy(mend="what the log shows", needs_shell=True)

_BY_CAUSE = {
    Cause.NODE_FAILURE: _RETRY,
    Cause.PREEMPTED: _RETRY,
    Cause.LOST: _RETRY,
    Cause.HELD: Remedy(mend="what the scheduler's reason names"),
    Cause.OUT_OF_MEMORY: Remedy(more="memory"),
    Cause.TIME_LIMIT: Remedy(more="time"),
    Cause.EXIT_CODE: _FAILED,
    Cause.SIGNAL: _RETRY,  # unless its status is listed below, it was stopped from outside
    Cause.MISSING_OUTPUT: Remedy(mend="the command or the spec", needs_shell=True),
    Cause.INVALID_OUTPUT: Remedy(mend="the program or its check", needs_shell=True),
    Cause.REJECTED: Remedy("Check `resources` and the backend's options.", "the spec"),
    Cause.BUILD: Remedy(mend="the spec", needs_shell=True),
    Cause.CAPPED: Remedy(mend="the search's `cap`"),
}
_BY_SIGNAL = {
    Signals.SIGSEGV: _CRASH,
    Signals.SIGBUS: _CRASH,
    Signals.SIGABRT: _CRASH,
    Signals.SIGFPE: _CRASH,
    Signals.SIGTRAP: _CRASH,
    Signals.SIGSYS: _CRASH,
    Signals.SIGILL: _CRASH._replace(
        hint="The program crashed. It may be built for a newer CPU than its node has."
    ),
    Signals.SIGKILL: _KILLED,
    Signals.SIGXCPU: Remedy("It reached a limit on CPU time (`ulimit -t`).", more="time"),
    Signals.SIGXFSZ: Remedy("It reached a limit on file size (`ulimit -f`).", "the command"),
    Signals.SIGPIPE: _FAILED._replace(hint="It wrote to a pipe whose reader had ended."),
    Signals.SIGALRM: _FAILED,
    Signals.SIGUSR1: _FAILED,
    Signals.SIGUSR2: _FAILED,
}
# By the status that bash gives, which for a signal is 128 plus its number.
_BY_STATUS = {128 + number: remedy for number, remedy in _BY_SIGNAL.items()} | {
    126: Remedy("A file could not be executed. It may need `chmod +x`.", "the spec"),
    127: Remedy(
        "A program or a library was not found. Add it to `inputs`, or load it in `setup`.",
        "the spec",
    ),
}


def remedy_for(cause: Cause | None, exit_code: int | None) -> Remedy:
    """The remedy for a job that ended in this way. A job that was cancelled has no cause."""
    if cause is None:
        return _RETRY
    ended_by_itself = cause in (Cause.EXIT_CODE, Cause.SIGNAL, Cause.BUILD)
    if ended_by_itself and exit_code in _BY_STATUS:
        return _BY_STATUS[exit_code]
    return _BY_CAUSE[cause]


def next_step(remedy: Remedy, rerun: Rerun, requests: Sequence[Request]) -> str:
    """Says how to try the jobs again. `requests` are what their last attempts asked for.

    A command repeats the run's own options, without which it would run another sweep.
    """
    appends = rerun.is_appended
    again = command("run", *rerun.arguments) if rerun.arguments else "repeat the call"
    if not (remedy.mend or remedy.more):
        # `retry` is about the jobs of the latest call.
        return again if rerun.is_pinned and not appends else command("retry", rerun.sweep)
    if appends:  # which tries no job again, while a plain `run` would drop the other points
        again = "run the failed points as a sweep with another `name`"
    if not remedy.more:
        return f"mend {remedy.mend}, then {again}"
    key = f"resources.{remedy.more}"
    amount = _doubled(requests, remedy.more)
    if appends:
        retry = command("retry", rerun.sweep)
        return f"append the failed points again with `{key}` set to {amount}, then {retry}"
    if rerun.arguments:
        return command("run", *_with_setting(rerun.arguments, key, amount))
    return f"set `{key}` to {amount}, then {again}"


def _doubled(requests: Sequence[Request], resource: str) -> str:
    """Twice the most that any of the jobs asked for, or a guess if they left it to the site."""
    most = max((getattr(request, resource) or 0 for request in requests), default=0)
    if resource == "memory":
        return format_size(2 * most) if most else "4GB"
    return format_duration(2 * most) if most else "1d"


def _with_setting(arguments: Sequence[str], key: str, value: str) -> list[str]:
    """Returns the arguments of `run` with `--set key=value` last, and no other setting of the key.

    The arguments are the spec's path, followed by pairs of an option and its value.
    """
    spec, *options = arguments
    pairs = zip(options[::2], options[1::2], strict=True)
    kept = [word for pair in pairs if not pair[1].startswith(f"{key}=") for word in pair]
    return [spec, *kept, "--set", f"{key}={value}"]
