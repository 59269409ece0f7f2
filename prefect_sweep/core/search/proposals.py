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
from prefect_sweep.core.search.draws import draw_untried
from prefect_sweep.core.search.features import Array
from prefect_sweep.core.search.model import Model

_MOST_PENDING = 128  # the latest pending trials that the model is told of
_PATIENCE = 8  # refusals before any candidate is skipped
_ATTEMPTS = 3  # sets of candidates for one proposal
_SHORTLIST = 4
_LEADERS = 8  # the trials whose neighbours are candidates


def propose(
    domain: Domain, trials: Sequence[Trial], tried: set[Position], count: int, rng: Random
) -> list[Position]:
    """Returns `count` allowed positions that are not in `tried`, or fewer if there are no more."""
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
            position = _next_position(domain, model, leaders, tried, rng)
            if position is None:
                return found
            found.append(position)
            tried.add(position)
            model.process.expect(model.features.of([position]))
    return found


def _next_position(
    domain: Domain, model: Model, leaders: Sequence[Position], tried: set[Position], rng: Random
) -> Position | None:
    """Returns the model's choice or, if none of its candidates is allowed and new, a random one."""
    for _ in range(_ATTEMPTS):
        if (position := _most_promising(domain, model, leaders, tried, rng)) is not None:
            return position
    drawn = draw_untried(domain, tried, 1, rng)
    return drawn[0] if drawn else None


def _most_promising(
    domain: Domain, model: Model, leaders: Sequence[Position], tried: set[Position], rng: Random
) -> Position | None:
    """Settles candidates in the order of their merit, and returns the best that is allowed.

    Settling may switch dimensions on or off, and so change a merit. Then a few more are tried.
    """
    rows = candidates(domain.dimensions, leaders, np.random.default_rng(rng.getrandbits(64)))
    ranked = rows[np.argsort(-_merits(model, rows), kind="stable")]
    shortlist = []
    for row, position in islice(_allowed(domain, ranked, tried, rng), _SHORTLIST):
        shortlist.append(position)
        if [value is None for value in position] == np.isnan(row).tolist():
            break
    return shortlist[int(_merits(model, shortlist).argmax())] if shortlist else None


def _allowed(
    domain: Domain, ranked: Array, tried: set[Position], rng: Random
) -> Iterator[tuple[Array, Position]]:
    """Yields those candidates that are allowed and new, each with its settled position.

    The model never learns that a region is excluded, so hundreds of the best candidates may lie
    there. To get past them quickly, it skips more candidates the more it has had to refuse.
    """
    refused = skip = 0
    for row in ranked:
        drawn = to_position(domain.dimensions, row, rng)
        if drawn in tried:
            continue
        if skip:
            skip -= 1
            continue
        position = domain.settle(drawn)
        if position is None or position in tried:
            refused += 1
            skip = (refused // _PATIENCE) ** 2
        else:
            yield row, position


def _merits(model: Model, positions: Sequence[Position] | Array) -> Array:
    means, variances = model.process.predict(model.features.of(positions))
    return expected_gain(model.process.fitted().min() - means, np.sqrt(variances))


def expected_gain(means: Array, deviations: Array) -> Array:
    """Returns the mean of max(0, x), for normal x with these means and standard deviations."""
    z = means / deviations
    return np.asarray(means * ndtr(z) + deviations * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
