"""What a job's task says in its log: where each attempt was submitted, and how it ended."""

from functools import lru_cache
from pathlib import Path

from prefect_sweep.backends.secret_fingerprints import Masks
from prefect_sweep.core.jobs.exit_record import last_lines
from prefect_sweep.core.masking import UNSURE
from prefect_sweep.core.results import JobResult
from prefect_sweep.core.spec.backend import ssh_of
from prefect_sweep.core.wording import one_line, printable
from prefect_sweep.node import layout, log_archive
from prefect_sweep.node.untrusted import read_end
from prefect_sweep.report.table import format_number, unit_of
from prefect_sweep.store.runs import Run
from prefect_sweep.store.views import Attempt

_OUTPUTS = {layout.STDOUT: "standard output", layout.STDERR: "standard error"}
_TAIL_BYTES = 8192


def describe_submission(run: Run, job: int, attempt: Attempt) -> str:
    """Names the scheduler's id of an attempt, and the files that it was submitted with.

    For a packed job, those are its worker's.
    """
    heading = f"Job {job}, attempt {attempt.number}"
    if not attempt.native_id:
        lines = [f"{heading} has no id at {run.target_label}"]
    elif attempt.worker:
        lines = [f"{heading} went to the worker {attempt.native_id} on {run.target_label}"]
    else:
        lines = [f"{heading} was submitted to {run.target_label} as {attempt.native_id}"]
    token = attempt.worker.partition(".")[0] if attempt.worker else attempt.token
    here = layout.batch_directory(attempt.root, token)
    directory = str(here)
    if attempt.remote and (ssh := ssh_of(run.backend)):
        directory = f"{ssh.host}:{layout.batch_directory(attempt.remote, token)}"
    lines += [f"Submit file: {directory}/{name}" for name in _submit_files(here)]
    return printable("\n".join(lines))


@lru_cache(maxsize=256)
def _submit_files(directory: Path) -> list[str]:
    """The names of a batch's submit files. Its directory also has several files for each job."""
    return sorted(path.name for path in directory.glob("submit.*"))


def describe_end(run: Run, job: JobResult, attempt: Attempt, masks: Masks) -> str:
    """Says how and where an attempt ended, with its metrics and the end of its output."""
    heading = f"Job {job.id}, attempt {attempt.number} {attempt.state}"
    if attempt.host:
        heading += f" on {attempt.host}"
    if attempt.cause:
        heading += f" ({attempt.cause})"
    if attempt.message:
        heading += f": {attempt.message}"
    lines = [heading]
    if job.metrics and job.attempts == attempt.number:  # they are those of its latest
        metrics = (_metric(run, name, value) for name, value in job.metrics.items())
        lines.append(f"Metrics: {', '.join(metrics)}")
    lines.append(f"Files: {attempt.directory}")
    return printable("\n".join([*lines, *_end_of_output(attempt, masks)]))


def _metric(run: Run, name: str, value: float) -> str:
    return f"{one_line(name)}={format_number(value)} {unit_of(run.plan, name)}".rstrip()


def _end_of_output(attempt: Attempt, masks: Masks) -> list[str]:
    """The last lines of each of an attempt's outputs that has any, with its secrets masked."""
    directory = Path(attempt.directory)
    lines = []
    for file, kind in _OUTPUTS.items():
        try:
            text = read_end(directory / file, directory.parent, _TAIL_BYTES)
        except OSError:  # it never started, or its files are gone
            text = log_archive.read_end(directory / file, _TAIL_BYTES)
        if not text.strip():
            continue
        mask = masks.of(attempt.root, attempt.token, attempt.worker)
        if not mask.knows_all_secrets:
            return [f"Its output is left out, since {UNSURE}."]
        lines.append(f"End of {kind}:")
        lines += [f"| {line}" for line in last_lines(mask.hide(text)).splitlines()]
    return lines
