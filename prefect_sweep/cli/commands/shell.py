"""The `shell` command."""

import os
import shlex
import signal
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from prefect_sweep.api.lookup import secret_value
from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common, chosen_jobs, find_run
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import AT_SCHEDULER, State
from prefect_sweep.core.results import job_label
from prefect_sweep.core.spec.backend import ssh_of
from prefect_sweep.core.values import excerpt
from prefect_sweep.core.wording import printable
from prefect_sweep.service.job_copy import JobCopy
from prefect_sweep.service.job_shell import JobShell

_ENDED_BY_USER = (128 + signal.SIGINT, 128 + signal.SIGHUP)


def shell(
    sweep: str,
    job: int,
    /,
    *,
    directory: Path | None = None,
    attempt: int | None = None,
    run: int | None = None,
    common: Common = DEFAULTS,
) -> int:
    """Open a shell in a copy of a job's directory, with the job's environment.

    In it, `sweep_command` runs the job's command again. Commands can also be piped to it.

    Args:
        sweep: The sweep's name.
        job: The job's id.
        directory: Make the copy in this new directory, and keep it. By default it is temporary.
        attempt: An earlier attempt's number.
        run: An earlier run's number.
    """
    store = common.start()
    found = find_run(store, sweep, run)
    chosen_jobs(store, found, [job])
    job_shell = JobShell.find(store, found, job, attempt)
    secrets, lacking = job_shell.secrets(secret_value)
    with _place_for_copy(directory, job_shell.root) as place:
        copy = job_shell.copy_to(place)
        _say(_introduction(job_shell, copy, is_kept=directory is not None))
        notes = [*_notes_on_files(job_shell, copy), *_notes_on_machine(job_shell)]
        notes += [f"${name} is not set, since {why}." for name, why in lacking.items()]
        for name, value in job_shell.stand_ins(copy).items():
            notes.append(f"${name} is {value} here, since this shell is not in an allocation.")
        _say([f"note: {note}" for note in notes], "yellow")
        status, is_set_up = job_shell.open(copy, secrets, with_setup=job_shell.can_set_up)
        if not is_set_up and job_shell.recipe.setup and status not in _ENDED_BY_USER:
            note = f"`setup` ended with status {status}, so this shell goes without it."
            _say([f"note: {note} Its text is in ../setup.sh."], "yellow")
            status, _ = job_shell.open(copy, secrets, with_setup=False)
        return status


@contextmanager
def _place_for_copy(directory: Path | None, root: str) -> Iterator[Path]:
    """Gives an empty directory that only its owner can enter, and removes a temporary one."""
    if directory is None:
        with TemporaryDirectory(prefix="prefect-sweep-", ignore_cleanup_errors=True) as temporary:
            yield Path(temporary).resolve()
        return
    directory = directory.resolve()
    if directory.is_relative_to(Path(root).resolve()):
        raise UsageError(f"--directory {directory} lies among the run's own files; choose another")
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if os.listdir(directory):
            raise UsageError(f"--directory {directory} is not empty; choose a new one")
    except OSError as error:
        raise SweepError(f"cannot make --directory {directory}: {error.strerror}") from None
    yield directory


def _say(lines: Sequence[str], style: str | None = None) -> None:
    for line in lines:
        terminal.errors.print(printable(line), style=style)


def _introduction(job_shell: JobShell, copy: JobCopy, is_kept: bool) -> list[str]:
    """Says which job this is, where its copy lies, and how to run its stages again."""
    run, job, recipe = job_shell.run, job_shell.job, job_shell.recipe
    attempt = job_shell.attempt
    point = job_label(job, run.plan.first_repeats)
    title = f"Job {job.id} of {run.name}" + (f" ({point})" if job.parameters else "")
    if attempt:
        title += f", attempt {attempt.number}: {attempt.message or attempt.state}"
    fate = "It stays" if is_kept else "It is removed"
    lines = [title, f"You are in a copy of its directory, {copy.work}. {fate} when you exit."]
    call = f"the function {run.plan.function}, with the job's arguments"
    stages = {
        "sweep_build": recipe.build,
        "sweep_command": call if run.plan.function else recipe.command,
        "sweep_validate": recipe.validate,
    }
    for name, text in stages.items():
        if text:
            lines += [f"{name} runs:", textwrap.indent(text.strip(), "    ")]
    return lines


def _notes_on_files(job_shell: JobShell, copy: JobCopy) -> Iterator[str]:
    attempt = job_shell.attempt
    if attempt and attempt.state in AT_SCHEDULER:
        yield "the job has not ended, so these are its files as far as they are here now."
    if not copy.is_whole:
        if attempt and attempt.state is State.SUCCEEDED and job_shell.run.plan.keep != "all":
            why = f"`keep: {job_shell.run.plan.keep}` has dropped files of this job"
        else:
            why = "the job has left no directory"
        builds = job_shell.recipe.build and job_shell.can_set_up
        then = ", and is built again" if builds else ""
        yield f"{why}, so the copy starts from its inputs{then}."
    if copy.missing:
        yield f"not in the copy, since they cannot be had here: {_some(copy.missing)}"
    if copy.outside_links:
        links = _some(copy.outside_links)
        yield f"these are links, and writing to them changes the originals: {links}"


def _notes_on_machine(job_shell: JobShell) -> Iterator[str]:
    run, recipe, attempt = job_shell.run, job_shell.recipe, job_shell.attempt
    if run.backend.nodes_are_elsewhere:
        yield f"the job's target is {run.target_label}, but this shell runs on this machine."
    if (ssh := ssh_of(run.backend)) and attempt and attempt.remote and run.plan.keep == "all":
        there = attempt.remote + attempt.directory.removeprefix(attempt.root)
        yield f"on {ssh.host}, the job's own files are in {shlex.quote(there)}/work."
    if recipe.container and not job_shell.container_program:
        why = "" if run.backend.nodes_are_elsewhere else ", since Apptainer is not installed here"
        yield f"this shell is not in the job's container, {recipe.container}{why}."
    if recipe.setup and not job_shell.can_set_up:
        yield "`setup` was written for the job's nodes, and has not run. To try it: . ../setup.sh"


def _some(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - 5:,} more" if len(distinct) > 5 else ""
    return ", ".join(excerpt(name) for name in distinct[:5]) + more
