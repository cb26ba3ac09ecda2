"""The registration task, on a square that is shifted by a known amount."""

import numpy as np
import pytest

import lungkit as lk
from tests.cohorts.helpers import write_cohort

FIXED = np.pad(np.full((10, 10), 255), ((5, 15), (5, 25)))
MOVING = np.roll(FIXED, (3, 4), axis=(0, 1))
SHIFT = np.zeros((2, *FIXED.shape)) + np.reshape([3, 4], (2, 1, 1))
HEADER = "case,row,col,moving_row,moving_col\n"


@pytest.fixture
def directory(tmp_path):
    fixed, moving = {"a": FIXED}, {"a": MOVING}
    return write_cohort(tmp_path, images=fixed, masks=fixed, moving=moving, moving_masks=moving)


def test_dice_is_that_of_the_warped_moving_mask(directory):
    def register(fixed, moving):
        assert np.array_equal(fixed * 255, FIXED) and np.array_equal(moving * 255, MOVING)
        moving[:] = 0
        return SHIFT

    functions = {"first": register, "second": register, "inverse": lambda fixed, moving: -SHIFT}
    row = lk.evaluate(functions, directory).table.iloc[0]
    assert (row.first_dice, row.second_dice, row.first_folding) == (1, 1, 0)
    assert (row.baseline_dice, row.inverse_dice) == pytest.approx((7 * 6 / 100, 4 * 2 / 100))


def test_target_registration_error_interpolates_the_field(directory):
    (directory / "landmarks.csv").write_text(f"{HEADER}a,2.5,4,5,4\na,4,10,11,14\n")
    stretch = np.indices(FIXED.shape) * np.reshape([1, 0], (2, 1, 1))  # doubles each row
    row = lk.evaluate(lambda fixed, moving: stretch, directory).table.iloc[0]
    assert (row.tre, row.baseline_tre) == pytest.approx(((0 + 5) / 2, (2.5 + 65**0.5) / 2))


def test_a_reflection_folds_every_pixel(directory):
    reflection = np.indices(FIXED.shape) * np.reshape([0, -2], (2, 1, 1))
    assert lk.evaluate(lambda fixed, moving: reflection, directory).table.folding[0] == 1


@pytest.mark.parametrize("output", [None, FIXED, SHIFT * np.nan, np.moveaxis(SHIFT, 0, -1)])
def test_any_other_output_is_scored_as_no_registration(directory, output):
    row = lk.evaluate(lambda fixed, moving: output, directory).table.iloc[0]
    assert "It returned" in row.miss and row.dice == row.baseline_dice


@pytest.mark.parametrize("row", ["b,1,1,1,1", "a,30,1,1,1", "a,1,1,,1"])
def test_missing_or_outside_landmarks_are_rejected(directory, row):
    (directory / "landmarks.csv").write_text(HEADER + row)
    with pytest.raises(ValueError, match=r"landmarks\.csv"):
        lk.evaluate(lambda fixed, moving: SHIFT, directory)


def test_a_function_of_one_image_is_rejected(directory):
    with pytest.raises(ValueError, match="2 image"):
        lk.evaluate(lambda image: SHIFT, directory)
