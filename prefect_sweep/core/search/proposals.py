"""Proposes the positions that the model expects to improve most on the best so far.

A candidate's *merit* is its expected improvement: the mean, over all that the model thinks it may
score, of how far it would beat the best. That is high where the prediction is good or uncertain.
Pending trials are taken to turn out as predicted, which removes the uncertainty around them, so
jobs that run at the same time do not all try the same idea.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

import numpy as np
from scipy.special import ndtr

from prefect_sweep.core.search.candidates import candidates, to_position
from prefect_sweep.core.search.domain import Domain, Position, Trial
from prefect_sweep.core.search.features import Array
from prefect_sweep.core.search.model import Model

_MOST_PENDING = 128  # the latest pending trials that the model is told of
_MOST_SETTLED = 100  # candidates that are settled for one proposal
_SHORTLIST = 4
_LEADERS = 8  # the trials whose neighbours are candidates


def propose(
    domain: Domain, trials: Sequence[Trial], tried: set[Position], count: int, rng: Random
) -> list[Position]:
    """Returns up to `count` allowed positions that are not in `tried`.

    It returns fewer if it finds none among its candidates, though the space may have more.
    """
    pending = [t.position for t in trials if t.position is not None and t.pending and not t.costs]
    tried = set(tried)
    found: list[Position] = []
    while len(found) < count:
        # Each proposal makes the model larger and slower, so a long batch starts afresh.
        model = Model(domain.dimensions, trials)
        order = np.argsort(model.process.fitted(), kind="stable")[:_LEADERS]
        leaders = [trials[model.known[row]].position or () for row in order]
        if expected := (pending + found)[-_MOST_PENDING:]:
            model.process.expect(model.features.of(expected))
        for _ in range(min(count - len(found), _MOST_PENDING)):
            position = _most_promising(domain, model, leaders, tried, rng)
            if position is None:
                return found
            found.append(position)
            tried.add(position)
            model.process.expect(model.features.of([position]))
    return found


def _most_promising(
    domain: Domain, model: Model, leaders: Sequence[Position], tried: set[Position], rng: Random
) -> Position | None:
    """Settles candidates in the order of their merit, and returns the best of the first few.

    Those are judged again, since settling may switch dimensions on or off.
    """
    rows = candidates(domain.dimensions, leaders, np.random.default_rng(rng.getrandbits(64)))
    ranked = rows[np.argsort(-_merits(model, rows), kind="stable")]
    shortlist = list(islice(_allowed(domain, ranked, tried, rng), _SHORTLIST))
    return shortlist[int(_merits(model, shortlist).argmax())] if shortlist else None


def _allowed(
    domain: Domain, ranked: Array, tried: set[Position], rng: Random
) -> Iterator[Position]:
    """Yields those candidates that are allowed and new, settled."""
    settled = 0
    for row in ranked:
        drawn = to_position(domain.dimensions, row, rng)
        if drawn in tried:
            continue
        position = domain.settle(drawn)
        if position is not None and position not in tried:
            yield position
            settled += _MOST_SETTLED // _SHORTLIST
        elif settled:
            settled += 1
        if settled > _MOST_SETTLED:
            return


def _merits(model: Model, positions: Sequence[Position] | Array) -> Array:
    means, variances = model.process.predict(model.features.of(positions))
    return expected_gain(model.process.fitted().min() - means, np.sqrt(variances))


def expected_gain(means: Array, deviations: Array) -> Array:
    """Returns the mean of max(0, x), for normal x with these means and standard deviations."""
    z = means / deviations
    return np.asarray(means * ndtr(z) + deviations * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
