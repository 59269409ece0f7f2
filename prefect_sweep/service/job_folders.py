"""Shows a run's jobs as job_submitter would have left them: Job.<id> folders and Jobs.tfs.

job_submitter is the tool of pylhc-submitter, and users' scripts read its layout. Each point gets a
row in the table, and a folder with a copy of its first job's files and logs. The directory may hold
job_submitter's own jobs too. Nothing in it is deleted: what is in the way is moved to `before/`.
"""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from prefect_sweep.backends.secret_fingerprints import ever_had_secrets
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.placeholders.render import render_text
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.spec.sweep import JobFolders
from prefect_sweep.core.values import Parameters, label, plain, show, to_number
from prefect_sweep.core.wording import command
from prefect_sweep.files.tfs import to_tfs
from prefect_sweep.files.writing import replacing, writing_to
from prefect_sweep.node import layout, templates
from prefect_sweep.node.untrusted import open_from_node
from prefect_sweep.store import Store, views
from prefect_sweep.store.runs import Run
from prefect_sweep.store.views import FirstRepeat

_TABLE = "Jobs.tfs"
# In a job's folder: says that we made it, and from which attempt.
_ORIGIN = ".prefect-sweep-attempt"
# What was there before us is moved here.
_BEFORE = "before"
# Our own columns, which say how a job ended. They are empty for job_submitter's jobs.
_STATE, _CAUSE = "JobState", "JobCause"


def read_table(directory: Path) -> list[dict[str, Any]]:
    """The rows of the directory's Jobs.tfs, or none if it has no such file."""
    import tfs

    if not (path := directory / _TABLE).exists():
        return []
    try:
        rows = tfs.read(path).to_dict("records")
        return [dict(row, JobId=row["JobId"]) for row in rows]
    except Exception as error:  # tfs-pandas lets pandas' own errors through
        raise SweepError(
            f"cannot read {path} as a table of jobs ({error!r}); move it away"
        ) from None


def is_unsuccessful(row: dict[str, Any]) -> bool:
    """Whether a row of Jobs.tfs says that its job failed or was cancelled."""
    return row.get(_STATE) in (State.FAILED, State.CANCELLED)


def key_of(value: object) -> str:
    """A text that is the same for a value and for what is left of it after a round through TFS."""
    text = show(value).replace("\n", "\\n").replace('"', "'")
    number = to_number(text)
    if number is None:
        return text
    if isinstance(number, int) and abs(number) >= 10**12:  # twelve digits would not tell it apart
        return text
    return f"{float(number):.12g}"


def publish(store: Store, run: Run, folders: JobFolders) -> None:
    """Brings the folders and the table up to date with the run's current points.

    Rows that are in the table already keep their ids, also those of job_submitter's own jobs.
    """
    root = Path(folders.directory)
    with store.read() as connection:
        jobs = views.first_repeats(connection, run.id)
    rows = read_table(root)
    positions, unmatched = _match_rows(rows, jobs, list(run.plan.parameters))
    ids = {str(row["JobId"]) for row in rows}
    free_numbers = (number for number in count() if str(number) not in ids)
    with writing_to(root):
        root.mkdir(parents=True, exist_ok=True)
        # Our own jobs that the spec no longer has would pass for results of the current one.
        stale = {index for index in unmatched if _is_ours(_folder(root, rows[index]["JobId"]))}
        for index in stale:
            _set_aside(root, _folder(root, rows[index]["JobId"]))
            ids.remove(str(rows[index]["JobId"]))
        for job, position in zip(jobs, positions, strict=True):
            if position is None:
                job_id = _named(folders.id, job.parameters) if folders.id else next(free_numbers)
                if str(job_id) in ids:
                    raise SweepError(
                        f"job_folders.id gives `{job_id}` for two points, one being "
                        f"{label(job.parameters)}. Put every parameter in it and run again."
                    )
                ids.add(str(job_id))
                rows.append(_row(run, job, job_id, root))
            else:
                job_id = rows[position]["JobId"]
                rows[position] = _row(run, job, job_id, root)
            _fill(root, _folder(root, job_id), job)
            _add_logs(_folder(root, job_id), run, job)
        kept = [row for index, row in enumerate(rows) if index not in stale]
        _write_table(root, run.name, kept, shrinks=bool(stale))


def _match_rows(
    rows: Sequence[dict[str, Any]], jobs: Sequence[FirstRepeat], names: Sequence[str]
) -> tuple[list[int | None], list[int]]:
    """Pairs jobs with the rows that have the same values for these parameters.

    Returns the index of each job's row, or None where it has none, and those of the other rows.
    """
    unmatched: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        unmatched[tuple(key_of(row.get(name)) for name in names)].append(index)
    positions = []
    for job in jobs:
        same = unmatched[tuple(key_of(job.parameters[name]) for name in names)]
        positions.append(same.pop(0) if same else None)
    return positions, [index for indices in unmatched.values() for index in indices]


def _folder(root: Path, job_id: object) -> Path:
    return root / f"Job.{_safe(job_id)}"


def _is_ours(folder: Path) -> bool:
    return (folder / _ORIGIN).exists()


def _named(template: str, parameters: Parameters) -> str:
    """The id that the template `job_folders.id` gives a point."""
    try:
        return _safe(render_text(template, parameters))
    except ValueError as error:
        raise SweepError(f"job_folders.id: {error} (with {label(parameters)})") from None


def _safe(job_id: object) -> str:
    """The id in a form that can be part of a file's name, and a cell of the table."""
    return re.sub(r"""[/"\x00-\x1f]""", "_", str(job_id))[:200]


def _row(run: Run, job: FirstRepeat, job_id: object, root: Path) -> dict[str, Any]:
    """A job's row of the table, with job_submitter's columns and then ours."""
    row = {
        "JobId": job_id,
        **plain(job.parameters),
        "JobDirectory": str(_folder(root, job_id)),
    }
    if destination := Recipe.decode(job.recipe).destination:
        row["DestDirectory"] = layout.job_destination(run.directory, destination, job.number)
    if script := next((item for item in run.plan.inputs if item.template), None):
        row["JobFile"] = render_text(script.name or Path(script.path or "").name, job.parameters)
    row["ShellScript"] = f"Job.{_safe(job_id)}.sh"
    return row | {_STATE: str(job.state), _CAUSE: job.cause or ""}


def _fill(root: Path, folder: Path, job: FirstRepeat) -> None:
    """Makes a job's folder, unless it shows the same attempt in the same state already.

    The folder's mark stays empty until all is copied, so an interrupted copy is made again.
    """
    origin = os.fsencode(f"{job.directory} {job.state}")
    with suppress(OSError):
        if (folder / _ORIGIN).read_bytes() == origin:
            return
    if os.path.lexists(folder):
        _set_aside(root, folder)
    folder.mkdir()
    (folder / _ORIGIN).write_text("")
    recipe = Recipe.decode(job.recipe)
    script = templates.template("service/by_hand.sh.j2").render(recipe=recipe)
    (folder / f"{folder.name}.sh").write_bytes(os.fsencode(script))
    sources = []
    if recipe.own_inputs and job.root:
        # Inputs that a job left as they were do not come back from a node.
        sources.append(layout.inputs_directory(job.root, recipe.own_inputs))
    if job.directory:
        sources.append(Path(job.directory, layout.WORK))
    for source in filter(Path.is_dir, sources):
        shutil.copytree(source, folder, symlinks=True, dirs_exist_ok=True, copy_function=_copy)
    (folder / _ORIGIN).write_bytes(origin)


def _log_names(run: Run, job: FirstRepeat) -> dict[str, list[str]]:
    """The names that job_submitter gives a job's logs, each with those of ours that it joins."""
    if run.is_local:
        return {"log.tmp": [layout.STEPS, layout.STDOUT, layout.STDERR]}
    stem = f"{run.backend.type}.{_safe(job.native_id or job.number)}"
    return {f"{stem}.out": [layout.STDOUT], f"{stem}.err": [layout.STEPS, layout.STDERR]}


def _add_logs(folder: Path, run: Run, job: FirstRepeat) -> None:
    """Copies a job's logs into its folder. A file that is there already stays.

    Others may be able to read the folder, so a log that may hold a secret is only pointed to.
    """
    if not (job.directory and job.root and os.path.isdir(job.directory)):
        return
    attempt = Path(job.directory)
    for name, parts in _log_names(run, job).items():
        if os.path.lexists(folder / name):
            continue
        with replacing(folder / name) as draft, draft.open("wb") as copy:
            if ever_had_secrets(run.plan, job.root):
                showing = command("logs", run.name, job.number)
                copy.write(os.fsencode(f"This log may hold secrets. To see it masked: {showing}\n"))
                continue
            for part in parts:
                with (
                    suppress(FileNotFoundError, PermissionError),
                    open_from_node(attempt / part, attempt) as log,
                ):
                    shutil.copyfileobj(log, copy)


def _copy(source: str, target: str) -> None:
    if os.path.isfile(source):  # and not a pipe
        shutil.copy2(source, target)


def _set_aside(root: Path, path: Path) -> None:
    """Moves a file or folder to `before/`, with a number after its name if that is taken.

    Even a folder of ours may hold the user's own files by now, so nothing is deleted.
    """
    (root / _BEFORE).mkdir(exist_ok=True)
    new_path = root / _BEFORE / path.name
    number = 0
    while os.path.lexists(new_path):
        number += 1
        new_path = root / _BEFORE / f"{path.name}.{number}"
    path.rename(new_path)


def _write_table(root: Path, sweep: str, rows: list[dict[str, Any]], shrinks: bool) -> None:
    """Replaces Jobs.tfs. The old one is set aside if it is not ours, or if rows are lost."""
    headings = list(dict.fromkeys(heading for row in reversed(rows) for heading in row))
    table = to_tfs(headings, [[row.get(heading) for heading in headings] for row in rows], sweep)
    path = root / _TABLE
    with replacing(path) as draft:
        draft.write_bytes(os.fsencode(table))
        if path.exists() and (shrinks or not path.read_bytes().startswith(b"@ SWEEP")):
            _set_aside(root, path)
