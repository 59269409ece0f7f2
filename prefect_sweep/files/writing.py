"""Writes files and directories, and words what goes wrong."""

import errno
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prefect_sweep.core.errors import SweepError

_ADVICE = {
    errno.ENOSPC: "Free some space there",
    errno.EDQUOT: "Free some of your quota there",
}


@contextmanager
def writing_to(directory: Path | str) -> Iterator[None]:
    """Turns an OSError in the block, as from a full disk, into a SweepError with advice."""
    try:
        yield
    except OSError as error:
        advice = _ADVICE.get(error.errno or 0, "Make it writable")
        raise SweepError(
            f"cannot write to {directory}: {error.strerror or error}. "
            f"{advice}, then run the same command again; nothing is lost."
        ) from None


def make_private(directory: Path) -> None:
    """Makes a directory that only its owner can enter. One that exists stays as it is."""
    directory.mkdir(0o700, parents=True, exist_ok=True)


@contextmanager
def replacing(path: Path, beside: Path | None = None) -> Iterator[Path]:
    """Gives a path to write a new file at, which then replaces `path` in one step.

    A reader sees the old file or the new one, never a part. After an error the old one stays.
    The draft lies beside `path`, or beside another path on the same file system.
    """
    draft = (beside or path).with_name(f".draft-{secrets.token_hex(6)}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
