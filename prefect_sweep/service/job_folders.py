"""Shows a run's jobs as job_submitter would have left them: Job.<id> folders and Jobs.tfs."""

import os
import re
import shutil
from collections import defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.placeholders.render import render_text
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.spec.sweep import JobFolders
from prefect_sweep.core.values import Parameters, label, plain, show, to_number
from prefect_sweep.files.tfs import to_tfs
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import layout, templates
from prefect_sweep.store import Store, views
from prefect_sweep.store.runs import Run
from prefect_sweep.store.views import FirstRepeat

_TABLE = "Jobs.tfs"
# In a job's folder: says that we made it, and from which attempt.
_ORIGIN = ".prefect-sweep-attempt"
# What was there before us is moved here.
_BEFORE = "before"


def read_table(directory: Path) -> list[dict[str, Any]]:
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


def key_of(value: object) -> str:
    """Alike for a value and for what is left of it after a round through TFS."""
    text = show(value).replace("\n", "\\n").replace('"', "'")
    return (
        f"{float(number):.12g}"
        if isinstance(number := to_number(text), float)
        or (number is not None and abs(number) < 10**12)
        else text
    )


def publish(store: Store, run: Run, folders: JobFolders) -> None:
    """Rows that are in the table already keep their ids, also those of job_submitter's own jobs."""
    root, names = Path(folders.directory), list(run.plan.parameters)
    with store.read() as connection:
        jobs = views.first_repeats(connection, run.id)
    rows = read_table(root)
    unmatched: dict[object, list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        unmatched[tuple(key_of(row.get(name)) for name in names)].append(at)
    ids = {str(row["JobId"]) for row in rows}
    numbers = (number for number in count() if str(number) not in ids)
    placed = []
    for job in jobs:
        same = unmatched[tuple(key_of(job.parameters[name]) for name in names)]
        placed.append(same.pop(0) if same else None)
    with writing_to(root):
        root.mkdir(parents=True, exist_ok=True)
        # Our own jobs that the spec no longer has would pass for results of the current one.
        others = {
            at: root / f"Job.{_safe(rows[at]['JobId'])}" for of in unmatched.values() for at in of
        }
        stale = {at for at, folder in others.items() if (folder / _ORIGIN).exists()}
        for at in stale:
            _set_aside(root, others[at])
            ids.remove(str(rows[at]["JobId"]))
        for job, place in zip(jobs, placed, strict=True):
            if place is None:
                job_id = _named(folders.id, job.parameters) if folders.id else next(numbers)
                if str(job_id) in ids:
                    raise SweepError(
                        f"job_folders.id gives `{job_id}` for two points, one being "
                        f"{label(job.parameters)}. Put every parameter in it and run again."
                    )
                ids.add(str(job_id))
                place = len(rows)
                rows.append({"JobId": job_id})
            rows[place] = _row(run, job, rows[place]["JobId"], root)
            _fill(root, Path(rows[place]["JobDirectory"]), job)
        _write_table(
            root, run.name, [row for at, row in enumerate(rows) if at not in stale], bool(stale)
        )


def _named(template: str, parameters: Parameters) -> str:
    try:
        return _safe(render_text(template, parameters))
    except ValueError as error:
        raise SweepError(f"job_folders.id: {error} (with {label(parameters)})") from None


def _safe(job_id: object) -> str:
    return re.sub(r"""[/"\x00-\x1f]""", "_", str(job_id))[:200]


def _row(run: Run, job: FirstRepeat, job_id: object, root: Path) -> dict[str, Any]:
    row = {
        "JobId": job_id,
        **plain(job.parameters),
        "JobDirectory": str(root / f"Job.{_safe(job_id)}"),
    }
    if destination := Recipe.decode(job.recipe).destination:
        row["DestDirectory"] = layout.job_destination(run.directory, destination, job.number)
    if script := next((item for item in run.plan.inputs if item.template), None):
        row["JobFile"] = render_text(script.name or Path(script.path or "").name, job.parameters)
    return row | {"ShellScript": f"Job.{_safe(job_id)}.sh"}


def _fill(root: Path, folder: Path, job: FirstRepeat) -> None:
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
    # Inputs that a job left as they were do not come back from a node.
    sources = [
        layout.inputs_directory(job.root, own) for own in (recipe.own_inputs,) if own and job.root
    ]
    sources += [Path(job.directory, layout.WORK)] if job.directory else []
    for source in filter(Path.is_dir, sources):
        shutil.copytree(source, folder, symlinks=True, dirs_exist_ok=True, copy_function=_copy)
    (folder / _ORIGIN).write_bytes(origin)


def _copy(source: str, target: str) -> None:
    if os.path.isfile(source):  # and not a pipe
        shutil.copy2(source, target)


def _set_aside(root: Path, path: Path) -> None:
    """Even a folder of ours may hold the user's own files by now, so nothing is deleted."""
    (root / _BEFORE).mkdir(exist_ok=True)
    places = (root / _BEFORE / f"{path.name}{f'.{n}' * bool(n)}" for n in count())
    path.rename(next(place for place in places if not os.path.lexists(place)))


def _write_table(root: Path, sweep: str, rows: list[dict[str, Any]], shrinks: bool) -> None:
    headings = list(dict.fromkeys(heading for row in reversed(rows) for heading in row))
    path, draft = root / _TABLE, root / f".{_TABLE}"
    table = to_tfs(headings, [[row.get(h) for h in headings] for row in rows], sweep)
    draft.write_bytes(os.fsencode(table))
    if path.exists() and (shrinks or not path.read_bytes().startswith(b"@ SWEEP")):
        _set_aside(root, path)
    draft.replace(path)
