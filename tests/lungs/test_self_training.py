"""The Gaussian mixture, the band and the SVM."""

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from lungkit import lungs


def test_two_gaussians_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0.4, 0.1, 3000), rng.normal(0.9, 0.06, 7000)]
    fit = lungs.fit_two_gaussians(values)
    mixture = GaussianMixture(2, means_init=[[0.4], [0.9]], random_state=0).fit(values[:, None])
    np.testing.assert_allclose(fit.means, mixture.means_.ravel(), atol=0.005)
    np.testing.assert_allclose(fit.weights, mixture.weights_, atol=0.005)
    np.testing.assert_allclose(fit.spreads**2, mixture.covariances_.ravel(), atol=0.0006)
    between = np.linspace(0.4, 0.9, 500)
    trough = between[mixture.score_samples(between[:, None]).argmin()]
    assert fit.threshold == fit.trough == pytest.approx(trough, abs=0.01)


def test_a_histogram_without_a_trough_still_gives_a_threshold():
    fit = lungs.fit_two_gaussians(np.random.default_rng(0).normal(0.5, 0.1, 10000))
    assert fit.trough is None
    assert fit.threshold == pytest.approx(0.5, abs=0.02)
    with pytest.raises(ValueError, match="not all the same"):
        lungs.fit_two_gaussians(np.ones(9))


def test_the_svm_decides_only_the_band(radiograph):
    result = lungs.threshold_svm(radiograph)
    sets, flattened = result.sets, result.chest.flattened
    np.testing.assert_array_equal(sets.band, abs(flattened - result.threshold) <= 0.08)
    np.testing.assert_array_equal(result.decided[~sets.band], sets.lung[~sets.band])
    assert 0.1 < result.decided[sets.band].mean() < 0.9


def test_threshold_decides_when_the_band_covers_all_pixels(radiograph):
    result = lungs.threshold_svm(radiograph, margin=2)
    np.testing.assert_array_equal(result.decided, result.chest.flattened < result.threshold)
