"""Tells whether a scratch cleaner has been at an attempt's files."""

import os

from prefect_sweep.node.layout import STDOUT


def is_purged(attempt: str) -> bool:
    """For an attempt that succeeded. Then whatever is left of its files may be only a part.

    A cleaner deletes files by their age and leaves directories. Every such attempt has a file for
    its standard output, which is as old as its others.
    """
    return not os.path.lexists(os.path.join(attempt, STDOUT))
