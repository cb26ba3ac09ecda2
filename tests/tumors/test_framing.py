import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lungkit.data import load_sample
from lungkit.metrics import dice
from lungkit.tumors import central_click, frame_slice, segment_tumor

PADDING = ((200, 31), (0, 140))
TRANSFORMS = {
    "black borders": lambda x: np.pad(x, PADDING),
    "white borders": lambda x: np.pad(x, PADDING, constant_values=x.dtype != bool),
    "white around black": lambda x: np.pad(np.pad(x, PADDING), 9, constant_values=x.dtype != bool),
    "transposed": np.transpose,
    "rotated": np.rot90,
}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["kmeans-watershed", "unet"])
@pytest.mark.parametrize(
    ("name", "is_clicked"), [("brain1", True), ("brain1", False), ("lung2", True)]
)
def test_mask_is_invariant_to_borders_and_rotation(name, is_clicked, method):
    scan = load_sample(name)
    click = np.zeros_like(scan.mask)
    click[central_click(scan.mask)] = is_clicked

    def segment(image, click):
        return segment_tumor(image, np.argwhere(click)[0] if is_clicked else None, method=method)

    expected = segment(scan.pixels, click)
    assert dice(scan.mask, expected) > 0.7
    for label, transform in TRANSFORMS.items():
        assert (
            dice(transform(expected), segment(transform(scan.pixels), transform(click))) > 0.98
        ), label


@pytest.mark.parametrize("border", [0, 255])
def test_tumor_is_found_in_a_jpeg_screenshot_with_text(border):
    scan = load_sample("brain1")
    screenshot = np.pad(np.uint8(255 * scan.pixels), 200, constant_values=border)
    screenshot[20:32, 20:140:4] = screenshot[-32:-20, -140:-20:4] = 255 - border
    Image.fromarray(screenshot).save(file := io.BytesIO(), "JPEG", quality=90)
    for point in (354, 381), None:
        assert dice(np.pad(scan.mask, 200), segment_tumor(Image.open(file), point)) > 0.75


def test_click_on_a_uniform_border_gives_an_empty_mask():
    assert not segment_tumor(np.pad(load_sample("brain1").pixels, 50), (9, 9)).any()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(3, 60), st.integers(3, 60), st.integers(0, 9), st.integers(0, 999))
def test_points_and_masks_map_with_their_pixels(rows, cols, border, seed):
    rng = np.random.default_rng(seed)
    image = np.pad(rng.random((rows, cols), np.float32), border)
    point = border + rng.integers(rows), border + rng.integers(cols)
    frame = frame_slice(image)
    assert frame.pixels[frame.locate(point)] == image[point]
    np.testing.assert_array_equal(frame.restore(frame.cover(image > 0.5)), image > 0.5)


def test_frame_has_square_pixels():
    image = np.random.default_rng(0).random((10, 60), np.float32)
    frame = frame_slice(image, spacing_mm=(3, 1))
    assert sorted(frame.pixels.shape) == [30, 60]
    assert frame.restore(np.ones(frame.pixels.shape, bool)).shape == image.shape
