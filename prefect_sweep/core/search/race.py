"""Chooses which leaders to measure again, and then the winner."""

from collections.abc import Sequence
from statistics import fmean

from prefect_sweep.core.search.domain import Trial


def leaders(trials: Sequence[Trial]) -> list[int]:
    """Returns the indices of the trials that can win, the best first."""
    usable = [index for index, trial in enumerate(trials) if trial.can_win]
    return sorted(usable, key=lambda index: fmean(trials[index].costs))
