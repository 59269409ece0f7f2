"""Fits costs with a sum of the factors' effects, keeping only the terms that stand out from noise.

The terms (`factors.py`) are chosen step by step. One is dropped if an F-test says that noise could
explain what it adds to the others, and one is added if it could not. The test is stricter the more
terms there are, so pure noise keeps any term at all in only about one case in twenty.

Two strong effects can hide each other, as each makes the other look like noise. So where the points
allow it, the steps begin with all terms, not with none.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import fdtrc

from prefect_sweep.core.analysis.factors import Array, Factor, Indices

_RISK = 0.05
_RIDGE = 1e-9  # keeps the fit solvable where two parameters always change together
_EXACT = 1e-7  # a share of the variance that may be rounding


class Part(NamedTuple):
    """What the fit says of one factor."""

    share: float
    best_level: int


def explain(factors: Sequence[Factor], costs: Sequence[float]) -> list[Part]:
    """Returns a part for each factor. The costs must vary, and the lowest must come first."""
    if not factors:
        return []
    regression = _Regression(factors, costs)
    kept = regression.choose_terms()
    fit = regression.fit(kept)
    weights = np.zeros(len(regression.owners))
    weights[fit.columns] = fit.weights

    shares, best_levels = [], []
    for index, factor in enumerate(factors):
        own = weights[regression.owners == index]
        by_chance = np.count_nonzero(own) * fit.noise
        shares.append(max(0.0, float(own @ own - by_chance)))
        if shares[-1]:
            best_levels.append(int((np.hstack(factor.terms) @ own).argmin()))
        else:
            best_levels.append(int(factor.levels[factor.levels >= 0][0]))
    # Off a grid the parts overlap, so their variances may add up to more than they explain.
    explained = max(0.0, 1 - fit.noise * (len(costs) - 1))
    scale = min(1.0, explained / sum(shares)) if any(shares) else 0.0
    return [Part(share * scale, level) for share, level in zip(shares, best_levels, strict=True)]


class _Fit(NamedTuple):
    """A least-squares fit with some columns. The costs' own sum of squares is 1."""

    columns: Indices
    inverse: Array  # of the products of those columns
    weights: Array
    residual: float  # the sum of squares that is not explained
    freedom: int

    @property
    def noise(self) -> float:
        return self.residual / self.freedom


class _Regression:
    """Holds only the products of the columns, so a fit takes no longer for more points."""

    def __init__(self, factors: Sequence[Factor], costs: Sequence[float]) -> None:
        centred = np.array(costs) / max(abs(costs[0]), abs(costs[-1]))  # squares must not overflow
        centred -= centred.mean()
        membership = sparse.hstack([_membership(factor) for factor in factors], format="csr")
        shapes = linalg.block_diag(*(np.hstack(factor.terms) for factor in factors))
        self._products = shapes.T @ (membership.T @ membership).toarray() @ shapes
        self._with_costs = shapes.T @ (membership.T @ centred) / np.linalg.norm(centred)
        self._points = len(costs)
        widths = [term.shape[1] for factor in factors for term in factor.terms]
        ends = accumulate(widths)
        self._terms = [np.arange(end - width, end) for end, width in zip(ends, widths, strict=True)]
        # The index of each column's factor.
        self.owners = np.repeat(range(len(factors)), [len(f.values) - 1 for f in factors])

    def fit(self, terms: Sequence[int]) -> _Fit:
        columns = np.array(sorted(column for term in terms for column in self._terms[term]), int)
        products = self._products[np.ix_(columns, columns)]
        inverse = np.linalg.inv(products + _RIDGE * np.eye(len(columns)))
        weights = inverse @ self._with_costs[columns]
        residual = max(float(1 - weights @ self._with_costs[columns]), _EXACT)
        return _Fit(columns, inverse, weights, residual, self._points - 1 - len(columns))

    def choose_terms(self) -> list[int]:
        """Returns the terms that stand out from the noise."""
        kept = self._first_terms()
        risk = _RISK / len(self._terms)
        seen = set()
        while frozenset(kept) not in seen:
            seen.add(frozenset(kept))
            fit = self.fit(kept)
            inside = {term: self._chance_inside(term, fit) for term in kept}
            if inside and max(inside.values()) > risk:
                kept.remove(max(inside, key=inside.__getitem__))
                continue
            others = [term for term in range(len(self._terms)) if term not in inside]
            outside = {term: self._chance_outside(term, fit) for term in others}
            if outside and min(outside.values()) <= risk:
                kept.append(min(outside, key=outside.__getitem__))
        return kept

    def _first_terms(self) -> list[int]:
        """Returns all terms, or else the narrow ones, if that leaves enough to judge them by."""
        for widest in (self._points, 1):
            terms = [index for index, term in enumerate(self._terms) if len(term) <= widest]
            if sum(len(self._terms[term]) for term in terms) <= 0.6 * (self._points - 0.5):
                return terms
        return []

    def _chance_inside(self, term: int, fit: _Fit) -> float:
        """Returns how often noise would add as much as this term of the fit does."""
        own = np.searchsorted(fit.columns, self._terms[term])
        gain = fit.weights[own] @ np.linalg.solve(fit.inverse[np.ix_(own, own)], fit.weights[own])
        return _chance(float(gain), len(own), fit.residual, fit.freedom)

    def _chance_outside(self, term: int, fit: _Fit) -> float:
        """Returns how often noise would add as much as this term would add to the fit."""
        own = self._terms[term]
        overlap = self._products[np.ix_(own, fit.columns)]
        new = (1 + _RIDGE) * np.eye(len(own)) - overlap @ fit.inverse @ overlap.T
        unexplained = self._with_costs[own] - overlap @ fit.weights
        gain = unexplained @ np.linalg.lstsq(new, unexplained, rcond=None)[0]
        return _chance(gain, len(own), max(fit.residual - gain, _EXACT), fit.freedom - len(own))


def _chance(gain: float, columns: int, residual: float, freedom: int) -> float:
    """The F-test: how often as many columns of noise would explain `gain` or more."""
    if freedom < 1 or gain <= _EXACT:
        return 1.0
    return float(fdtrc(columns, freedom, (gain / columns) / (residual / freedom)))


def _membership(factor: Factor) -> sparse.csr_array:
    """Returns a row for each point, with a 1 in the column of its level."""
    active = np.flatnonzero(factor.levels >= 0)
    shape = len(factor.levels), len(factor.values)
    return sparse.csr_array((np.ones(len(active)), (active, factor.levels[active])), shape=shape)
