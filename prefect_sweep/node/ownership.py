"""Makes and removes the directories of runs. Only one that carries our mark is ever removed."""

import os
import secrets
import subprocess
from pathlib import Path

# Marks a directory as one that we made, and so may delete. It holds the layout's version.
MARKER, _FORMAT = ".prefect-sweep", 1


def create(root: Path) -> None:
    """Makes a run's directory, if need be, and marks it as ours."""
    root.mkdir(parents=True, exist_ok=True)
    if not is_ours(root):
        (root / MARKER).write_text(f"{_FORMAT}\n")


def is_ours(root: Path) -> bool:
    """Returns whether a directory carries our mark, and is not a link."""
    return not root.is_symlink() and (root / MARKER).is_file()


def remove(root: Path) -> None:
    """Deletes a run's directory, its mark last. Links are removed, never followed.

    This is left to chmod and rm, since Python's own functions fail on a tree that is nested
    deeper than its recursion limit, or than the longest path that the system takes.
    """
    contents = ["find", str(root), "-mindepth", "1", "-maxdepth", "1", "!", "-name", MARKER]
    removing = [*contents, "-exec", "rm", "-rf", "{}", "+"]
    if _run(removing).returncode:
        _run(["chmod", "-R", "u+rwX", str(root)])  # jobs can leave read-only directories
        if (done := _run(removing)).returncode:
            raise OSError(done.stderr.strip()[-300:])
    (root / MARKER).unlink()
    root.rmdir()


def _run(command: list[str]) -> "subprocess.CompletedProcess[str]":
    env = {"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])}
    return subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")


def new_name(run_number: int) -> str:
    """Returns a name for a run's directory. It is unique, since stores may share a `workdir`."""
    return f"run-{run_number}-{secrets.token_hex(3)}"
