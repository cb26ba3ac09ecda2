"""The shared Gaussian blur."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from lungkit.data import Scan
from lungkit.filters import blur, blur_masked

IMAGE = np.random.default_rng(0).random((30, 40), np.float32)


@pytest.mark.parametrize("sigma", [0, 1e-60, 0.1, 0.5, 3])
def test_blur_matches_scipy(sigma):
    expected, weights = (
        ndimage.gaussian_filter(values, sigma, mode="constant", truncate=6)
        for values in (IMAGE, np.ones_like(IMAGE))
    )
    for image in (IMAGE, torch.tensor(IMAGE), IMAGE.tolist(), Scan(IMAGE)):
        np.testing.assert_allclose(blur(image, sigma), expected / weights, atol=1e-5)


def test_blur_of_sigma_zero_is_an_exact_copy():
    result = blur(IMAGE, 0)
    assert np.array_equal(result, IMAGE)
    assert not np.shares_memory(result, IMAGE)


@pytest.mark.parametrize("sigma", [-1, np.nan, np.inf])
def test_blur_rejects_invalid_sigma(sigma):
    with pytest.raises(ValueError, match="sigma"):
        blur(IMAGE, sigma)


def test_blur_rejects_one_dimensional_input():
    with pytest.raises(ValueError, match=r"shape \(40,\)"):
        blur(IMAGE[0], 1)


def test_blur_converts_integers_to_floats():
    integers = (255 * IMAGE).astype(np.uint8)
    for image in (integers, torch.tensor(integers)):
        np.testing.assert_allclose(blur(image, 2), blur(integers.astype(float), 2), atol=1e-3)


def test_blur_of_a_large_tensor_keeps_its_gradient():
    assert blur(torch.ones(2, 1100, requires_grad=True), 8).requires_grad


def test_blur_masked_ignores_pixels_outside_the_mask():
    mask = IMAGE > 0.5
    np.testing.assert_allclose(blur_masked(np.where(mask, 0.3, 9), mask, 2), 0.3, atol=1e-4)


def test_blur_is_differentiable_after_a_call_in_inference_mode():
    with torch.inference_mode():
        blur(torch.ones(7, 7), 1.25)
    image = torch.ones(7, 7, requires_grad=True)
    blur(image, 1.25).sum().backward()
    assert image.grad.sum() == pytest.approx(49)
