"""The `status` command."""

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.core.analysis.changes import Version
from prefect_sweep.core.jobs.lifecycle import UNFINISHED, State
from prefect_sweep.core.results import JobResult, job_label
from prefect_sweep.core.units import format_bytes, format_duration
from prefect_sweep.core.wording import command, core_hours, count, describe_states, one_line
from prefect_sweep.report import export, failures
from prefect_sweep.report.origin import origin_json
from prefect_sweep.report.provenance import spec_as_written
from prefect_sweep.report.status import Status, read_status
from prefect_sweep.service import disk
from prefect_sweep.service.disk import SweepDisk
from prefect_sweep.store import Store, history, runs, views
from prefect_sweep.store.results import INCOMPLETE
from prefect_sweep.store.runs import Run

_MOST_JOBS = 50
_WATCH_EVERY = 2


def status(
    sweep: str | None = None,
    /,
    *,
    json: bool = False,
    state: list[State] | None = None,
    watch: bool = False,
    run: int | None = None,
    owner: str | None = None,
    common: Common = DEFAULTS,
) -> None:
    """Show where your sweeps stand, or the jobs of one.

    Args:
        sweep: The sweep's name.
        json: Print JSON.
        state: Show only jobs in this state, or sweeps that have some. Can be repeated.
        watch: Show it again as it changes, until nothing is unfinished.
        run: An earlier run's number.
        owner: Another user of a shared store.
    """
    store = common.start()
    states = state or []
    shown = None
    while True:
        found, statuses = _read(store, owner or runs.current_owner(), sweep, run)
        counts = [(summary.counts, summary.reasons) for summary in statuses]
        if counts != shown:
            shown = counts
            if watch and sys.stdout.isatty():
                print("\x1b[H\x1b[2J", end="")  # clears the screen
            names = [summary.name for summary in statuses]
            taken = disk.of_sweeps(store, owner or runs.current_owner(), names)
            if sweep:
                _show_sweep(store, found[0], statuses[0], taken[names[0]], states, json)
            else:
                _show_all(found, statuses, taken, states, json)
            _warn_of_incomplete(found)
        if not watch or not any(listed.has_jobs_left for listed in found):
            return
        time.sleep(_WATCH_EVERY)


def _read(
    store: Store, owner: str, sweep: str | None, number: int | None
) -> tuple[list[Run], list[Status]]:
    """One run of this sweep, or else the latest run of every sweep, and the status of each."""
    with store.read() as connection:
        if sweep:
            found = [runs.find(connection, owner, sweep, number)]
        else:
            found = runs.newest(connection, owner)
        return found, [read_status(connection, run, time.time()) for run in found]


def _warn_of_incomplete(found: Sequence[Run]) -> None:
    for run in found:
        if run.incomplete:
            terminal.errors.print(f"{run.name}: {INCOMPLETE}")


def _time_left(summary: Status) -> str:
    if summary.seconds_left is None:
        return ""
    return f"about {format_duration(max(1, summary.seconds_left))}"


def _disk_text(taken: SweepDisk) -> str:
    text = ("" if taken.here.exact else "about ") + format_bytes(taken.here.bytes)
    if taken.remote_bytes:
        text += f" + {format_bytes(taken.remote_bytes)} on the cluster"
    return text


def _as_json(summary: Status, taken: SweepDisk) -> dict[str, object]:
    return asdict(summary) | {"disk": asdict(taken.here) | {"remote_bytes": taken.remote_bytes}}


def _print_notes(run: Run, summary: Status) -> None:
    """Says why jobs are pending, and how to move the run on if no process drives it."""
    for reason, number in summary.reasons.items():
        print(f"{summary.name}: {count(number, 'job')} pending: {reason}", flush=True)
    if not summary.driven and any(summary.counts[state] for state in UNFINISHED):
        is_attached = run.is_local or (run.is_readable and run.is_attached)
        how = "run its spec again" if is_attached else command("advance")
        terminal.errors.print(
            f"{summary.name}: as last seen; no process follows it. To move on: {how}"
        )


def _show_all(
    found: Sequence[Run],
    statuses: Sequence[Status],
    taken: Mapping[str, SweepDisk],
    states: Sequence[State],
    json: bool,
) -> None:
    """Prints a row for each sweep; with `states`, only for those that have such jobs."""
    if states:
        statuses = [
            summary for summary in statuses if any(summary.counts[state] for state in states)
        ]
    if json:
        listed = [_as_json(summary, taken[summary.name]) for summary in statuses]
        print(export.to_json(listed), flush=True)
        return
    if not statuses:
        terminal.errors.print(f"No sweeps to show. Start one with: {command('run', 'SPEC')}")
        return
    used = [state for state in State if any(summary.counts[state] for summary in statuses)]
    rows = [_sweep_row(summary, used, taken[summary.name]) for summary in statuses]
    headings = ["sweep", "target", "run", "priority", *used, "disk", "time left"]
    terminal.print_table(headings, rows, range(2, len(headings)))
    by_name = {run.name: run for run in found}
    for summary in statuses:
        _print_notes(by_name[summary.name], summary)


def _sweep_row(summary: Status, states: Sequence[State], taken: SweepDisk) -> list[str]:
    numbers = [summary.run, summary.priority, *(summary.counts[state] for state in states)]
    return [
        summary.name,
        summary.target,
        *map(str, numbers),
        _disk_text(taken),
        _time_left(summary),
    ]


def _show_sweep(
    store: Store, run: Run, summary: Status, taken: SweepDisk, states: Sequence[State], json: bool
) -> None:
    """Prints one run's status and its jobs; with `states`, only the jobs in those."""
    with store.read() as connection:
        most = None if json or states else _MOST_JOBS
        jobs = views.list_jobs(connection, run.id, states=states, most=most)
    if json:
        listed = {"jobs": [asdict(job) for job in jobs]}
        print(
            export.to_json(_as_json(summary, taken) | _provenance(store, run) | listed), flush=True
        )
        return
    left = f"; {_time_left(summary)} left" if _time_left(summary) else ""
    states_text = describe_states(summary.counts)
    print(f"{summary.name}, run {summary.run} on {summary.target}: {states_text}{left}")
    print(_spent(run, summary))
    print(f"On disk, for all its runs: {_disk_text(taken)}; {count(taken.here.files, 'file')} here")
    headings = ["job", "parameters", "state", "attempts", "id at target", "note"]
    terminal.print_table(headings, [_job_row(job, run) for job in jobs], range(1))
    more = sum(summary.counts.values()) - len(jobs)
    if most and more:
        terminal.errors.print(f"... and {more:,} more; choose with --state, or use --json")
    _print_notes(run, summary)
    if summary.counts[State.FAILED] and not run.has_jobs_left:
        _print_failures(store, run)


def _print_failures(store: Store, run: Run) -> None:
    """Prints what the end of `run` does, which nobody has seen of a detached sweep."""
    if run.is_readable and run.owner == runs.current_owner():  # the commands are for the owner
        with store.read() as connection:
            terminal.errors.print("\n".join(failures.summary(connection, run)))


def _spent(run: Run, summary: Status) -> str:
    budget = run.plan.search.budget if run.is_readable and run.plan.search else None
    parts = [core_hours(summary.core_hours)]
    if budget and budget.core_hours:
        parts[0] += f" of {budget.core_hours:g}"
    if budget and budget.jobs:
        parts.append(f"{sum(summary.counts.values()):,} of {count(budget.jobs, 'job')}")
    return f"Spent: {' and '.join(parts)}"


def _provenance(store: Store, run: Run) -> dict[str, object]:
    """The keys of a run's JSON that say where its results came from."""
    with store.read() as connection:
        origin = history.origin(connection, history.StoredVersion(Version(run.number), run))
    return origin_json(origin) | {"spec": spec_as_written(run.plan) if run.is_readable else None}


def _job_row(job: JobResult, run: Run) -> list[str]:
    note = ": ".join(part for part in (job.cause, job.message) if part)
    cells = (
        job.id,
        job_label(job, run.plan.first_repeats),
        job.state,
        job.attempts,
        job.native_id or "",
        note,
    )
    return [one_line(cell) for cell in cells]
