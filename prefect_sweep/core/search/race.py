"""Chooses which leaders to measure again, and then the winner.

The best of a hundred single measurements is usually a good configuration that was also lucky. So
each contender is judged by a *belief*: a mean and a variance for its true score. That starts from
what the model predicts for it from all the other trials, and moves towards its own rounds as they
grow in number. How fast depends on the noise, which is estimated from the repeats themselves.
Without noise, the belief is simply what was measured.

A round goes to the contender for which one more measurement is expected to improve the final choice
most (the *knowledge gradient*). That is one that is both near the lead and uncertain.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from prefect_sweep.core.search.domain import Dimension, Trial
from prefect_sweep.core.search.features import Array
from prefect_sweep.core.search.model import Model
from prefect_sweep.core.search.proposals import expected_gain

_MOST_CONTENDERS = 32
_MOST_ROUNDS = 30  # of one contender; equally good ones would otherwise race without end
_FEWEST_REPEATS = 3  # that show the noise well enough to call a race decided
_NEGLIGIBLE = 1e-3  # a gain that is not worth a round, in standard deviations of the noise
_VAGUE = 1e6  # the variance of a belief about a trial of which the model knows nothing


class Race:
    """The leaders among some trials, of which at least two can win."""

    def __init__(self, dimensions: Sequence[Dimension], trials: Sequence[Trial]) -> None:
        self._model = model = Model(dimensions, trials)
        usable = [index for index, trial in enumerate(trials) if trial.can_win]
        usable.sort(key=lambda index: fmean(model.scores[index]))
        self._contenders = usable[:_MOST_CONTENDERS]
        scores = [np.array(model.scores[index]) / model.spread for index in self._contenders]
        self._rounds = np.array([len(own) for own in scores])
        self._pending = np.array([trials[index].pending for index in self._contenders])
        self._means = np.array([own.mean() for own in scores])
        self._noise = _pooled_variance(scores)

    def winner(self) -> int:
        """Returns the index of the trial that is believed to be best."""
        if not self._noise:
            return self._contenders[0]
        means, _ = self._beliefs(self._noise)
        return self._contenders[int(means.argmin())]

    def share_out(self, rounds: int) -> dict[int, int]:
        """Returns how many of `rounds` each trial gets. None gets any once the race is decided."""
        noise = self._model.settings.noise if self._noise is None else self._noise
        if noise == 0:
            return {}
        means, variances = self._beliefs(noise)
        best, second = np.sort(means)[:2]
        gaps = np.where(means == best, second - best, means - best)
        counts = self._rounds + self._pending
        variances = 1 / (1 / variances + self._pending / noise)
        knows_noise = (self._rounds - 1).sum() >= _FEWEST_REPEATS
        given: Counter[int] = Counter()
        for _ in range(rounds):
            gains = expected_gain(-gaps, variances / np.sqrt(variances + noise))
            gains[counts >= _MOST_ROUNDS] = 0
            chosen = int(gains.argmax())
            if knows_noise and gains[chosen] < _NEGLIGIBLE * np.sqrt(noise):
                break
            given[self._contenders[chosen]] += 1
            counts[chosen] += 1
            variances[chosen] = 1 / (1 / variances[chosen] + 1 / noise)
        return dict(given)

    def _beliefs(self, noise: float) -> tuple[Array, Array]:
        """Returns the mean and the variance of each contender's true score."""
        model = self._model
        predictions = np.column_stack(model.process.predict_from_others())
        predicted = dict(zip(model.known, predictions.tolist(), strict=True))
        priors = [predicted.get(index, (0.0, _VAGUE)) for index in self._contenders]
        means, variances = np.array(priors).T
        # A configuration may differ from its neighbours in ways that the model cannot foresee.
        variances += max(model.settings.noise - noise, noise / 2)
        precisions = 1 / variances + self._rounds / noise
        return (means / variances + self._means * self._rounds / noise) / precisions, 1 / precisions


def _pooled_variance(scores: Sequence[Array]) -> float | None:
    """Returns the variance of one round, or None if no trial has had two."""
    freedom = sum(len(own) - 1 for own in scores)
    if not freedom:
        return None
    # Taking the first one away makes the variance of equal scores exactly 0.
    return sum(len(own) * float((own - own[0]).var()) for own in scores) / freedom
