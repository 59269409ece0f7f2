"""When a run's jobs have all ended: checks outputs against the baseline's, and adds repeats."""

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.core import analysis
from prefect_sweep.core.lifecycle import Cause, State, failure
from prefect_sweep.core.wording import count
from prefect_sweep.node.matching import difference
from prefect_sweep.store import Store, measurements, merge, queue, results, runs, views
from prefect_sweep.store.results import Success
from prefect_sweep.store.runs import Run


def review(store: Store, run_id: int) -> bool:
    """Whether it was due. It needs no lease, since it commits only if the run is as it was."""
    with store.read() as connection:
        run = runs.get(connection, run_id)
        if run.has_jobs_left or not run.awaits_review:
            return False
        pairs = _to_compare(connection, run)
    rule = run.spec.match_baseline
    verdicts = [
        (job, rule and difference(rule, job.directory, other.directory)) for job, other in pairs
    ]
    with store.write() as connection:
        if runs.get(connection, run_id).revision != run.revision:
            return True
        revision = runs.revise(connection, run_id)
        for job, how in verdicts:
            queue.change_attempt(connection, job.attempt_id, matched=run.spec.match_rule)
            if how:
                wrong = queue.outcome_columns(failure(Cause.INVALID_OUTPUT, how, 0))
                queue.change_attempt(connection, job.attempt_id, state=State.FAILED, **wrong)
                queue.move_jobs(
                    connection, State.FAILED, [{"job": job.job_id, "revision": revision, **wrong}]
                )
        note = _add_repeats(connection, run)
        if not note:
            runs.change(connection, run_id, reviewed=revision, adapts=False)
    if note:
        logger.bind(sweep=run.name).info(note)
    return True


def _to_compare(connection: Connection, run: Run) -> list[tuple[Success, Success]]:
    """Each job that is not checked yet, with the first success of its baseline."""
    if not run.spec.match_rule:
        return []
    points = measurements.compared(connection, run)
    ids = list(points)
    bases = analysis.baselines(run.spec, [point.parameters for point in points.values()])
    base_of = {point: ids[base] for point, base in zip(ids, bases, strict=True) if base is not None}
    successes = sorted(results.successes(connection, run.id, None), key=lambda job: job.job)
    first = {job.point_id: job for job in reversed(successes)}
    return [
        (job, first[base_of[job.point_id]])
        for job in successes
        if job.matched != run.spec.match_rule and base_of.get(job.point_id) in first
    ]


def _add_repeats(connection: Connection, run: Run) -> str | None:
    adaptive = run.spec.adaptive
    if not (adaptive and run.adapts) or views.counts(connection, run.id)[State.CANCELLED]:
        return None
    points = measurements.compared(connection, run)
    ids, measured = list(points), list(points.values())
    wanted = [
        (ids[at], n, fresh) for at, n, fresh in analysis.further_jobs(run.spec, adaptive, measured)
    ]
    if not wanted:
        return None
    merge.add_repeats(connection, run.id, wanted)
    why = "to confirm the winner" if all(fresh for *_, fresh in wanted) else "for more precision"
    total = sum(more for _, more, _ in wanted)
    return f"{count(total, 'more job')} for {count(len(wanted), 'point')}, {why}"
