"""The bootstrap interval against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from lungkit.metrics.bootstrap import bootstrap_interval

VALUES = np.random.default_rng(0).normal(size=50)


def test_the_interval_agrees_with_scipy():
    expected = stats.bootstrap([VALUES], np.mean, method="percentile", rng=0).confidence_interval
    actual = bootstrap_interval(lambda indices: VALUES[indices].mean(), range(50))
    assert actual == pytest.approx(np.array(expected), abs=0.03)


def test_copies_of_a_patient_do_not_narrow_the_interval():
    copies, patients = np.tile(VALUES, 4), np.tile(np.arange(50), 4)
    expected = bootstrap_interval(lambda indices: VALUES[indices].mean(), range(50))
    actual = bootstrap_interval(lambda indices: copies[indices].mean(), patients)
    assert actual == pytest.approx(expected)


def test_one_patient_has_no_interval():
    limits = bootstrap_interval(lambda indices: [1, 2, 3], ["ann", "ann"])
    assert limits.shape == (2, 3) and np.isnan(limits).all()
