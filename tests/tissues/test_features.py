import numpy as np
import pytest

from lungkit.data import resize
from lungkit.tissues import (
    bias_field,
    correct_partial_volume,
    distinct_points,
    pixel_features,
)
from tests.tissues.phantom import PHANTOM, RINGS


def test_dark_surface_pixels_from_resizing_are_corrected():
    image = resize(PHANTOM, (320, 384))
    brain = image > 0
    assert image[brain].min() < 0.05
    # The fluid in the middle.
    assert correct_partial_volume(image, brain)[brain].min() == pytest.approx(0.2)


def test_bias_field_recovers_a_simulated_gain():
    gain = np.exp(0.004 * (np.arange(96) - 48)) * np.ones((80, 1))
    assert bias_field((PHANTOM * gain).astype("f4"), RINGS > 0) == pytest.approx(gain, rel=0.01)


@pytest.mark.parametrize("brain", [RINGS, RINGS > 9, np.ones((3, 3), bool)])
def test_invalid_brain_mask_is_rejected(brain):
    with pytest.raises(ValueError, match="brain"):
        pixel_features(PHANTOM.astype("f4"), brain)


def test_grid_step_of_zero_is_rejected():
    with pytest.raises(ValueError, match="step"):
        distinct_points(np.eye(2), step=0)
