import numpy as np
import pytest

from prefect_sweep.core.search.gaussian_process import GaussianProcess, Settings, _misfit, fit

RNG = np.random.default_rng(0)
POINTS, OTHERS = RNG.random((40, 3)), RNG.random((5, 3))
VALUES = np.sin(5 * POINTS[:, 0]) + RNG.normal(0, 0.05, 40)
SETTINGS = Settings(np.array([3.0, 0.5, 1.0]), 1.2, 0.02)


def process(points=POINTS, values=VALUES):
    return GaussianProcess(points, values, np.full(len(values), SETTINGS.noise), SETTINGS)


def test_the_slopes_of_the_likelihood_are_those_that_small_steps_show():
    def misfit(logarithms):
        *weights, signal, noise = np.exp(logarithms)
        return _misfit(POINTS, VALUES, Settings(np.array(weights), signal, noise))

    start = np.log([*SETTINGS.weights, SETTINGS.signal, SETTINGS.noise])
    stepped = [(misfit(start + h)[0] - misfit(start - h)[0]) / 2e-5 for h in 1e-5 * np.eye(5)]
    assert np.hstack(misfit(start)[1:]) == pytest.approx(stepped, rel=1e-4)


def test_the_fit_finds_the_feature_that_matters():
    weights = fit(POINTS, VALUES, np.arange(3), np.ones(3)).weights
    assert weights[0] > 20 * max(weights[1:])


def test_expected_points_lower_the_variance_as_measured_ones_would_and_keep_the_mean():
    expecting = process()
    expecting.expect(OTHERS[:2])
    expecting.expect(OTHERS[2:3])
    whole = process(np.vstack([POINTS, OTHERS[:3]]), np.append(VALUES, [0, 0, 0]))
    means, variances = expecting.predict(OTHERS)
    assert means == pytest.approx(process().predict(OTHERS)[0])
    assert variances == pytest.approx(whole.predict(OTHERS)[1])


def test_predicting_from_the_others_is_like_leaving_the_point_out():
    means, variances = process().predict_from_others()
    mean, variance = process(POINTS[1:], VALUES[1:]).predict(POINTS[:1])
    assert (means[0], variances[0]) == pytest.approx((mean[0], variance[0]), abs=0.01)
