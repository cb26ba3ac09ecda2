"""The Laplacian pyramid."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from skimage.measure import block_reduce

from lungkit import ribs
from lungkit.ribs.pyramid import split_levels
from tests.ribs.images import SHAPES, make_noise


def test_downsample_and_enlarge_match_scikit_image_and_numpy():
    image = make_noise((12, 18))
    low = ribs.downsample(image)
    np.testing.assert_allclose(low, block_reduce(image, 2, np.mean), atol=1e-6)
    np.testing.assert_array_equal(ribs.enlarge(low, image.shape), np.kron(low, np.ones((2, 2))))


@pytest.mark.parametrize("levels", [1, 3, 8])
@pytest.mark.parametrize("shape", SHAPES)
def test_array_and_tensor_pyramids_agree_and_reconstruct_at_any_size(shape, levels):
    image = make_noise(shape) - 0.5
    pyramid = ribs.decompose(image, levels)
    tensors = split_levels(torch.tensor(image)[None, None], levels)
    assert len(pyramid) == levels
    for array, tensor in zip(pyramid, tensors, strict=True):
        np.testing.assert_allclose(tensor[0, 0], array, atol=1e-6)
    np.testing.assert_allclose(ribs.compose(pyramid), image, atol=1e-6)
    np.testing.assert_allclose(ribs.compose(tensors)[0, 0], image, atol=1e-6)


@pytest.mark.parametrize("image", [np.full((4, 4), np.nan), np.zeros((4, 4, 3)), np.zeros((0, 4))])
def test_decompose_rejects_an_invalid_image(image):
    with pytest.raises(ValueError, match="2-D array"):
        ribs.decompose(image)


@pytest.mark.slow
def test_importing_the_pyramid_does_not_load_torch():
    code = "import sys, lungkit.ribs; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("levels", [0, 2.5, "3"])
def test_decompose_rejects_invalid_levels(levels):
    with pytest.raises(ValueError, match="levels"):
        ribs.decompose(np.ones((4, 4)), levels)
