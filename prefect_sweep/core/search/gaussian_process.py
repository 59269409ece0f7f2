"""Gaussian process regression: predicts a function, and its own uncertainty, from noisy values.

It assumes that near points have similar values. The *kernel* says how similar: here Matérn 5/2, of
a distance in which each group of features has a weight. A group with a weight near 0 is ignored.
The weights, the size of the signal and that of the noise are the `Settings`. `fit` takes those that
are likeliest, given the values and a broad prior. The formulas are those of Rasmussen and Williams,
"Gaussian Processes for Machine Learning", chapters 2 and 5.

Values should have a spread of about 1. The work grows with the cube of their number.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize

from prefect_sweep.core.search.features import Array

_USUAL_SIGNAL = 1.0
_USUAL_NOISE = 0.03
_LEAST_NOISE = 1e-6  # keeps the covariance invertible when points nearly coincide
_MOST_STEPS = 20  # of the fit, which runs for every proposal
_REACH = 7.0  # how far the logarithm of a setting may move from its usual value


class Settings(NamedTuple):
    """A weight for each feature, and the variances of the function and of one value's noise."""

    weights: Array
    signal: float
    noise: float


def fit(points: Array, values: Array, groups: NDArray[np.intp], usual_weights: Array) -> Settings:
    """Returns the likeliest settings, under a log-normal prior around the usual ones."""
    usual = np.log([*usual_weights, _USUAL_SIGNAL, _USUAL_NOISE])
    spread = np.array([1.5] * len(usual_weights) + [1.0, 2.0])

    def settings_at(steps: Array) -> Settings:
        *weights, signal, noise = np.exp(usual + spread * steps)
        return Settings(np.array(weights)[groups], signal, noise + _LEAST_NOISE)

    def loss(steps: Array) -> tuple[float, Array]:
        misfit, by_feature, by_signal, by_noise = _misfit(points, values, settings_at(steps))
        slopes = np.append(np.bincount(groups, by_feature), [by_signal, by_noise])
        return misfit + float(steps @ steps) / 2, slopes * spread + steps

    bounds = [(-_REACH / each, _REACH / each) for each in spread]
    options = {"maxfun": _MOST_STEPS, "ftol": 1e-3}
    start = np.zeros(len(usual))
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return settings_at(found.x)


def _misfit(points: Array, values: Array, settings: Settings) -> tuple[float, Array, float, float]:
    """Returns the negative log-likelihood, and its slopes by the logarithm of each setting."""
    distances = _distances(points, points, settings.weights)
    decay = settings.signal * np.exp(-distances)
    kernel = (1 + distances + distances**2 / 3) * decay
    factor, _ = lapack.dpotrf(kernel + settings.noise * np.eye(len(values)), lower=True)
    lower, _ = lapack.dpotri(factor, lower=True)
    inverse = lower + lower.T - np.diag(lower.diagonal())
    centred = values - _level(inverse, values)
    pull = inverse @ centred
    misfit = centred @ pull / 2 + np.log(factor.diagonal()).sum()

    by_covariance = (inverse - np.outer(pull, pull)) / 2
    by_square = by_covariance * (1 + distances) * decay * (-5 / 6)
    # The sum over all pairs of `by_square` times the squared gap in a feature, without the pairs.
    gaps = 2 * (by_square.sum(axis=1) @ points**2 - (points * (by_square @ points)).sum(axis=0))
    by_signal = (by_covariance * kernel).sum()
    return misfit, gaps * settings.weights, by_signal, settings.noise * by_covariance.trace()


def _level(inverse: Array, values: Array) -> float:
    """Estimates the function's mean, in which points that lie close together count as one.

    A search measures mostly good regions, so the plain mean of its values would be too good.
    """
    shares = inverse.sum(axis=0)
    return float(shares @ values / shares.sum())


def _distances(one: Array, other: Array, weights: Array) -> Array:
    """The weighted distance of each pair, times the root of 5 that Matérn's formula has."""
    scale = np.sqrt(5 * weights)
    one, other = one * scale, other * scale
    squares: Array = one @ (-2 * other.T)
    squares += (one**2).sum(axis=1)[:, None]
    squares += (other**2).sum(axis=1)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def _kernel(one: Array, other: Array, settings: Settings) -> Array:
    distances = _distances(one, other, settings.weights)
    # This is signal * (1 + d + d**2 / 3) * exp(-d). It is done in place, which is faster.
    kernel = distances / 3
    kernel += 1
    kernel *= distances
    kernel += 1
    kernel *= np.exp(np.negative(distances, out=distances), out=distances)
    kernel *= settings.signal
    return kernel


def _inverse_factor(covariance: Array) -> Array:
    """The inverse of the Cholesky factor: a matrix W for which W.T @ W inverts the covariance."""
    factor, _ = lapack.dpotrf(covariance, lower=True)
    inverse: Array = lapack.dtrtri(factor, lower=True)[0]
    return inverse


class GaussianProcess:
    """What is known of the function, given values at some points with these variances of noise."""

    def __init__(self, points: Array, values: Array, noises: Array, settings: Settings) -> None:
        self._settings = settings
        self._points = points
        self._values = values
        self._noises = noises
        self._whiten = _inverse_factor(_kernel(points, points, settings) + np.diag(noises))
        inverse = self._whiten.T @ self._whiten
        self._level = _level(inverse, values)
        self._pull = inverse @ (values - self._level)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Returns the mean and the variance of the function at each point."""
        kernel = _kernel(points, self._points, self._settings)
        whitened = kernel @ self._whiten.T
        explained = np.einsum("ij,ij->i", whitened, whitened)
        variances = np.maximum(self._settings.signal - explained, 1e-12)
        return self._level + kernel @ self._pull, variances

    def predict_from_others(self) -> tuple[Array, Array]:
        """Returns the mean and the variance at each known point, predicted from all the others."""
        precisions = (self._whiten**2).sum(axis=0)
        variances = np.maximum(1 / precisions - self._noises, 1e-12)
        return self._values - self._pull / precisions, variances

    def fitted(self) -> Array:
        """Returns the mean at each known point."""
        return self._values - self._noises * self._pull

    def expect(self, points: Array) -> None:
        """Takes it that these points will be measured, and will turn out as predicted.

        No mean changes, but the uncertainty around them falls.
        """
        means, _ = self.predict(points)
        across = _kernel(points, self._points, self._settings) @ self._whiten.T
        noises = np.full(len(points), self._settings.noise)
        own = _kernel(points, points, self._settings) + np.diag(noises) - across @ across.T
        corner = _inverse_factor(own)
        above = np.zeros((len(self._points), len(points)))
        self._whiten = np.block([[self._whiten, above], [-corner @ across @ self._whiten, corner]])
        self._points = np.vstack([self._points, points])
        self._values = np.append(self._values, means)
        self._noises = np.append(self._noises, noises)
        self._pull = np.append(self._pull, np.zeros(len(points)))
