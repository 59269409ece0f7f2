"""The `status` command."""

import sys
import time
from collections.abc import Sequence
from dataclasses import asdict

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.core.jobs.lifecycle import UNFINISHED, State
from prefect_sweep.core.results import JobResult, job_label
from prefect_sweep.core.units import format_duration
from prefect_sweep.core.wording import command, count, describe, one_line
from prefect_sweep.report import export
from prefect_sweep.report.status import Status, read_status
from prefect_sweep.store import Store, runs, views
from prefect_sweep.store import results as stored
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
    store, states, shown = common.start(), state or [], None
    while True:
        with store.read() as connection:
            who = owner or runs.current_owner()
            found = (
                [runs.find(connection, who, sweep, run)] if sweep else runs.newest(connection, who)
            )
            statuses = [read_status(connection, each, time.time()) for each in found]
        if (counts := [(each.counts, each.reasons) for each in statuses]) != shown:
            shown = counts
            if watch and sys.stdout.isatty():
                print("\x1b[H\x1b[2J", end="")
            if sweep:
                _show_sweep(store, found[0], statuses[0], states, json)
            else:
                _show_all(found, statuses, states, json)
            for each in found:
                if each.incomplete:
                    terminal.errors.print(f"{each.name}: {stored.INCOMPLETE}")
        if not watch or not any(each.has_jobs_left for each in found):
            return
        time.sleep(_WATCH_EVERY)


def _left(of: Status) -> str:
    return "" if of.seconds_left is None else f"about {format_duration(max(1, of.seconds_left))}"


def _notes(run: Run, of: Status) -> None:
    for reason, number in of.reasons.items():
        print(f"{of.name}: {count(number, 'job')} pending: {reason}", flush=True)
    if not of.driven and any(of.counts[state] for state in UNFINISHED):
        is_attached = run.is_local or (run.is_readable and run.is_attached)
        how = "run its spec again" if is_attached else command("advance")
        terminal.errors.print(f"{of.name}: as last seen; no process follows it. To move on: {how}")


def _show_all(
    found: Sequence[Run], statuses: Sequence[Status], states: Sequence[State], json: bool
) -> None:
    if states:
        statuses = [each for each in statuses if any(each.counts[state] for state in states)]
    if json:
        print(export.to_json([asdict(each) for each in statuses]), flush=True)
        return
    if not statuses:
        terminal.errors.print(f"No sweeps to show. Start one with: {command('run', 'SPEC')}")
        return
    used = [state for state in State if any(each.counts[state] for each in statuses)]
    rows = [
        [s.name, s.target, *map(str, (s.run, s.priority, *(s.counts[u] for u in used))), _left(s)]
        for s in statuses
    ]
    headings = ["sweep", "target", "run", "priority", *used, "time left"]
    terminal.print_table(headings, rows, range(2, len(headings)))
    by_name = {run.name: run for run in found}
    for each in statuses:
        _notes(by_name[each.name], each)


def _show_sweep(store: Store, run: Run, of: Status, states: Sequence[State], json: bool) -> None:
    with store.read() as connection:
        most = None if json or states else _MOST_JOBS
        jobs = views.list_jobs(connection, run.id, states=states, most=most)
    if json:
        print(export.to_json(asdict(of) | {"jobs": [asdict(job) for job in jobs]}), flush=True)
        return
    left = f"; {_left(of)} left" if _left(of) else ""
    print(f"{of.name}, run {of.run} on {of.target}: {describe(of.counts)}{left}")
    headings = ["job", "parameters", "state", "attempts", "id at target", "note"]
    terminal.print_table(headings, [_job_row(job, run) for job in jobs], range(1))
    if most and (more := sum(of.counts.values()) - len(jobs)):
        terminal.errors.print(f"... and {more:,} more; choose with --state, or use --json")
    _notes(run, of)


def _job_row(job: JobResult, run: Run) -> list[str]:
    note = ": ".join(filter(None, (job.cause, job.message)))
    cells = (
        job.id,
        job_label(job, run.plan.first_repeats),
        job.state,
        job.attempts,
        job.native_id or "",
    )
    return [one_line(cell) for cell in (*cells, note)]
