"""The `logs` command."""

from prefect_sweep.cli import job_logs
from prefect_sweep.cli.options import DEFAULTS, Common, chosen_jobs, find_run


def logs(
    sweep: str,
    job: int | None = None,
    /,
    *,
    follow: bool = False,
    attempt: int | None = None,
    run: int | None = None,
    owner: str | None = None,
    common: Common = DEFAULTS,
) -> None:
    """Show what a job printed, or what all of a sweep's jobs did.

    Args:
        sweep: The sweep's name.
        job: The job's id.
        follow: Keep printing until the jobs have ended.
        attempt: An earlier attempt's number.
        run: An earlier run's number.
        owner: Another user of a shared store.
    """
    store = common.start()
    found = find_run(store, sweep, run, owner)
    numbers = chosen_jobs(store, found, [] if job is None else [job])
    job_logs.show(store, found, numbers, attempt, follow)
