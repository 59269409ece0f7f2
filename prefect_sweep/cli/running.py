"""The commands that make jobs run: run, retry and advance."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from loguru import logger

from prefect_sweep import operations
from prefect_sweep.backends import target_of, workspace
from prefect_sweep.backends.base import Role
from prefect_sweep.cli import prefect_api, terminal
from prefect_sweep.cli.common import (
    DEFAULTS,
    Common,
    backend_block,
    chosen_jobs,
    find_run,
    secret_value,
)
from prefect_sweep.cli.outcome import print_summary
from prefect_sweep.core.backend_config import BackendConfig, is_attached, runs_tasks
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.wording import command, count
from prefect_sweep.dry_run import write_batches
from prefect_sweep.enqueue import enqueue_sweep
from prefect_sweep.loading import Plan, load_in_turn
from prefect_sweep.report.failures import summary
from prefect_sweep.service import hosts
from prefect_sweep.service.caller import Caller
from prefect_sweep.store import Store, results, runs
from prefect_sweep.store.runs import Run
from prefect_sweep.watch import Watch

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
        )
        for each, plan in zip((spec, *more), plans, strict=True):
            flow = partial(
                prefect_api.run_flow, each, backend, overrides or (), fresh, common.store
            )
            status = _dry_run(plan) if dry_run else _run(plan, caller, flow, detach, fresh, common)
            if status:
                return status
    return 0


def _run(
    plan: Plan, caller: Caller, flow: Callable[[], bool], detach: bool, fresh: bool, common: Common
) -> int:
    _check_detach(detach, plan.backend)
    next(plan.points())  # most mistakes show in the first point, and need not wait for Prefect
    store, earlier_calls, finished = common.open(), len(caller.runs), False
    if not detach and prefect_api.is_available():
        with terminal.live_progress(), caller.lent():
            finished = flow()
    # If Prefect failed us after the flow had enqueued, doing that again would repeat its failures.
    if len(caller.runs) == earlier_calls:
        enqueue_sweep(store, plan, secret_value, fresh=fresh, caller=caller)
        finished = False
    found = caller.runs[-1]
    return print_summary(store, found) if finished else _see_through(store, found, detach)


def retry(
    sweep: str,
    /,
    *jobs: int,
    reprocess: bool = False,
    detach: bool = False,
    common: Common = DEFAULTS,
) -> int:
    """Run a sweep's failed and cancelled jobs again.

    Args:
        sweep: The sweep's name.
        jobs: The ids of the jobs. The default is all that failed or were cancelled.
        reprocess: Instead, read the outputs and metrics of succeeded jobs again from their files.
        detach: Submit what fits and return. `advance` does the rest.
    """
    store = common.start()
    found = find_run(store, sweep)
    numbers = chosen_jobs(store, found, jobs)
    _check_detach(detach, found.backend)
    if hosts.can_move_here(found):
        found = hosts.move_here(store, found)
    if found.target != target_of(found.backend):
        raise SweepError(f"{sweep} ran on {found.place}; retry it there")
    if found.incomplete:
        raise SweepError(f"{sweep}: {results.INCOMPLETE}")
    log = logger.bind(sweep=sweep)
    with Caller() as caller:
        found = caller.join(store, found)
        if reprocess:
            queued = operations.read_again(store, found, numbers, secret_value)
            log.info("read the kept files again; {} had lost theirs", count(queued, "job"))
        else:
            log.info("{} to try again", count(operations.retry(store, found, numbers), "job"))
            if found.arguments:
                log.info(
                    "to use an edited spec or input, run: {}", command("run", *found.arguments)
                )
        with store.read() as connection:
            found = replace(runs.get(connection, found.id), call=found.call)
        return _see_through(store, found, detach)


def advance(*, common: Common = DEFAULTS) -> int:
    """Take one step for each of your unfinished cluster sweeps. Made for cron."""
    store = common.start()
    return _report_step(store, operations.advance(store, secret_value))


def _report_step(store: Store, advanced: operations.Advanced) -> int:
    for ended in advanced.ended:
        operations.conclude(store, ended)
        with store.read() as connection:
            lines = summary(connection, ended)
        if ended.incomplete:
            lines.append(results.INCOMPLETE)
        logger.log("WARNING" if lines[1:] else "INFO", "\n".join(lines))
    if advanced.errors:
        raise SweepError("\n".join(advanced.errors))
    return 0


def _check_detach(detach: bool, backend: BackendConfig) -> None:
    if detach and runs_tasks(backend):
        raise UsageError("--detach needs `mode: jobs`, since Ray's tasks end with their driver")
    if detach and is_attached(backend):
        raise UsageError(
            "--detach needs a cluster, since local jobs are started by the command that waits "
            "for them. Leave it out, and use tmux or nohup to keep that command running."
        )


def _see_through(store: Store, found: Run, detach: bool) -> int:
    if detach:
        advanced = operations.advance(store, secret_value, found)
        if advanced.errors or not advanced.ended:
            _report_step(store, advanced)
            logger.info("Move it on with `{}`; see `{}`.", command("advance"), command("status"))
            return 0
    else:
        with terminal.live_progress(), Watch(store, found, secret_value) as watch:
            watch.finished.result()
    operations.conclude(store, found)
    return print_summary(store, found)


def _dry_run(plan: Plan) -> int:
    batches = write_batches(plan, secret_value)
    for warning in plan.warnings:
        logger.warning(warning)
    for batch in batches[:_MOST_BATCHES]:
        for path in (*sorted(batch.directory.glob("submit.*")), workspace.job_file(batch, 0)):
            if path.exists():  # a job that is dealt out is inside its worker's file
                print(f"==> {path} <==\n{path.read_text('utf-8', 'backslashreplace')}", flush=True)
    logger.bind(sweep=plan.name).info(
        "{} in {}; nothing was submitted. Every job's file is under {}",
        count(sum(batch.size for batch in batches if batch.role is not Role.WORKERS), "job"),
        count(sum(batch.role is not Role.PACK for batch in batches), "submit file"),
        batches[0].root,
    )
    return 0
