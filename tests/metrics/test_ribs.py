"""The scores for rib suppression."""

import numpy as np
import pytest

from lungkit.metrics.ribs import compute_unexplained_variance, contrast_kept, rib_band, rib_removal
from lungkit.planting import SyntheticNodule, nodule_shadow
from tests.ribs.images import make_noise


def test_rib_removal_matches_a_worked_example():
    soft, bone, mask = (
        make_noise((256, 256), 1),
        make_noise((256, 256), 2),
        np.ones((256, 256), bool),
    )
    # Equal parts of independent noise leave 1/2 unexplained; half the bone leaves 1/5.
    assert compute_unexplained_variance(soft, soft + bone, mask) == pytest.approx(0.5, abs=0.02)
    assert rib_removal(soft, soft + bone / 2, soft + bone, mask) == pytest.approx(0.6, abs=0.02)
    assert rib_removal(soft, 3 * soft + 1, soft + bone, mask) == pytest.approx(1)
    assert rib_removal(soft, 0 * soft, soft + bone, mask) == pytest.approx(-1, abs=0.1)
    assert abs(rib_band(soft + 5).mean()) < 1e-3
    with pytest.raises(ValueError, match="no ribs"):
        rib_removal(soft, soft, soft, mask)


def test_contrast_kept_ignores_a_change_of_brightness():
    shadow = nodule_shadow((64, 64), SyntheticNodule(32, 32, 20, 0.1))
    assert contrast_kept(shadow, 0.7 * shadow + 0.2) == pytest.approx(0.7, abs=1e-4)
