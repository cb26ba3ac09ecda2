"""Random draws and the affine sampler."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from lungkit.networks import draw_bernoulli, draw_uniform, sample_affine


def test_draws_are_per_image_and_follow_their_parameters():
    torch.manual_seed(0)
    batch = torch.zeros(4000, 2, 3, 3)
    values = draw_uniform(batch, 2, 5)
    assert values.shape == (4000, 1, 1, 1)
    assert (values.min(), values.max()) == pytest.approx((2, 5), abs=0.01)
    assert draw_bernoulli(batch, 0.2).float().mean() == pytest.approx(0.2, abs=0.02)


def test_sample_affine_matches_scipy():
    images = np.random.default_rng(0).random((2, 1, 32, 32), np.float32)
    centers, scales, angles = [[0.1, -0.2], [0, 0.3]], [[0.5, 0.4], [-0.3, 0.3]], [0.4, -1.0]
    patches = sample_affine(
        torch.tensor(images),
        9,
        center=torch.tensor(centers),
        scale=torch.tensor(scales),
        angle=torch.tensor(angles),
        displacement=torch.full((2, 2, 9, 9), 0.05),
    )
    x, y = np.meshgrid(np.linspace(-1, 1, 9), np.linspace(-1, 1, 9))
    for index, (scale_x, scale_y) in enumerate(scales):
        points = (scale_x * x + 1j * scale_y * y) * np.exp(1j * angles[index])
        points += complex(*centers[index]) + 0.05 + 0.05j
        indices = (np.array([points.imag, points.real]) + 1) * 16 - 0.5
        expected = ndimage.map_coordinates(images[index, 0], indices, order=1)
        np.testing.assert_allclose(patches[index, 0], expected, atol=1e-5)


def test_sample_affine_broadcasts_one_transform_to_all_images():
    batch = torch.rand(3, 2, 8, 8)
    mirrored = sample_affine(
        batch, 8, center=torch.zeros(1, 2), scale=torch.tensor([[-7 / 8, 7 / 8]])
    )
    torch.testing.assert_close(mirrored, batch.flip(-1))
