"""The `run` command."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from loguru import logger

from prefect_sweep.api.lookup import backend_block, secret_value
from prefect_sweep.backends import workspace
from prefect_sweep.cli import prefect_api, terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.cli.summary import print_summary
from prefect_sweep.cli.waiting import check_detach, wait_or_detach
from prefect_sweep.core.errors import NothingToAppend, SweepError, UsageError
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.wording import count
from prefect_sweep.planning.load import load_in_turn
from prefect_sweep.planning.most_cost import describe_cost
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service.appending import check_call
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.dry_run import write_batches
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.service.preview import preview
from prefect_sweep.store.database import has_default_store

_MOST_BATCHES = 20


def run(
    spec: Path,
    /,
    *more: Path,
    backend: str | None = None,
    overrides: Annotated[list[str] | None, Parameter(name="--set")] = None,
    dry_run: bool = False,
    detach: bool = False,
    fresh: bool = False,
    append: bool = False,
    common: Common = DEFAULTS,
) -> int:
    """Run the jobs of a sweep that are missing, and show its results.

    Args:
        spec: The sweep's YAML file.
        more: Further specs, which run in order until one fails.
        backend: Replace the spec's backend: a type such as slurm, or a block's type/name.
        overrides: Change a key of the spec, as KEY=VALUE. Can be repeated.
        dry_run: Write and show the submit files, and submit nothing.
        detach: Submit what fits and return. `advance` does the rest.
        fresh: Start a new run, in which every job runs again.
        append: Add the spec's points to those that the sweep has. Nothing is dropped or retried,
            and only the new jobs get the spec's priority.
    """
    common.start_logging()
    with Caller() as caller:
        plans = load_in_turn(
            (spec, *more),
            backend_block,
            backend,
            overrides or (),
            offline=dry_run,
            store=common.open,
            answered=caller.runs,
            append=append,
        )
        for path, plan in zip((spec, *more), plans, strict=True):
            if isinstance(plan, NothingToAppend):
                logger.bind(sweep=plan.sweep).warning(str(plan))
                continue
            flow = partial(
                prefect_api.run_flow, path, backend, overrides or (), fresh, common.store, append
            )
            check_call(plan, fresh)
            if dry_run:
                status = _dry_run(plan, fresh, common)
            else:
                status = _run(plan, caller, flow, detach, fresh, common)
            if status:
                return status
    return 0


def _run(
    plan: Plan, caller: Caller, flow: Callable[[], bool], detach: bool, fresh: bool, common: Common
) -> int:
    """Runs one sweep, through `flow` if Prefect is there, and returns the exit status.

    If Prefect fails on the way, the sweep goes on without it.
    """
    check_detach(detach, plan.backend)
    next(plan.points())  # most mistakes show in the first point, and need not wait for Prefect
    store = common.open()
    earlier_calls = len(caller.runs)
    finished = False
    if not detach and prefect_api.is_available():
        with terminal.live_progress(), caller.lent():
            finished = flow()
    # If Prefect failed us after the flow had enqueued, doing that again would repeat its failures.
    if len(caller.runs) == earlier_calls:
        enqueue_sweep(store, plan, secret_value, fresh=fresh, caller=caller)
        finished = False
    found = caller.runs[-1]
    return print_summary(store, found) if finished else wait_or_detach(store, found, detach)


def _dry_run(plan: Plan, fresh: bool, common: Common) -> int:
    """Writes the sweep's batches, and prints the submit file and first job of the first few."""
    batches = write_batches(plan, secret_value)
    for batch in batches[:_MOST_BATCHES]:
        for path in (*sorted(batch.directory.glob("submit.*")), workspace.job_file(batch, 0)):
            if path.exists():  # a job that is assigned to a worker is inside that worker's file
                print(f"==> {path} <==\n{path.read_text('utf-8', 'backslashreplace')}", flush=True)
    logger.bind(sweep=plan.name).info(
        "{} in {}; nothing was submitted. Every job's file is under {}",
        count(sum(batch.size for batch in batches if batch.holds_jobs), "job"),
        count(len([batch for batch in batches if batch.is_submitted]), "submit file"),
        batches[0].root,
    )
    jobs: Counter[Request] = Counter()
    for batch in batches:
        if batch.holds_jobs:
            jobs[batch.request] += batch.size
    requests = {request: number // plan.spec.first_repeats for request, number in jobs.items()}
    logger.bind(sweep=plan.name).info(describe_cost(plan, requests))
    for warning in plan.warnings:  # last, where the files have not scrolled them away
        logger.warning(warning)
    if common.store or has_default_store():
        try:
            preview(common.open(), plan, fresh)
        except UsageError:  # an append would be refused
            raise
        except SweepError as error:  # the submit files need no store
            logger.warning("cannot tell what would run again: {}", error)
    return 0
