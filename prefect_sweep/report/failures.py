"""Says what went wrong in a run: by cause, with the end of a log and the next command."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.results import JobResult
from prefect_sweep.core.units import format_duration, format_size
from prefect_sweep.core.values import label
from prefect_sweep.core.wording import command, count, one_line
from prefect_sweep.store import runs, views
from prefect_sweep.store.runs import Run

_NOT_A_PROGRAM = (126, 127)  # the shell's statuses for "cannot execute" and "not found"


def headline(name: str, counts: dict[State, int]) -> str:
    total = count(sum(counts.values()), "job")
    failed, cancelled = counts[State.FAILED], counts[State.CANCELLED]
    if failed:
        return f"{name}: {failed:,} of {total} failed" + f", {cancelled:,} cancelled" * bool(
            cancelled
        )
    if cancelled:
        return f"{name}: {cancelled:,} of {total} cancelled"
    return f"{name}: {counts[State.SUCCEEDED]:,} of {total} succeeded"


def summary(connection: Connection, run: Run) -> list[str]:
    """The headline, and under it whatever went wrong."""
    counts = views.counts(connection, run.id, run.pinned_call)
    return [headline(run.name, counts), *_explain(connection, run)]


def _explain(connection: Connection, run: Run) -> list[str]:
    groups: dict[str, list[JobResult]] = defaultdict(list)
    for job in views.list_jobs(
        connection, run.id, states=[State.FAILED, State.CANCELLED], call=run.pinned_call
    ):
        groups[job.cause or job.state].append(job)
    lines, is_latest = [], runs.find(connection, run.owner, run.name).id == run.id
    which = () if is_latest else ("--run", run.number)
    for cause, jobs in sorted(groups.items(), key=lambda group: -len(group[1])):
        attempts = views.attempts_of(connection, run.id, jobs[0].id)
        last = attempts[-1] if attempts and cause != State.CANCELLED else None
        lines.append(f"  {cause}  {count(len(jobs), 'job')}{_in_common(run, jobs)}")
        messages = Counter(job.message for job in jobs if job.message).most_common(3)
        lines += [f"    {message}" + f" ({n})" * (n < len(jobs)) for message, n in messages]
        if last and last.log_tail:
            lines += [f"    | {line}" for line in last.log_tail.splitlines()[-6:]]
        if last and cause != Cause.REJECTED:
            lines.append(f"    See the log:  {command('logs', run.name, jobs[0].id, *which)}")
        if is_latest:
            again = _next_command(run, jobs[0], last.request if last else None)
            lines.append(f"    Try again:    {again}")
    for message, number in views.messages(connection, run.id, [State.SUCCEEDED], run.pinned_call):
        lines.append(f"  {count(number, 'job')} succeeded with {message}")
    return lines


def _in_common(run: Run, jobs: Sequence[JobResult]) -> str:
    varied = run.plan.varied
    first = jobs[0].parameters
    shared = {
        n: first.get(n) for n in varied if all(j.parameters.get(n) == first.get(n) for j in jobs)
    }
    return f", {'all ' * (len(jobs) > 1)}with {one_line(label(shared))}" if shared else ""


def _next_command(run: Run, job: JobResult, request: Request | None) -> str:
    """It repeats the run's own options: without them it would be another sweep, or go elsewhere."""
    again, cause = run.arguments, job.cause
    if again and request and cause == Cause.OUT_OF_MEMORY:
        memory = format_size(2 * request.memory) if request.memory else "4GB"
        return command("run", *_setting(again, "resources.memory", memory))
    if again and request and cause == Cause.TIME_LIMIT:
        time = format_duration(2 * request.time) if request.time else "1d"
        return command("run", *_setting(again, "resources.time", time))
    cannot_start = cause == Cause.EXIT_CODE and job.exit_code in _NOT_A_PROGRAM
    if again and (cannot_start or cause in (Cause.REJECTED, Cause.BUILD)):
        return f"mend the spec, then {command('run', *again)}"
    if run.pinned_call:  # `retry` is about the jobs of the latest call
        return command("run", *again) if again else "repeat the call"
    return command("retry", run.name)


def _setting(arguments: Sequence[str], key: str, value: str) -> list[str]:
    plan, *options = arguments
    pairs = zip(options[::2], options[1::2], strict=True)
    kept = [word for pair in pairs if not pair[1].startswith(f"{key}=") for word in pair]
    return [plan, *kept, "--set", f"{key}={value}"]
