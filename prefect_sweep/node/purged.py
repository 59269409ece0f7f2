"""Tells whether a scratch cleaner has been at an attempt's files."""

import os

from prefect_sweep.node.layout import STDOUT


def is_purged(attempt: str) -> bool:
    """Returns whether a cleaner has deleted files of an attempt that succeeded.

    A cleaner deletes files by their age and leaves directories. Every such attempt has a file for
    its standard output, which is as old as its others. If that is gone, what is left may be only a
    part.
    """
    return not os.path.lexists(os.path.join(attempt, STDOUT))
