"""Keeps a copy of a spec's inputs as they were when the run started, and keeps that copy whole.

Scratch cleaners delete old files and leave their directories, so a snapshot that exists may have
lost any part. Beside each snapshot lies a manifest, `DIGEST.json`, which says what every file
should hold and where it came from. A snapshot is checked against it before each submit, and a
damaged file is copied again from its source, provided that the source has not changed since.

A file that two snapshots of a run have in common is stored once (`shared_files.py`).
"""

import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.files.input_files import InputFile, digest, fingerprint
from prefect_sweep.files.writing import replacing
from prefect_sweep.node import layout, shared_files


class _Expected(NamedTuple):
    """One line of a manifest."""

    source: str
    fingerprint: str
    stamp: str  # of the copy; while that stays the same, the copy need not be read


def save(entries: Sequence[InputFile], directory: Path) -> None:
    """Copies the inputs to a directory that is named after their digest, or mends that copy."""
    if not directory.exists():
        _copy_all(entries, directory)
    known = _read_manifest(directory) or {}
    sources = {str(entry.name): entry for entry in entries if entry.copied}
    manifest = {}
    for name, entry in sources.items():
        line = known.get(name) or _Expected("", fingerprint(entry), "")
        manifest[name] = line._replace(source=str(entry.source))
    if lost := _mend(directory, manifest, sources):
        raise SweepError(f"the input {lost[0]} changed while it was being copied; run again")
    manifest = {
        name: line._replace(stamp=_stamp(directory / name)) for name, line in manifest.items()
    }
    if manifest != known:
        with replacing(_manifest_path(directory)) as draft:
            draft.write_text(json.dumps(manifest))


def ensure_whole(root: str, recipes: Iterable[Recipe]) -> None:
    """Checks and mends the snapshots that these recipes use, in the run's directory `root`."""
    counts = {name: recipe.file_counts.get(name) for recipe in recipes for name in recipe.snapshots}
    for name, count in counts.items():
        directory = layout.inputs_directory(root, name)
        if (manifest := _read_manifest(directory)) is not None:
            sources = {
                file: InputFile(Path(file), Path(line.source)) for file, line in manifest.items()
            }
            if lost := _mend(directory, manifest, sources):
                raise _damaged(directory, f"{lost[0]}, and its source is gone or has changed")
        elif not directory.is_dir() or count not in (None, len(_files_in(directory))):
            raise _damaged(directory, "files")


def is_unchecked(root: str, name: str) -> bool:
    """Whether a snapshot has no manifest, as those of release 0.1 have not."""
    return not _manifest_path(layout.inputs_directory(root, name)).exists()


def copy_all_of(old_root: str, new_root: str | Path) -> None:
    """Brings a run's snapshots to the directory in which it goes on."""

    def copy(source: str, target: str) -> None:
        Path(target).unlink(missing_ok=True)  # it may be a link to a file that others have too
        entry = InputFile(Path(target), Path(source))
        _copy(entry, Path(target), Path(new_root) if os.stat(source).st_nlink > 1 else None)

    if (inputs := layout.inputs_directory(old_root, "")).is_dir():
        new_inputs = layout.inputs_directory(new_root, "")
        shutil.copytree(inputs, new_inputs, copy_function=copy, dirs_exist_ok=True)


def fingerprints(root: str, name: str) -> dict[str, str] | None:
    """The fingerprint of each file and directory of a snapshot, or None if its manifest is gone."""
    manifest = _read_manifest(layout.inputs_directory(root, name))
    if manifest is None:
        return None
    return {file: expected.fingerprint for file, expected in manifest.items()}


def large_files(directory: Path) -> dict[str, str]:
    """Returns the name in `shared` of each large file of a snapshot, by its own name."""
    names = {}
    for file, expected in (_read_manifest(directory) or {}).items():
        if expected.fingerprint != "directory":
            size, changed, mode = expected.stamp.split()
            if int(size) >= layout.SHARED_BYTES:
                facts = int(size), int(changed), int(mode, 8)
                names[file] = shared_files.name_for(expected.fingerprint, *facts)
    return names


def _damaged(directory: Path, what: str) -> SweepError:
    return SweepError(
        f"the copy of the inputs in {directory} has lost {what}. Nothing was submitted with it. "
        "Run the spec again, which copies its inputs anew."
    )


def _copy_all(entries: Sequence[InputFile], directory: Path) -> None:
    """Makes a new snapshot, which appears whole and only if it has the digest that names it."""
    draft = _draft_beside(directory)
    try:
        draft.mkdir(parents=True)
        root = next(each.parent for each in directory.parents if each.name == layout.INPUTS)
        shared = _worth_sharing(entries)
        for entry in entries:
            if entry.copied:
                _copy(entry, draft / entry.name, root if entry.name in shared else None)
        copies = [
            InputFile(entry.name, draft / entry.name) if entry.copied else entry
            for entry in entries
        ]
        if digest(copies) != directory.name:
            raise SweepError("an input changed while it was being copied; run again")
        try:
            draft.rename(directory)
        except OSError:
            if not directory.exists():  # otherwise another process saved the same inputs
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _worth_sharing(entries: Sequence[InputFile]) -> set[Path]:
    """The names of the large files, and of the small ones too if they are large together."""
    sizes = {
        entry.name: entry.source.stat().st_size
        for entry in entries
        if entry.copied and entry.content is None and entry.source.is_file()
    }
    small = {name for name, size in sizes.items() if size < layout.SHARED_BYTES}
    if sum(sizes[name] for name in small) >= layout.SHARED_BYTES:
        return set(sizes)
    return sizes.keys() - small


def _mend(
    directory: Path, manifest: Mapping[str, _Expected], sources: Mapping[str, InputFile]
) -> list[str]:
    """Makes the directory hold what the manifest says. Returns the files that it cannot restore."""
    directory.mkdir(parents=True, exist_ok=True)
    for stranger in _files_in(directory) - manifest.keys():
        (directory / stranger).unlink(missing_ok=True)
    lost = []
    for name, expected in manifest.items():
        copy = directory / name
        if _is_intact(copy, expected):
            continue
        if not _restore(sources[name], expected, copy, _draft_beside(directory)):
            lost.append(name)
    return lost


def _is_intact(copy: Path, expected: _Expected) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        return _stamp(copy) == expected.stamp or _holds(copy, expected)
    return False


def _restore(source: InputFile, expected: _Expected, copy: Path, draft: Path) -> bool:
    """Copies one input again. Returns False if its source is gone or has changed.

    It does not use `replacing`, whose draft would lie inside the snapshot. There a job could copy
    it, or another process that mends the snapshot could remove it.
    """
    if expected.fingerprint == "directory":
        copy.mkdir(parents=True, exist_ok=True)
        return True
    if not (source.source.is_file() and os.access(source.source, os.R_OK)):
        return False
    try:
        _copy(source, draft)
        if not _holds(draft, expected):
            return False
        copy.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(copy)
        return True
    finally:
        draft.unlink(missing_ok=True)


def _holds(path: Path, expected: _Expected) -> bool:
    """Returns whether a file has the expected fingerprint, which means reading all of it."""
    return fingerprint(InputFile(Path(path.name), path)) == expected.fingerprint


def _stamp(path: Path) -> str:
    """Returns a file's size, time of change and mode as one text."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        return "directory"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_mode:o}"


def _files_in(directory: Path) -> set[str]:
    return {
        os.path.relpath(os.path.join(parent, name), directory)
        for parent, _, names in os.walk(directory)
        for name in names
    }


def _manifest_path(directory: Path) -> Path:
    return directory.with_suffix(".json")


def _read_manifest(directory: Path) -> dict[str, _Expected] | None:
    """Returns a snapshot's manifest, or None if it is damaged, gone or was never made."""
    try:
        lines = json.loads(_manifest_path(directory).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return {name: _Expected(*line) for name, line in lines.items()}


def _draft_beside(directory: Path) -> Path:
    return directory.with_name(f".{secrets.token_hex(4)}")


def _copy(entry: InputFile, copy: Path, sharing_in: Path | None = None) -> None:
    """`sharing_in` is the run's directory, if the file is to be stored there only once."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    if entry.source.is_dir():
        copy.mkdir(exist_ok=True)
    elif entry.content is not None:
        copy.write_bytes(entry.content)
        copy.chmod(0o755 if entry.source.stat().st_mode & stat.S_IXUSR else 0o644)
    elif sharing_in is None:
        shutil.copy2(entry.source, copy)
    elif not shared_files.link_from(sharing_in, entry.source, copy):
        shutil.copy2(entry.source, copy)
        shared_files.offer(sharing_in, copy)
