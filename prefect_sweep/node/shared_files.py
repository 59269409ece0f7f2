"""Stores equal files of one run once, as hard links.

The run's directory `shared` has one more name for each such file, made from its content, by which
the next equal file finds it. scripts/sharing.sh does the like for the copies that jobs get.
"""

import os
from contextlib import suppress
from pathlib import Path

from prefect_sweep.files.input_files import InputFile, fingerprint
from prefect_sweep.files.writing import replacing
from prefect_sweep.node import layout


def name_for(content: str, size: int, changed: int, mode: int) -> str:
    """Returns a file's name in `shared`. `content` is its fingerprint, and `changed` its time.

    Small files count as equal only with the same time, since `make` goes by those of sources.
    """
    name = f"{content.split()[0]}-{mode & 0o777:o}"
    return name if size >= layout.SHARED_BYTES else f"{name}-{changed}"


def link_from(root: Path, original: Path, path: Path) -> bool:
    """Makes `path` a link to the run's file that equals `original`. False if there is none."""
    content = _fingerprint(original)
    stored = _stored_path(root, original, content)
    # It may have been edited through another of its names, or can take no more of them.
    with suppress(OSError):
        if _fingerprint(stored) == content:
            with replacing(path) as draft:
                os.link(stored, draft)
            return True
    return False


def offer(root: Path, path: Path) -> None:
    """Makes a file the one that later equal files link to, if its file system has hard links."""
    with suppress(OSError):
        stored = _stored_path(root, path, _fingerprint(path))
        stored.parent.mkdir(exist_ok=True)
        with replacing(stored) as draft:
            os.link(path, draft)


def _stored_path(root: Path, file: Path, content: str) -> Path:
    status = file.stat()
    name = name_for(content, status.st_size, status.st_mtime_ns, status.st_mode)
    return root / layout.SHARED / name


def _fingerprint(path: Path) -> str:
    return fingerprint(InputFile(Path(path.name), path))
