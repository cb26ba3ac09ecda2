"""The image-to-image tasks reproduce the shipped result tables."""

import numpy as np
import pytest

import lungkit as lk
from lungkit.data import load_results
from tests.cohorts.helpers import BRAINS

pytestmark = pytest.mark.slow


def test_rib_removal_matches_the_shipped_table():
    table = lk.evaluate(lk.suppress_ribs, lk.load_cohort("ct_projections")[::2]).table
    expected = load_results("ribs_ct_projections")[::2]
    assert np.allclose(table.rib_removal, expected.rib_removal, atol=0.003)
    assert table.learned.all()


def test_denoising_matches_the_shipped_table():
    table = lk.evaluate(lk.remove_impulses, BRAINS[::10], noise=0.5).table.set_index("case")
    expected = load_results("denoise_brain_t1c").query("noise == 0.5").set_index("case")
    assert np.allclose(table.psnr, expected.remove_impulses[table.index], atol=0.05)
