"""Equalization and the row envelope."""

import numpy as np
from skimage.morphology import reconstruction

from lungkit import lungs


def test_row_envelope_equals_morphological_reconstruction():
    row = np.random.default_rng(0).random((1, 60))
    seed = np.ones_like(row)
    seed[:, [0, -1]] = row[:, [0, -1]]
    np.testing.assert_allclose(
        lungs.compute_row_envelope(row), reconstruction(seed, row, "erosion")
    )


def test_equalize_gives_equal_values_their_mean_rank():
    ranks = lungs.equalize(np.array([[0.9, 0.1], [0.1, 0.2]], np.float32))
    np.testing.assert_allclose(ranks, [[7 / 8, 2 / 8], [2 / 8, 5 / 8]])
