"""Tells whether an attempt has lost files: to a scratch cleaner, or to the spec's `keep`."""

import os
from collections.abc import Collection
from pathlib import Path

from prefect_sweep.node.layout import STDOUT, TRIMMED
from prefect_sweep.node.untrusted import open_from_node


def is_purged(attempt: str) -> bool:
    """Returns whether a cleaner has deleted files of an attempt that succeeded.

    A cleaner deletes files by their age and leaves directories. Every such attempt has a file for
    its standard output, which is as old as its others. If that is gone, what is left may be only a
    part.
    """
    return not os.path.lexists(os.path.join(attempt, STDOUT))


def is_trimmed(attempt: str, globs: Collection[str] | None = None) -> bool:
    """Returns whether `keep` has removed files of an attempt, or may have those of these globs."""
    try:
        with open_from_node(Path(attempt, TRIMMED), Path(attempt).parent) as file:
            spared = os.fsdecode(file.read(2**20)).split("\0")
    except OSError:
        return False
    return globs is None or not set(globs) <= set(spared)
