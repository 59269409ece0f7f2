"""Makes and removes the directories of runs. Only one that carries our mark is ever removed."""

import os
import shutil
from pathlib import Path

# Marks a directory as one that we made, and so may delete. It holds the layout's version.
MARKER, _FORMAT = ".prefect-sweep", 1


def create(root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    if not is_ours(root):
        (root / MARKER).write_text(f"{_FORMAT}\n")


def is_ours(root: Path) -> bool:
    return not root.is_symlink() and (root / MARKER).is_file()


def remove(root: Path) -> None:
    """Deletes a run's directory, its mark last. Links are removed, never followed."""
    for parent, directories, _ in os.walk(root):
        for path in (Path(parent, name) for name in directories):
            if not path.is_symlink():
                path.chmod(0o700)  # jobs can leave read-only directories
    for child in root.iterdir():
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child)
    shutil.rmtree(root)
