"""Copies a job's files to a directory where they can be changed without harm.

    work/          what the job left, and the inputs that are missing from that
    checkpoint/    its saved state
    inputs/        a function's pickles
    stdout.log     for `validate`
    later/         the job's own files, while `setup` runs

A job's directory is tied to other files in three ways, and the copy cuts each tie:

| Tie | In the copy |
|---|---|
| Its unchanged inputs and its shared build are hard links | Files of its own |
| Symbolic links into the run's directory, and linked inputs | Lead into the copy, or are copied |
| Text that names the job's directory, as CMake's makefiles do | Names the copy |

A linked input that is large stays a link, as does a link that the job made to somewhere else. The
user is told of those.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.node import layout

_LARGEST_TEXT = 2**22  # in bytes: a larger file is not searched for the job's directory
# A linked input with more than this stays a link.
_MOST_LINKED_BYTES, _MOST_LINKED_FILES = 100 * 2**20, 10_000


@dataclass
class JobCopy:
    """A copy that has been made, and how it falls short of the job's own directory."""

    directory: Path
    is_whole: bool = True  # False if the job has not started, or if `keep` has dropped its files
    outside_links: list[str] = field(default_factory=list)  # lead to files that were not copied
    missing: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)  # the names in `later`

    @property
    def work(self) -> Path:
        return self.directory / layout.WORK

    @property
    def later(self) -> Path:
        return self.directory / "later"


def copy_job(root: str, attempt: str | None, recipe: Recipe, directory: Path) -> JobCopy:
    """Fills an empty directory. `root` is the run's, and `attempt` the job's if it has started."""
    copy = JobCopy(directory)
    work = Path(attempt, layout.WORK) if attempt else None
    moves = {}
    if work:
        checkpoint = work.parent.with_name(layout.CHECKPOINT)
        moves = {work: copy.work, checkpoint: directory / layout.CHECKPOINT}
    copier = _Copier(copy, Path(root).resolve(), moves)
    for name in (layout.WORK, layout.CHECKPOINT):
        (directory / name).mkdir()
    for name, target in recipe.links.items():
        copier.add_linked_input(Path(target), copy.work / name)
    for source, target_directory in moves.items():
        if _is_directory(source):
            copier.add(source, target_directory)
    copy.is_whole = bool(
        work and _is_directory(work) and not work.with_name(layout.TRIMMED).exists()
    )
    # Inputs that a job left unchanged do not come back from a node. A point's own come first.
    for name in reversed(recipe.copied_snapshots):
        copier.add_snapshot(name, copy.work)
    for name in recipe.pickles:
        copier.add_snapshot(name, layout.inputs_directory(directory, name))
    if work and recipe.validate and (log := work.with_name(layout.STDOUT)).exists():
        copier.add(log, directory / layout.STDOUT)
    left_behind = [*recipe.urls, *_left_elsewhere(work)]
    copy.missing += [name for name in left_behind if not os.path.lexists(copy.work / name)]
    return copy


def set_aside_own_files(copy: JobCopy, root: str, recipe: Recipe) -> None:
    """Moves what is not an input out of `work`, until the shell has run `setup`.

    That is how `setup` found the directory, and a plain `mkdir` in it would fail otherwise.
    """
    inputs = {Path(name).parts[0] for name in [*recipe.links, *recipe.urls]}
    for name in recipe.copied_snapshots:
        if (snapshot := layout.inputs_directory(root, name)).is_dir():
            inputs.update(os.listdir(snapshot))
    copy.set_aside = sorted(set(os.listdir(copy.work)) - inputs)
    copy.later.mkdir()
    for name in copy.set_aside:
        (copy.work / name).rename(copy.later / name)


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _left_elsewhere(work: Path | None) -> list[str]:
    """The files that were too large to come back from the node."""
    listing = work.with_name(layout.ELSEWHERE) if work else None
    if listing and listing.is_file() and not listing.is_symlink():
        return listing.read_text("utf-8", "replace").splitlines()
    return []


def _contents(directory: Path) -> Iterator[Path]:
    """Everything under a directory, parents first. It follows no link."""
    waiting = [directory]
    while waiting:
        for path in waiting.pop().iterdir():
            yield path
            if _is_directory(path) and os.access(path, os.R_OK | os.X_OK):
                waiting.append(path)


def _is_small(path: Path) -> bool:
    paths = list(islice(_contents(path), _MOST_LINKED_FILES + 1)) if path.is_dir() else [path]
    size = sum(each.lstat().st_size for each in paths)
    return len(paths) <= _MOST_LINKED_FILES and size <= _MOST_LINKED_BYTES


class _Copier:
    """Adds files to a copy. What is there already stays, so the first source of a name wins."""

    def __init__(self, copy: JobCopy, root: Path, moves: dict[Path, Path]) -> None:
        """`moves` holds the place in the copy of each of the job's own directories."""
        self._copy, self._root = copy, root
        self._moves = moves | {source.resolve(): target for source, target in moves.items()}
        self._renamed: Sequence[tuple[bytes, bytes]] = [
            (bytes(source), bytes(target)) for source, target in self._moves.items()
        ]

    def add_snapshot(self, name: str, target: Path) -> None:
        snapshot = layout.inputs_directory(self._root, name)
        if snapshot.is_dir():
            self.add(snapshot, target)
        elif not self._copy.is_whole:
            self._copy.missing.append("the stored inputs")

    def add_linked_input(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(source, os.R_OK):
            self._copy.missing.append(self._name(target))
        elif _is_small(source.resolve()):
            self.add(source.resolve(), target)
        else:
            self._link_outside(source, target)

    def add(self, source: Path, target: Path) -> None:
        """Adds a file, or a directory with all that it holds."""
        self._moves.setdefault(source, target)  # for the links that lead into it
        target.parent.mkdir(parents=True, exist_ok=True)
        self._add_entry(source, target)
        if not _is_directory(source):
            return
        directories = {target} if _is_directory(target) else set()
        for path in _contents(source):
            place = target / path.relative_to(source)
            # Where an earlier source has put a link or a file, nothing is written through that.
            if place.parent in directories:
                self._add_entry(path, place)
                if _is_directory(place):
                    directories.add(place)

    def _add_entry(self, source: Path, target: Path) -> None:
        if os.path.lexists(target):
            return
        if source.is_symlink():
            self._add_link(source, target)
        elif not os.access(source, os.R_OK):
            self._copy.missing.append(self._name(target))
        elif source.is_dir():
            target.mkdir()
        elif source.is_file():  # and not a pipe or a socket
            self._add_file(source, target)

    def _add_file(self, source: Path, target: Path) -> None:
        shutil.copyfile(source, target)
        if target.stat().st_size <= _LARGEST_TEXT and b"\0" not in (text := target.read_bytes()):
            for old, new in self._renamed:
                if old in text:
                    text = text.replace(old, new)
                    target.write_bytes(text)
        shutil.copystat(source, target)  # make goes by the times

    def _add_link(self, source: Path, target: Path) -> None:
        end = Path(os.path.realpath(source))
        for original, copied in self._moves.items():
            if end.is_relative_to(original):
                target.symlink_to(
                    os.path.relpath(copied / end.relative_to(original), target.parent)
                )
                return
        if os.path.exists(end) and not end.is_relative_to(self._root):
            self._link_outside(end, target)
        elif os.path.isfile(end) or (os.path.isdir(end) and _is_small(end)):
            self.add(end, target)
        else:
            self._copy.missing.append(self._name(target))

    def _link_outside(self, source: Path, target: Path) -> None:
        target.symlink_to(source)
        self._copy.outside_links.append(self._name(target))

    def _name(self, target: Path) -> str:
        return os.path.relpath(target, self._copy.work)
