"""When a run's jobs have all ended: checks outputs against the baseline's, and adds repeats."""

import math
import time
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.secret_fingerprints import ever_had_secrets
from prefect_sweep.core.analysis.groups import baselines
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.jobs.retry import next_step
from prefect_sweep.core.search.strategies import strategies_of
from prefect_sweep.core.search.strategy import Proposal
from prefect_sweep.core.wording import count
from prefect_sweep.driver.searching import advance_search
from prefect_sweep.node.match_baseline import Difference, difference, empty_in
from prefect_sweep.node.purged import is_purged, is_trimmed
from prefect_sweep.store import (
    Store,
    history,
    job_changes,
    measurements,
    merge,
    queue,
    results,
    runs,
    views,
)
from prefect_sweep.store.columns import JobColumns, job_columns
from prefect_sweep.store.parts import parts
from prefect_sweep.store.results import Success
from prefect_sweep.store.runs import Run

# Each takes several statements, so fewer than usual go in one transaction.
_AT_ONCE = 500


class _Check(NamedTuple):
    """The comparison of one job's outputs with those of its baseline."""

    job: Success
    baseline: Success
    difference: Difference | None
    empty: str | None  # what the rule names, if it is empty in the baseline
    files: Sequence[str]  # the rule's globs

    @property
    def purged(self) -> Success | None:
        """The job or the baseline, if a file differs only because it was deleted from there.

        Such a job runs again, and is not failed. We know a deletion by the traces of a scratch
        cleaner or of `keep`, or by a check that the attempt has passed before. Its next attempt has
        passed none, so a file that a job never writes cannot make it run for ever.
        """
        for each in (self.baseline, self.job):
            lacks = self.difference and self.difference.lacking == each.directory
            if not lacks:
                continue
            if each.matched or is_purged(each.directory) or is_trimmed(each.directory, self.files):
                return each
        return None


def review(
    store: Store, run_id: int, seconds: float = math.inf, by_the_clock: bool = False
) -> bool:
    """Compares outputs with the baseline's, and then adds the jobs that the strategy proposes.

    Returns whether a review was due. It stops after about `seconds`, and the next call goes on
    from there. It needs no lease, since it commits only if the run is as it was.

    A search is reviewed after every change, and also `by_the_clock`, for its budget in time.
    """
    with store.read() as connection:
        run = runs.get(connection, run_id)
        is_due = run.awaits_review and (bool(run.plan.search) or not run.has_jobs_left)
        if run.has_unread_jobs or not (is_due or by_the_clock):
            return False
        pairs = _to_compare(connection, run)
    deadline, revision = time.monotonic() + seconds, run.revision
    while pairs:
        checks = _compare(run, pairs[:_AT_ONCE], deadline)
        del pairs[: len(checks)]
        purged = {each for check in checks if (each := check.purged)}
        with store.write() as connection:
            if runs.revision(connection, run_id) != revision:
                return True
            revision = _record(connection, run, [check for check in checks if not check.purged])
            if purged and run.adapts:
                job_changes.requeue(
                    connection, run_id, [job.job for job in purged], [State.SUCCEEDED]
                )
        if purged and run.adapts:
            note = f"running {count(len(purged), 'job')} again, since the files to compare are gone"
            logger.bind(sweep=run.name).info(note)
            return True
        if time.monotonic() > deadline:
            break
    if pairs:
        return True
    if run.plan.search:
        advance_search(store, run_id, revision)
    else:
        _add_repeats_or_finish(store, run_id, revision)
    return is_due


def _to_compare(connection: Connection, run: Run) -> list[tuple[Success, Success]]:
    """Each job that is not checked yet, with the first success of its baseline."""
    if not (rule := run.plan.match_rule):
        return []
    points = measurements.compared(connection, run)
    ids = list(points)
    bases = baselines(run.plan, [point.parameters for point in points.values()])
    base_of = {point: ids[base] for point, base in zip(ids, bases, strict=True) if base is not None}
    successes = results.successes(connection, run)
    first = {job.point_id: job for job in reversed(successes)}
    return [
        (job, first[base_of[job.point_id]])
        for job in successes
        if job.matched != rule and base_of.get(job.point_id) in first
    ]


def _compare(run: Run, pairs: Sequence[tuple[Success, Success]], deadline: float) -> list[_Check]:
    """Compares the files of the first pair, and of as many more as there is time for."""
    rule, checks = run.plan.match_baseline, []
    assert rule, "or there would be no pairs"
    may_quote = not ever_had_secrets(run.plan, run.directory)
    empty_part = cache(partial(empty_in, rule))
    for job, baseline in pairs:
        found = difference(rule, job.directory, baseline.directory, may_quote)
        checks.append(_Check(job, baseline, found, empty_part(baseline.directory), rule.files))
        if time.monotonic() > deadline:
            break
    return checks


def _record(connection: Connection, run: Run, checks: Sequence[_Check]) -> int:
    """Stores the checks, and fails the jobs that differ. Returns the run's new revision."""
    revision = runs.revise(connection, run.id)
    rule = run.plan.match_rule
    for job, baseline, found, empty, _ in checks:
        queue.change_attempt(connection, job.attempt_id, matched=rule, empty_match=empty)
        # A baseline's own files stay, for the jobs that are yet to be compared with them.
        if run.plan.keep == "failures" and not found and job.point_id != baseline.point_id:
            queue.change_attempt(connection, job.attempt_id, to_drop=True)
        if found:
            outcome = failure(Cause.INVALID_OUTPUT, found.message, 0)
            queue.overrule_success(connection, job.job_id, job.attempt_id, outcome, revision)
            if run.adapts:
                _retry(connection, run, job, revision)
    return revision


def _retry(connection: Connection, run: Run, job: Success, revision: int) -> None:
    """Puts a job with wrong output back in the queue, if the retry policy allows that."""
    past = queue.history(connection, job.job_id)
    first, last = map(Request.decode, (past.first_request, past.last_request))
    retry = next_step(run.plan.retries, Cause.INVALID_OUTPUT, past.retries_spent, first, last)
    if retry is None:
        return
    waiting = Outcome(State.WAITING, message=f"to be retried after {Cause.INVALID_OUTPUT}")
    columns: JobColumns = {
        **job_columns(waiting, revision),
        "retries_spent": past.retries_spent + 1,
        "not_before": time.time() + retry.delay,
    }
    queue.move_jobs(connection, State.WAITING, {job.job_id: columns})


def _add_repeats_or_finish(store: Store, run_id: int, revision: int) -> None:
    """Commits what the run's strategies propose or, if that is nothing, ends the review."""
    with store.read() as connection:
        run = runs.get(connection, run_id)
        if run.has_jobs_left:  # some are to be retried
            return
        proposal = _ask_strategy(connection, run)
    if proposal is None:
        with store.write() as connection:
            if runs.revision(connection, run_id) == revision:
                runs.change(connection, run_id, reviewed=revision, adapts=False)
        return
    for part in parts(proposal.repeats, _AT_ONCE):
        with store.write() as connection:
            if runs.revision(connection, run_id) != revision:
                return  # the next review adds what is still wanted
            revision = runs.revise(connection, run_id)
            merge.add_repeats(connection, run_id, part)
    logger.bind(sweep=run.name).info("{}", proposal.describe_repeats())


def _ask_strategy(connection: Connection, run: Run) -> Proposal | None:
    """Returns the first strategy's proposal that has jobs. A cancelled run gets none."""
    judge = partial(history.judge, connection, run) if run.takes_second_look else None
    strategies = strategies_of(run.plan, judge)
    if not (strategies and run.adapts) or views.counts(connection, run.id)[State.CANCELLED]:
        return None
    points = measurements.compared(connection, run)
    for strategy in strategies:
        if proposal := strategy.propose(list(points.values())):
            return proposal.with_point_ids(list(points))
    return None
