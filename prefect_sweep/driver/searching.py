"""Takes a search one step further, whenever its jobs have changed.

1. It asks what to run next (`core/search/searches.py`), makes those points, and commits them if
   the run is still as it was read. A driver that is killed before that commit has changed nothing,
   and the next one gets the same proposal.
2. It lets as many waiting jobs go as `parallel` and the budget allow, and parks the rest.
3. If nothing is left to run, or nothing more may start, it ends the search.
"""

import time

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.core.errors import SpecIssue, SweepError
from prefect_sweep.core.jobs.lifecycle import Stop
from prefect_sweep.core.points.expansion import Point
from prefect_sweep.core.search import budget, searches
from prefect_sweep.core.search.strategy import Proposal
from prefect_sweep.core.spec.search import Search
from prefect_sweep.core.wording import count
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import layout, snapshot
from prefect_sweep.planning.search_points import SearchPoints
from prefect_sweep.store import Store, job_changes, merge, runs, spending, views
from prefect_sweep.store import searches as stored
from prefect_sweep.store.runs import Run


def advance_search(store: Store, run_id: int, revision: int) -> None:
    """Takes the three steps at the top of this file, unless the run is past `revision`."""
    with store.read() as connection:
        run = runs.get(connection, run_id)
        search = run.plan.search
        if not search or run.revision != revision:
            return
        templates = stored.templates(connection, run_id)
        tried = stored.tried(connection, run)
        waiting = [request for _, request in spending.waiting_jobs(connection, run_id)]
        spent = spending.of_search(connection, run_id, waiting, time.time())
        goes_on = run.adapts and not (run.incomplete or stored.cancelled_by_user(connection, run))
    proposal, points = None, []
    if goes_on:
        maker = SearchPoints.decode(templates, run.plan, run.inputs, run.environment, run.directory)
        try:
            allowance = budget.allowance(search, spent)
            proposal = searches.propose(run.plan, maker.others, list(tried.values()), allowance)
            points = _make_points(run, maker, proposal) if proposal else []
        except SpecIssue as issue:
            raise SweepError(
                f"{'.'.join(map(str, issue.location))}: {issue}. Mend that, or leave such points "
                "out with `exclude`, and run the spec again; the search goes on from here."
            ) from None
    if proposal:
        proposal = proposal.with_point_ids(list(tried))
    _commit(store, run, search, proposal, points)


def _make_points(run: Run, maker: SearchPoints, proposal: Proposal) -> list[Point]:
    """Makes the new points, and saves the inputs that they have to themselves."""
    points = []
    for values, cap in proposal.points:
        with writing_to(run.directory):
            point, own = maker.point(values, cap)
            if name := point.recipe.own_inputs:
                snapshot.save(own, layout.inputs_directory(run.directory, name))
        points.append(point)
    return points


def _commit(
    store: Store, run: Run, search: Search, proposal: Proposal | None, points: list[Point]
) -> None:
    """Stores the proposal, admits waiting jobs, and ends the search if it is over."""
    with store.write() as connection:
        if runs.revision(connection, run.id) != run.revision:
            return
        if proposal:
            runs.revise(connection, run.id)
            merge.add_proposed(connection, run.id, points, run.plan.first_repeats)
            if proposal.repeats:
                merge.add_repeats(connection, run.id, proposal.repeats)
        spent = _admit_waiting_jobs(connection, run, search)
        has_jobs = bool(spent.waiting or spent.live)
        is_used_up = budget.is_used_up(search, spent)
        left_out = _leave_out_unfinished(connection, run) if is_used_up else 0
        if is_used_up or not (proposal or has_jobs):
            runs.change(connection, run.id, adapts=False)
        # New points may have finished jobs from before an edit, and then the next step is due now.
        if has_jobs or not proposal:
            runs.change(connection, run.id, reviewed=runs.revision(connection, run.id))
    log = logger.bind(sweep=run.name)
    if left_out:
        log.warning("its budget is spent, so {} left out", count(left_out, "job"))
    elif proposal and proposal.repeats:
        log.info("{}", proposal.describe_repeats())


def _admit_waiting_jobs(connection: Connection, run: Run, search: Search) -> budget.Spending:
    """Unparks the waiting jobs that may start, and parks the rest. Returns what that went by."""
    waiting = dict(spending.waiting_jobs(connection, run.id))
    spent = spending.of_search(connection, run.id, list(waiting.values()), time.time())
    numbers, admitted = list(waiting), budget.admitted(search, spent)
    job_changes.unpark(connection, run.id, numbers[:admitted])
    job_changes.park(connection, run.id, numbers[admitted:])
    return spent


def _leave_out_unfinished(connection: Connection, run: Run) -> int:
    """Cancels the unfinished jobs, which are then no part of the results. Returns their number."""
    unfinished = views.unstopped_numbers(connection, run.id)
    merge.drop_jobs(connection, run.id, unfinished)
    job_changes.stop(connection, run.id, unfinished, Stop.CANCEL)
    return len(unfinished)
