"""Says what went wrong in a run: by cause, with the end of a log and the next command."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.results import JobResult
from prefect_sweep.core.values import label, plain
from prefect_sweep.core.wording import command, count, one_line
from prefect_sweep.report.advice import Remedy, Rerun, next_step, remedy_for
from prefect_sweep.store import runs, searches, views
from prefect_sweep.store.runs import Run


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

    A cause comes more than once if its jobs need different remedies, as a crash and a kill do.
    After those comes one for each message that jobs have although they succeeded.
    """
    by_cause: dict[tuple[str, Remedy], list[JobResult]] = defaultdict(list)
    for job in views.list_jobs(
        connection, run.id, states=[State.FAILED, State.CANCELLED], call=run.pinned_call
    ):
        if job.cause is not Cause.CAPPED:
            by_cause[job.cause or job.state, remedy_for(job.cause, job.exit_code)].append(job)
    is_latest = runs.find(connection, run.owner, run.name).id == run.id
    found = []
    for (cause, remedy), jobs in sorted(by_cause.items(), key=lambda group: -len(group[1])):
        heading = f"{cause}  {count(len(jobs), 'job')}{_in_common(run, jobs)}"
        found.append(Problem(heading, _details(connection, run, jobs, remedy, is_latest)))
    for message, number in views.messages(connection, run.id, [State.SUCCEEDED], run.pinned_call):
        found.append(Problem(f"{count(number, 'job')} succeeded with {message}", []))
    return found


def _details(
    connection: Connection, run: Run, jobs: Sequence[JobResult], remedy: Remedy, is_latest: bool
) -> list[str]:
    """Returns the jobs' commonest messages, the end of the first one's log, and what to run next.

    `is_latest` says whether this is the sweep's latest run, which alone can be tried again.
    """
    lines = []
    for message, number in Counter(job.message for job in jobs if job.message).most_common(3):
        lines.append(f"{message} ({number})" if number < len(jobs) else message)
    job = jobs[0]
    has_failed = job.state is State.FAILED
    attempts = views.attempts_of(connection, run.id, job.id)
    last = attempts[-1] if attempts and has_failed else None
    if last and last.log_tail:
        lines += [f"| {line}" for line in last.log_tail.splitlines()[-6:]]
    if remedy.hint:
        lines.append(remedy.hint)
    names_job = [run.name, job.id] if is_latest else [run.name, job.id, "--run", run.number]
    if last and job.cause is not Cause.REJECTED:
        lines.append(f"See the log:  {command('logs', *names_job)}")
    if last and remedy.needs_shell:
        lines.append(f"Debug it:     {command('shell', *names_job)}")
    is_normal = run.plan.search and has_failed and not _is_baseline(run, job)
    if is_latest and not is_normal:
        rerun = Rerun(run.name, run.arguments, bool(run.pinned_call), bool(run.appended))
        numbers = [each.id for each in jobs] if remedy.more else []
        requests = views.last_requests(connection, run.id, numbers)
        lines.append(f"Try again:    {next_step(remedy, rerun, requests)}")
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
