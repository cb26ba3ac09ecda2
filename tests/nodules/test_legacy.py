"""Model files of earlier releases give the detections that those releases gave.

Each file is that release's shipped model, reduced in size.
"""

from pathlib import Path

import numpy as np
import pytest

import lungkit as lk
from lungkit.nodules import load_detector
from lungkit.planting import SyntheticNodule, plant_nodule

# The threshold, and (row, col, diameter_mm, score) as the release itself computed them.
EXPECTED = {
    "model_0_1_0.npz": (
        0.05,
        [
            (149.59, 150.97, 16.24, 2.48),
            (146.74, 317.37, 18.23, 0.91),
            (136.78, 381.37, 13.46, 0.61),
            (249.17, 160.92, 21.34, 0.11),
        ],
    ),
    "model_0_2_0.npz": (
        -1,
        [
            (148.17, 150.97, 13.39, 2.64),
            (148.17, 315.94, 20.45, 0.51),
            (51.43, 352.92, 13.54, -0.02),
            (244.91, 160.92, 15.58, -0.49),
            (78.46, 179.41, 10.58, -0.79),
        ],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("file_name", EXPECTED)
def test_a_stored_model_gives_the_detections_that_it_gave(view, file_name):
    threshold, expected = EXPECTED[file_name]
    image = plant_nodule(view.film, SyntheticNodule(150, 150, 20, 0.1))
    model = Path(__file__).with_name(file_name)
    detections = lk.detect_nodules(image, view.spacing_mm, threshold, lungs=view.lungs, model=model)
    actual = [(each.row, each.col, each.diameter_mm, each.score) for each in detections]
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_only_a_model_of_this_release_limits_the_contrast():
    assert not load_detector(Path(__file__).with_name("model_0_2_0.npz")).limits_contrast
    assert load_detector().to_model()[1]["limits_contrast"]
