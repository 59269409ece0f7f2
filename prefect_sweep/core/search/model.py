"""Fits a Gaussian process to a search's trials, in a time that does not grow with their number."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import chain

import numpy as np
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from prefect_sweep.core.search.domain import Dimension, Trial
from prefect_sweep.core.search.features import Features
from prefect_sweep.core.search.gaussian_process import GaussianProcess, fit
from prefect_sweep.core.search.scores import scores_of

_MOST_TO_FIT = 128  # trials from which the settings are learnt
_MOST_TO_PREDICT = 256  # trials from which the predictions are made


class Model:
    """What the trials say of the space. At least one of them must have a position and can win.

    `known` has the indices of the trials that it goes by, in the order of `process`'s points.
    `scores` has each trial's rounds on the model's scale (`scores.py`).
    """

    def __init__(self, dimensions: Sequence[Dimension], trials: Sequence[Trial]) -> None:
        self.features = Features(dimensions)
        self.scores = scores_of(trials)
        means = {
            index: sum(own) / len(own)
            for index, own in enumerate(self.scores)
            if own and trials[index].position is not None
        }
        self.known = _select(means, _MOST_TO_PREDICT)
        values = np.array([means[index] for index in self.known])
        self.spread = float(values.std()) or 1.0
        values /= self.spread
        points = self.features.of([trials[index].position or () for index in self.known])

        rows = _select(dict(enumerate(values.tolist())), _MOST_TO_FIT)
        weights = self.features.usual_weights()
        self.settings = fit(points[rows], values[rows], self.features.groups, weights)
        # Much of what the fit calls noise is roughness, which repeats do not average away.
        rounds = np.array([len(self.scores[index]) for index in self.known])
        noises = self.settings.noise * (1 + 1 / rounds) / 2
        self.process = GaussianProcess(points, values, noises, self.settings)


def _select(scores: dict[int, float], most: int) -> list[int]:
    """Returns at most `most` of the keys, in order: a third each of the best, the latest and all.

    The latest keep the search from making the same mistake again, and the rest show it the space.
    """
    keys = list(scores)
    if len(keys) <= most:
        return keys
    chosen = {*sorted(keys, key=scores.__getitem__)[: most // 3], *keys[-(most // 3) :]}
    others = [key for key in keys if key not in chosen]
    wanted = most - len(chosen)
    return sorted(chain(chosen, (others[n * len(others) // wanted] for n in range(wanted))))


def one_thread() -> AbstractContextManager[object]:
    """Keeps BLAS to one thread. It would take every core of a login node, and be no faster."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()  # slow: it looks through all loaded libraries
