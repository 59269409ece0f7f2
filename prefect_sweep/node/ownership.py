"""Makes and removes the directories of runs. Only one that carries our mark is ever removed."""

import os
import secrets
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from prefect_sweep.node.layout import JOBS, PRUNED

# Marks a directory as one that we made, and so may delete. It holds the layout's version.
MARKER, _FORMAT = ".prefect-sweep", 1
_PATHS_AT_ONCE = 1000


def create(root: Path) -> None:
    """Makes a run's directory, if need be, and marks it as ours."""
    root.mkdir(parents=True, exist_ok=True)
    if not is_ours(root):
        (root / MARKER).write_text(f"{_FORMAT}\n")


def is_ours(root: Path) -> bool:
    """Returns whether a directory carries our mark, and is not a link."""
    return not root.is_symlink() and (root / MARKER).is_file()


def remove(root: Path) -> None:
    """Deletes a run's directory, its mark last."""
    _remove_all_but(root, [MARKER])
    (root / MARKER).unlink()
    root.rmdir()


def empty(root: Path) -> None:
    """Deletes all in a run's directory but its mark, and leaves a note that says so.

    The jobs' files leave their place in one step, so that a part of them never passes for all.
    """
    with suppress(FileNotFoundError):
        (root / JOBS).rename(root / f".{JOBS}-{secrets.token_hex(3)}")
    with suppress(OSError):  # the disk may be full until the files have gone
        (root / PRUNED).touch()
    _remove_all_but(root, [MARKER, PRUNED])
    (root / PRUNED).write_text("The files of this run were removed by `prefect-sweep prune`.\n")


def is_empty(root: Path) -> bool:
    """Returns whether a run's directory holds no more than `empty` leaves."""
    return set(os.listdir(root)) <= {MARKER, PRUNED}


def was_pruned(attempt: str) -> bool:
    """Returns whether `prune` has removed an attempt's directory."""
    return os.path.exists(Path(attempt).parent.parent.parent.with_name(PRUNED))


def _remove_all_but(root: Path, names: list[str]) -> None:
    """Deletes a directory's other entries. Links are removed, never followed.

    This is left to chmod and rm, since Python's own functions fail on a tree that is nested
    deeper than its recursion limit, or than the longest path that the system takes.
    """
    contents = ["find", str(root), "-mindepth", "1", "-maxdepth", "1"]
    for name in names:
        contents += ["!", "-name", name]
    _run_removal([*contents, "-exec", "rm", "-rf", "{}", "+"], [str(root)])


def _run_removal(command: list[str], paths: Sequence[str], cwd: Path | None = None) -> None:
    """Runs a command that deletes at or under `paths`, which start at `cwd`.

    Jobs can leave read-only directories, so after a failure it makes those writable and tries once
    more. `chmod -R` follows a link that is one of its arguments, so it is given none.
    """
    if _run(command, cwd).returncode == 0:
        return
    if not_links := [path for path in paths if not os.path.islink(Path(cwd or "", path))]:
        _run(["chmod", "-R", "u+rwX", "--", *not_links], cwd)
    if (done := _run(command, cwd)).returncode:
        raise OSError(done.stderr.strip()[-300:])


def remove_inside(root: Path, trees: Sequence[str], if_empty: Sequence[str]) -> None:
    """Deletes paths in a run's directory in their order, and then the empty ones of `if_empty`.

    It leaves alone a path whose directory a job has replaced by a link.
    """
    is_link = cache(lambda directory: os.path.islink(f"{root}/{directory}"))
    trees = [path for path in trees if not is_link(os.path.dirname(path))]
    for start in range(0, len(trees), _PATHS_AT_ONCE):
        part = trees[start : start + _PATHS_AT_ONCE]
        _run_removal(["rm", "-rf", "--", *part], part, root)
    for path in (f"{root}/{name}" for name in if_empty):
        with suppress(OSError):
            if os.path.isdir(path):
                os.rmdir(path)
            elif not os.path.getsize(path):
                os.unlink(path)


def _run(command: list[str], cwd: Path | None = None) -> "subprocess.CompletedProcess[str]":
    env = {"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])}
    return subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, errors="replace"
    )


def new_name(run_number: int) -> str:
    """Returns a name for a run's directory. It is unique, since stores may share a `workdir`."""
    return f"run-{run_number}-{secrets.token_hex(3)}"
