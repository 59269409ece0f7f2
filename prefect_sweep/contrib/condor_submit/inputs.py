"""Writes the `inputs` for the jobs of a submit file.

A job gets the files that HTCondor would transfer. Unless `should_transfer_files` is YES, HTCondor
may instead run it in its initial directory on a shared disk, where it sees files that are not
listed. Such a job also gets the files that its arguments and its scripts name.
"""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from prefect_sweep.contrib.condor_submit.jobs import Job, Transfer
from prefect_sweep.contrib.condor_submit.parameters import Parameters
from prefect_sweep.contrib.importing.draft import Draft
from prefect_sweep.contrib.importing.job_files import JobFiles, is_large
from prefect_sweep.core.spec.sweep import is_url
from prefect_sweep.core.wording import count

_SCRIPTS = (".py", ".sh", ".R", ".jl", ".pl")


def add_inputs(draft: Draft, parameters: Parameters, imported: Path, spec: Path) -> None:
    """`imported` is the submit file, and `spec` the file to be written."""
    jobs = parameters.jobs
    is_too_large = cache(lambda path: is_large([Path(path)]))
    search = cache(partial(_named_by_scripts, imported))
    stated = cache(partial(_stated, is_too_large))
    # If the jobs have the same scripts, what those name is listed once, with its globs.
    distinct = {_scripts(job, stated(job)) for job in jobs}

    @cache
    def files_of(job: Job) -> list[Transfer]:
        files = dict(stated(job))
        if len(distinct) > 1:
            found = search(*_scripts(job, files))
            for name in (name for names in found.needed.values() for name in names):
                path = str(found.root / name)
                files.setdefault(name, Transfer(path, name, is_too_large(path)))
        return list(files.values())

    for kind in ("copy", "link", "url"):
        _add_files(draft, parameters, spec, cache(partial(_of_kind, kind, files_of)))
    if len(distinct) == 1:
        found = search(*distinct.pop())
        for name in set(stated(jobs[0])).intersection(*map(stated, jobs)):
            found.needed.pop(name, None)
        found.add_to(draft, spec)
    sources = dict.fromkeys(file.source for job in jobs for file in job.transfers)
    if missing := [path for path in sources if not is_url(path) and not os.path.exists(path)]:
        others = f", like {count(len(missing) - 1, 'other input')}" if missing[1:] else ""
        draft.note(missing[0], f"does not exist{others}. `run` will ask for it.")


def _stated(is_too_large: Callable[[str], bool], job: Job) -> dict[str, Transfer]:
    """The files that the submit file itself names for a job, by their names in its directory."""
    files = {file.name: file for file in job.transfers}
    for file in _named_by_arguments(job, is_too_large):
        files.setdefault(file.name, file)
    return files


def _scripts(job: Job, files: dict[str, Transfer]) -> tuple[str, ...]:
    """The job's initial directory, and then the scripts to search for the names of its files."""
    if job.transfer_mode == "YES":
        return (job.initial_directory,)
    scripts = (f for f in files.values() if f == job.executable or f.name.endswith(_SCRIPTS))
    return job.initial_directory, *(script.source for script in scripts)


def _named_by_arguments(job: Job, is_too_large: Callable[[str], bool]) -> Iterator[Transfer]:
    if job.transfer_mode == "YES":
        return
    not_inputs = {".", *job.listed("transfer_output_files")}
    for argument in job.arguments:
        name = os.path.normpath(argument.rpartition("=")[2])
        path = os.path.join(job.initial_directory, name)
        if not name.startswith(("/", "..")) and name not in not_inputs and os.path.exists(path):
            yield Transfer(path, name, is_too_large(path))


def _named_by_scripts(imported: Path, directory: str, *scripts: str) -> JobFiles:
    files = JobFiles(Path(directory), imported)
    for script in scripts:
        files.search_file(Path(script))
    return files


def _of_kind(kind: str, files_of: Callable[[Job], list[Transfer]], job: Job) -> list[Transfer]:
    return [file for file in files_of(job) if _kind(file) == kind]


def _kind(file: Transfer) -> str:
    if is_url(file.source):
        return "url"
    return "link" if file.is_linked else "copy"


def _add_files(
    draft: Draft, parameters: Parameters, spec: Path, files_of: Callable[[Job], list[Transfer]]
) -> None:
    """Adds an item for the jobs' first files, one for their second ones, and so on."""
    longest = max(map(files_of, parameters.jobs), key=len)
    base = f"{spec.parent}/"

    def file_at(index: int, job: Job) -> Transfer:
        """A job with fewer files than others gets one twice, which does no harm."""
        files = files_of(job) or longest
        return files[min(index, len(files) - 1)]

    def source(index: int, job: Job) -> str:
        return file_at(index, job).source.removeprefix(base)

    def name(index: int, job: Job) -> str:
        return file_at(index, job).name

    def keeps_name(index: int, job: Job) -> bool:
        path = source(index, job)
        return name(index, job) == (os.path.basename(path) if os.path.isabs(path) else path)

    for index, example in enumerate(longest):
        path = parameters.template("file", partial(source, index))
        item: dict[str, object] = {"path": path}
        if is_url(example.source):
            item = {"url": path}
        elif not all(keeps_name(index, job) for job in parameters.jobs):
            item["as"] = parameters.template("file_name", partial(name, index))
        if example.is_linked:
            item["link"] = True
            draft.note(example.name, "is linked and not copied, so the nodes must see it.")
        draft.add("inputs", path if item.keys() == {"path"} else item)
