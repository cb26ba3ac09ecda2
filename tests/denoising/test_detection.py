import numpy as np
import pytest

from lungkit import denoising, load_sample, remove_impulses
from lungkit.data import SAMPLES
from lungkit.metrics import psnr


@pytest.mark.parametrize("name", SAMPLES)
def test_clean_scans_change_in_at_most_two_pixels(name):
    clean = load_sample(name).pixels
    assert (remove_impulses(clean) != clean).sum() <= 2


def test_true_black_and_white_are_preserved():
    clean = load_sample("lung2").window(40, 400)
    assert psnr(clean, remove_impulses(clean)) > 60
    assert psnr(clean, remove_impulses(denoising.add_impulses(clean, 0.1))) > 38
    binary = (np.hypot(*np.indices((90, 90)) - 45) < 30).astype(np.float32)
    assert np.array_equal(remove_impulses(binary), binary)
    assert psnr(binary, remove_impulses(denoising.add_impulses(binary, 0.1))) > 22


@pytest.mark.parametrize(
    ("fraction", "width", "min_recall"), [(0.1, 1, 0.9), (0.3, 2, 0.9), (0.5, 3, 0.8)]
)
def test_white_letters_are_preserved_under_noise(fraction, width, min_recall):
    letter = np.zeros((32, 32), bool)
    letter[8:24, 8 : 8 + width] = letter[24 - width : 24, 8:20] = True  # an L
    letters = np.tile(letter, (6, 6))
    result = remove_impulses(denoising.add_impulses(np.where(letters, 1, 0.3), fraction))
    assert (result[letters] > 0.65).mean() > min_recall
    assert (result[~letters] > 0.65).sum() < 0.15 * letters.sum()


@pytest.mark.parametrize("salt", [0, 0.2, 0.5, 1])
def test_rates_are_estimated_despite_a_black_background(salt):
    noisy = denoising.add_impulses(load_sample("healthy_brain"), 0.4, salt=salt)
    assert denoising.impulse_rates(noisy) == pytest.approx((0.4 * (1 - salt), 0.4 * salt), abs=0.03)
