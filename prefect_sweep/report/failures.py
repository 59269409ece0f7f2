"""Says what went wrong in a run: by cause, with the end of a log and the next command."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.results import JobResult
from prefect_sweep.core.units import format_duration, format_size
from prefect_sweep.core.values import label, plain
from prefect_sweep.core.wording import command, count, one_line
from prefect_sweep.store import runs, searches, views
from prefect_sweep.store.runs import Run

_NOT_A_PROGRAM = (126, 127)  # the shell's statuses for "cannot execute" and "not found"


class Problem(NamedTuple):
    """One thing that went wrong in a run, in lines of text without indentation."""

    heading: str
    details: list[str]


def headline(name: str, counts: dict[State, int]) -> str:
    """Returns one line that says how many jobs failed or were cancelled, or else succeeded."""
    total = count(sum(counts.values()), "job")
    failed, cancelled = counts[State.FAILED], counts[State.CANCELLED]
    if failed and cancelled:
        return f"{name}: {failed:,} of {total} failed, {cancelled:,} cancelled"
    if failed:
        return f"{name}: {failed:,} of {total} failed"
    if cancelled:
        return f"{name}: {cancelled:,} of {total} cancelled"
    return f"{name}: {counts[State.SUCCEEDED]:,} of {total} succeeded"


def headline_of_run(connection: Connection, run: Run) -> str:
    """As `headline`. For a search it says what was spent, since some failures are normal there."""
    counts = views.counts(connection, run.id, run.pinned_call)
    if not run.plan.search:
        return headline(run.name, counts)
    cancelled = len(searches.cancelled_by_user(connection, run))
    others = {
        "failed": counts[State.FAILED],
        "capped": counts[State.CANCELLED] - cancelled,
        "cancelled": cancelled,
    }
    points = count(views.count_points(connection, run.id, run.pinned_call), "point")
    ends = "".join(f", {number:,} {word}" for word, number in others.items() if number)
    return f"{run.name}: searched {points} with {count(sum(counts.values()), 'job')}{ends}"


def summary(connection: Connection, run: Run) -> list[str]:
    """Returns the lines of a run's headline and, indented under it, of its problems."""
    lines = [headline_of_run(connection, run)]
    for problem in problems(connection, run):
        lines.append(f"  {problem.heading}")
        lines += [f"    {detail}" for detail in problem.details]
    return lines


def problems(connection: Connection, run: Run) -> list[Problem]:
    """Returns a problem for each cause of failure, the commonest first.

    After those comes one for each message that jobs have although they succeeded.
    """
    by_cause: dict[str, list[JobResult]] = defaultdict(list)
    for job in views.list_jobs(
        connection, run.id, states=[State.FAILED, State.CANCELLED], call=run.pinned_call
    ):
        if job.cause is not Cause.CAPPED:
            by_cause[job.cause or job.state].append(job)
    is_latest = runs.find(connection, run.owner, run.name).id == run.id
    found = []
    for cause, jobs in sorted(by_cause.items(), key=lambda group: -len(group[1])):
        heading = f"{cause}  {count(len(jobs), 'job')}{_in_common(run, jobs)}"
        found.append(Problem(heading, _details(connection, run, cause, jobs, is_latest)))
    for message, number in views.messages(connection, run.id, [State.SUCCEEDED], run.pinned_call):
        found.append(Problem(f"{count(number, 'job')} succeeded with {message}", []))
    return found


def _details(
    connection: Connection, run: Run, cause: str, jobs: Sequence[JobResult], is_latest: bool
) -> list[str]:
    """Returns the jobs' commonest messages, the end of the first one's log, and what to run next.

    `is_latest` says whether this is the sweep's latest run, for which alone a retry is suggested.
    """
    lines = []
    for message, number in Counter(job.message for job in jobs if job.message).most_common(3):
        lines.append(f"{message} ({number})" if number < len(jobs) else message)
    attempts = views.attempts_of(connection, run.id, jobs[0].id)
    last = attempts[-1] if attempts and cause != State.CANCELLED else None
    if last and last.log_tail:
        lines += [f"| {line}" for line in last.log_tail.splitlines()[-6:]]
    if last and cause != Cause.REJECTED:
        run_option = () if is_latest else ("--run", run.number)
        lines.append(f"See the log:  {command('logs', run.name, jobs[0].id, *run_option)}")
    is_normal = run.plan.search and cause != State.CANCELLED and not _is_baseline(run, jobs[0])
    if is_latest and not is_normal:
        again = _next_command(run, jobs[0], last.request if last else None)
        lines.append(f"Try again:    {again}")
    return lines


def _is_baseline(run: Run, job: JobResult) -> bool:
    base = plain(run.plan.baseline or {})
    return bool(base) and all(job.parameters.get(name) == base[name] for name in base)


def _in_common(run: Run, jobs: Sequence[JobResult]) -> str:
    """Returns a phrase like ", all with threads=4" for the varied values that the jobs share."""
    first = jobs[0].parameters
    shared = {
        name: first.get(name)
        for name in run.plan.varied
        if all(job.parameters.get(name) == first.get(name) for job in jobs)
    }
    if not shared:
        return ""
    values = one_line(label(shared))
    return f", all with {values}" if len(jobs) > 1 else f", with {values}"


def _next_command(run: Run, job: JobResult, request: Request | None) -> str:
    """Returns the command that tries a job again, with twice the memory or time if that ran out.

    It repeats the run's own options: without them it would be another sweep, or go elsewhere.
    """
    arguments = run.arguments
    cause = job.cause
    if arguments and request and cause == Cause.OUT_OF_MEMORY:
        memory = format_size(2 * request.memory) if request.memory else "4GB"
        return command("run", *_setting(arguments, "resources.memory", memory))
    if arguments and request and cause == Cause.TIME_LIMIT:
        time = format_duration(2 * request.time) if request.time else "1d"
        return command("run", *_setting(arguments, "resources.time", time))
    cannot_start = cause == Cause.EXIT_CODE and job.exit_code in _NOT_A_PROGRAM
    if arguments and (cannot_start or cause in (Cause.REJECTED, Cause.BUILD)):
        return f"mend the spec, then {command('run', *arguments)}"
    if run.pinned_call:  # `retry` is about the jobs of the latest call
        return command("run", *arguments) if arguments else "repeat the call"
    return command("retry", run.name)


def _setting(arguments: Sequence[str], key: str, value: str) -> list[str]:
    """Returns the arguments of `run` with `--set key=value` last, and no other setting of the key.

    The arguments are the spec's path, followed by pairs of an option and its value.
    """
    spec, *options = arguments
    pairs = zip(options[::2], options[1::2], strict=True)
    kept = [word for pair in pairs if not pair[1].startswith(f"{key}=") for word in pair]
    return [spec, *kept, "--set", f"{key}={value}"]
