import numpy as np
import pytest
from PIL import Image

from lungkit.data import as_image, get_intensity_range
from tests.data.helpers import BRAIN, RADIOGRAPH, assert_close


def test_as_image_accepts_batch_axes_and_pillow_images():
    for array in (
        RADIOGRAPH[None],
        RADIOGRAPH[None, None],
        np.stack([RADIOGRAPH] * 3),
        RADIOGRAPH[None, ..., None],
    ):
        assert np.array_equal(as_image(array), RADIOGRAPH)
    assert as_image(RADIOGRAPH) is RADIOGRAPH
    with pytest.raises(ValueError, match="one slice"):
        as_image(np.stack([RADIOGRAPH, RADIOGRAPH.T, RADIOGRAPH]))
    picture = Image.fromarray(np.rint(255 * RADIOGRAPH).astype(np.uint8)).convert("RGB")
    for other in (picture.quantize(), picture.convert("CMYK")):
        assert_close(as_image(other), RADIOGRAPH)


@pytest.mark.parametrize("image", [BRAIN.pixels, RADIOGRAPH], ids=["MR", "radiograph"])
@pytest.mark.parametrize("sigma", [0.001, 0.05, 0.2])
def test_noisy_image_keeps_its_scale(image, sigma):
    noisy = image + np.random.default_rng(0).normal(0, sigma, image.shape).astype(np.float32)
    assert np.array_equal(as_image(noisy), noisy.clip(0, 1))
    assert np.array_equal(as_image(noisy, clip=False), noisy)
    assert get_intensity_range(noisy) == (0, 1)


@pytest.mark.parametrize(("gain", "offset"), [(2, -1), (1, -0.5), (255, 0), (2, 0), (4, -1)])
@pytest.mark.parametrize("clip", [True, False])
def test_image_on_another_scale_is_stretched(gain, offset, clip):
    assert_close(as_image(RADIOGRAPH * gain + offset, clip=clip), RADIOGRAPH)
