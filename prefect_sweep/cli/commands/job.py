"""The `job` commands: one command at a time, on any backend."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter
from loguru import logger

from prefect_sweep.api.lookup import backend_block, secret_value
from prefect_sweep.backends.ray.values import FINAL
from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.contrib.single_jobs.job import Job, JobStatus
from prefect_sweep.contrib.single_jobs.options import (
    NO_BACKEND_OPTIONS,
    NO_JOB_OPTIONS,
    BackendOptions,
    Submission,
)
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.wording import command as our_command
from prefect_sweep.core.wording import one_line
from prefect_sweep.report.export import to_json

if TYPE_CHECKING:
    from prefect_sweep.contrib.single_jobs.session import Session

app = App(name="job", help="Submit and manage single jobs, with the options of `ray job`.")
_LONGEST_COMMAND = 60


@app.command(sort_key=0)
def submit(
    *command: str,
    overrides: Annotated[list[str] | None, Parameter(name="--set")] = None,
    given: Submission = NO_JOB_OPTIONS,
    where: BackendOptions = NO_BACKEND_OPTIONS,
    common: Common = DEFAULTS,
) -> int:
    """Run one command. It prints the job's id, then its log.

    Args:
        command: The command and its arguments, after `--`.
        overrides: A key of a spec, as KEY=VALUE, such as resources.time=1h. Not for Ray.
    """
    from prefect_sweep.contrib.single_jobs import lookup

    if not command:
        raise UsageError(f"give a command, as in: {our_command('job', 'submit', '--', 'hostname')}")
    session = _start(common)
    if given.job_id:
        logger.warning("--job-id is an old name; write --submission-id")
    name = given.submission_id or given.job_id or f"job-{secrets.token_hex(6)}"
    job = lookup.submit(session, where, name, command, given, overrides or ())
    print(name, flush=True)
    if given.no_wait:
        return 1 if job.status().status == "FAILED" else 0
    job.print_log(follow=True)
    ending = job.status()
    terminal.errors.print(_line(ending))
    if ending.status == "STOPPED":
        # `ray job submit` takes a job that was stopped for no failure.
        return 0 if ending.backend.startswith("ray") else 1
    return 1 if ending.status == "FAILED" else 0


def _line(status: JobStatus) -> str:
    """One line with a job's id and status and, unless it has succeeded, its message."""
    line = f"{status.id}: {status.status}"
    why = (status.message or "").partition("\n")[0]
    if status.status == "SUCCEEDED" or not why:
        return line
    # Ray ends the message of a failed job with ", last available logs" and those logs.
    return f"{line}; {why.partition(', last available')[0]}"


def _start(common: Common) -> "Session":
    from prefect_sweep.cli import job_logs
    from prefect_sweep.contrib.single_jobs.session import Session

    return Session(common.start(), backend_block, secret_value, job_logs.show_bare)


def _find(job_id: str, where: BackendOptions, common: Common) -> Job:
    from prefect_sweep.contrib.single_jobs import lookup

    return lookup.find(_start(common), where, job_id)


@app.command(sort_key=1)
def status(
    job_id: str,
    /,
    *,
    json: bool = False,
    where: BackendOptions = NO_BACKEND_OPTIONS,
    common: Common = DEFAULTS,
) -> None:
    """Show whether a job is PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED.

    Args:
        job_id: The job's id.
        json: Print JSON.
    """
    found = _find(job_id, where, common).status()
    print(to_json(asdict(found)) if json else _line(found))


@app.command(sort_key=2)
def logs(
    job_id: str,
    /,
    *,
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    where: BackendOptions = NO_BACKEND_OPTIONS,
    common: Common = DEFAULTS,
) -> None:
    """Show what a job printed.

    Args:
        job_id: The job's id.
        follow: Keep printing until the job has ended.
    """
    _find(job_id, where, common).print_log(follow)


@app.command(sort_key=3)
def stop(
    job_id: str,
    /,
    *,
    no_wait: bool = False,
    where: BackendOptions = NO_BACKEND_OPTIONS,
    common: Common = DEFAULTS,
) -> None:
    """Stop a job, and wait until it has ended.

    Args:
        job_id: The job's id.
        no_wait: Only ask for it to stop.
    """
    job = _find(job_id, where, common)
    job.stop(wait=not no_wait)
    print(_line(job.status()))


@app.command(sort_key=4)
def delete(
    job_id: str, /, *, where: BackendOptions = NO_BACKEND_OPTIONS, common: Common = DEFAULTS
) -> None:
    """Forget a job that has ended.

    Args:
        job_id: The job's id.
    """
    job = _find(job_id, where, common)
    found = job.status()
    if found.status not in FINAL:
        stopping = our_command("job", "stop", job_id)
        raise SweepError(f"{job_id} is {found.status}. Stop it first: {stopping}")
    job.delete()
    logger.info("deleted {}", job_id)


@app.command(name="list", sort_key=5)
def list_jobs(
    *, json: bool = False, where: BackendOptions = NO_BACKEND_OPTIONS, common: Common = DEFAULTS
) -> None:
    """List the single jobs in the store or, for Ray, all of a cluster's.

    Args:
        json: Print JSON.
    """
    from prefect_sweep.contrib.single_jobs import lookup

    found = lookup.list_jobs(_start(common), where, in_detail=json)
    if json:
        print(to_json([asdict(job) for job in found]))
    elif found:
        headings = ["id", "status", "backend", "submitted", "command"]
        terminal.print_table(headings, [_row(job) for job in found], range(0))
    else:
        terminal.errors.print("No jobs to show.")


def _row(job: JobStatus) -> Sequence[str]:
    when = time.strftime("%F %T", time.localtime(job.submitted_at)) if job.submitted_at else ""
    command = one_line(job.command)
    if len(command) > _LONGEST_COMMAND:
        command = command[: _LONGEST_COMMAND - 3] + "..."
    return [one_line(job.id), job.status, job.backend, when, command]
