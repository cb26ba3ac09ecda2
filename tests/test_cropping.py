"""The shared crop-and-restore."""

import numpy as np
import pytest

from lungkit.cropping import crop, restore
from lungkit.data import resize_mask

IMAGE = np.random.default_rng(0).random((20, 30), np.float32)


@pytest.mark.parametrize(("top", "left"), [(2, 3), (-4, 25), (15, -2)])
def test_restore_inverts_crop_also_past_the_border(top, left):
    window = np.s_[top : top + 10, left : left + 12]
    cropped = crop(IMAGE, window, (10, 12))
    padded = np.pad(IMAGE, 10, mode="edge")
    assert np.array_equal(cropped, padded[top + 10 : top + 20, left + 10 : left + 22])
    expected = np.zeros_like(IMAGE)
    overlap = np.s_[max(top, 0) : top + 10, max(left, 0) : left + 12]
    expected[overlap] = IMAGE[overlap]
    assert np.array_equal(restore(cropped, window, IMAGE.shape), expected)


def test_mask_is_restored_as_a_mask_from_another_aspect_ratio():
    mask, window = np.zeros((20, 30), bool), np.s_[2:18, 5:25]
    mask[5:12, 10:20] = True
    restored = restore(crop(mask, window, (64, 20), resize_mask), window, mask.shape, resize_mask)
    assert restored.dtype == bool
    assert np.array_equal(restored, mask)
