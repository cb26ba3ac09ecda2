"""Both lung methods through `segment_lungs`."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import ndimage as ndi

from lungkit import lungs
from lungkit.data import (
    ModelError,
    Scan,
    list_cases,
    load_model,
    load_sample,
    project_chest,
    resize,
    resize_mask,
    save_model,
)
from lungkit.lungs import NoLungsFound, segment_lungs
from lungkit.metrics import dice

for_each_method = pytest.mark.parametrize("method", ["unet", "threshold-svm"])


@pytest.fixture(scope="module")
def expected_mask(radiograph):
    return segment_lungs(radiograph)


@for_each_method
def test_segments_a_ct_projection(method):
    view = project_chest()
    mask = segment_lungs(view.film, method)
    assert dice(view.lungs, mask) > 0.85
    assert ndi.label(mask)[1] == 2


def test_methods_agree_on_a_real_radiograph(expected_mask, radiograph):
    assert dice(expected_mask, segment_lungs(radiograph, "threshold-svm")) > 0.94


@for_each_method
@pytest.mark.parametrize(
    "change",
    [
        lambda image: image**0.4,
        lambda image: image**3,
        lambda image: image[:, ::-1],
        lambda image: image[::3],
        lambda image: image[15:-40, 10:-10],
        lambda image: np.pad(image, ((30, 300), (200, 0))),
        lambda image: image.repeat(7, axis=0).repeat(5, axis=1),
    ],
    ids=["bright", "dark", "mirror", "aspect", "crop", "border", "large"],
)
def test_mask_follows_tone_and_geometry_changes(method, change, radiograph, expected_mask):
    image = change(radiograph)
    mask = segment_lungs(image, method)
    assert (mask.shape, mask.dtype) == (image.shape, bool)
    assert dice(change(expected_mask.astype(np.float32)), mask) > (
        0.96 if method == "unet" else 0.9
    )


@for_each_method
def test_accepts_integers_color_and_white_borders(method, radiograph):
    expected = segment_lungs(radiograph, method)
    assert dice(expected, segment_lungs((radiograph * 4095).astype(np.uint16), method)) > 0.98
    assert (
        dice(expected, segment_lungs(np.dstack([radiograph * 255] * 3).astype("u1"), method)) > 0.97
    )
    padded = segment_lungs(np.pad(radiograph, 50, constant_values=1), method)
    assert dice(np.pad(expected, 50), padded) > 0.95


@for_each_method
@pytest.mark.parametrize("seed", range(6))
def test_ignores_a_noisy_border_of_any_intensity(method, seed, radiograph, expected_mask):
    rng = np.random.default_rng(seed)
    widths = rng.integers(8, 90, (2, 2))
    padded = np.pad(radiograph, widths)
    noise = rng.normal([0.95, 0.5, 0.05][seed % 3], rng.uniform(0.005, 0.03), padded.shape)
    padded = np.where(np.pad(radiograph >= 0, widths), padded, noise.clip(0, 1))
    margin = ((0, 100 * (seed % 2)), (0, 0))  # a black margin outside the border
    mask = segment_lungs(np.pad(padded, margin), method)
    assert dice(np.pad(np.pad(expected_mask, widths), margin), mask) > 0.92


@pytest.mark.parametrize("seed", range(6))
def test_annotations_do_not_turn_outside_air_into_lung(seed, radiograph, expected_mask):
    rng = np.random.default_rng(seed)
    air = 70
    image = np.vstack([radiograph.min() + 0.01 * rng.random((air, 384)), radiograph])
    image[:air, 150:234] = radiograph[0, 150:234]  # the neck
    for side in (image, image[:, ::-1]):
        top, left, height, width = rng.integers((0, 0, 30, 30), (15, 25, 70, 90))
        side[top : top + height, left : left + width] = 1
    mask = segment_lungs(image, "threshold-svm")
    assert not mask[: air - 10].any()
    assert dice(expected_mask, mask[air:]) > 0.92


def test_low_contrast_image_with_a_white_letter_is_not_cropped_away(radiograph, expected_mask):
    faint = 0.2 + 0.1 * radiograph
    faint[10:40, 340:350] = 1
    assert dice(expected_mask, segment_lungs(faint, "threshold-svm")) > 0.92


@for_each_method
def test_is_deterministic_and_does_not_modify_its_input(method, radiograph):
    image = radiograph.copy()
    image.flags.writeable = False
    np.testing.assert_array_equal(segment_lungs(image, method), segment_lungs(image, method))


@for_each_method
def test_segments_one_lung_when_the_other_is_opaque(method, radiograph, expected_mask):
    right = expected_mask & (np.arange(384) < 192)
    opaque = radiograph + ndi.gaussian_filter(right.astype(np.float32), 4) * (0.9 - radiograph)
    assert segment_lungs(opaque, method)[expected_mask & ~right].mean() > 0.9


@for_each_method
@pytest.mark.parametrize("name", ["brain1", "brain2", "healthy_brain", "noise", "blank", "ramp"])
def test_rejects_an_image_without_lungs(method, name):
    synthetic = {
        "noise": np.random.default_rng(0).random((200, 300)),
        "blank": np.full((64, 64), 0.5),
        "ramp": np.indices((99, 99)).sum(axis=0),
    }
    with pytest.raises(NoLungsFound, match="frontal chest radiograph"):
        segment_lungs(synthetic[name] if name in synthetic else load_sample(name), method)


@for_each_method
@pytest.mark.parametrize("seed", range(12))
def test_random_image_gives_a_mask_or_no_lungs_found(method, seed):
    rng = np.random.default_rng(seed)
    image = ndi.gaussian_filter(rng.random(rng.integers(32, 150, 2)), rng.uniform(0, 12))
    image = image > np.quantile(image, rng.random()) if seed % 2 else image
    try:
        assert segment_lungs(image, method).shape == image.shape
    except NoLungsFound as error:
        assert "No lungs found" in str(error)


@for_each_method
@pytest.mark.parametrize("image", [np.ones((1, 1)), np.eye(3, 5), np.full((64, 64), np.nan)])
def test_rejects_tiny_and_nan_arrays(method, image):
    with pytest.raises(ValueError, match=r"at least|NaN"):
        segment_lungs(image, method)


def test_rejects_invalid_arguments(radiograph, tmp_path):
    with pytest.raises(ValueError, match="threshold-svm"):
        segment_lungs(radiograph, "svm")
    with pytest.raises(ValueError, match="no trained model"):
        segment_lungs(radiograph, "threshold-svm", model="lungs.npz")
    with pytest.raises(ValueError, match="no model file"):
        segment_lungs(radiograph, model=tmp_path / "missing.npz")
    with pytest.raises(ValueError, match="margin"):
        lungs.threshold_svm(radiograph, margin=-1)
    with pytest.raises(ValueError, match="gamma"):
        lungs.threshold_svm(radiograph, margin=2, gamma=-1)  # no SVM is fitted at this margin
    for rng in ("seed", -1):
        with pytest.raises(ValueError, match="rng"):
            segment_lungs(radiograph, rng=rng)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "min_dice"), [("unet", 0.94), ("threshold-svm", 0.91)])
@pytest.mark.parametrize("cohort", ["jsrt", "shenzhen"])
def test_mean_dice_on_held_out_radiographs(data_dir, cohort, method, min_dice):
    cases = [case for case in list_cases(data_dir / cohort) if case.held_out][::5]
    scores = [dice(case.read_mask(), segment_lungs(case.read_scan(), method)) for case in cases]
    assert np.mean(scores) > min_dice


@pytest.mark.slow
@for_each_method
def test_rejects_nearly_all_real_brain_slices(data_dir, method):
    cases = [case for case in list_cases(data_dir / "brain_t1c") if case.held_out][::2]
    accepted = []
    for case in cases:
        with suppress(NoLungsFound):
            accepted.append(segment_lungs(case.read_scan(), method))
    assert len(accepted) < 0.1 * len(cases)


@for_each_method
@pytest.mark.parametrize("shape", [(102, 384), (408, 128)])
def test_non_square_pixels_give_the_mask_of_the_resampled_image(method, shape, radiograph):
    scan = Scan(resize(radiograph, shape), tuple(np.divide(radiograph.shape, shape)))
    expected = resize_mask(segment_lungs(resize(scan.pixels, radiograph.shape), method), shape)
    assert dice(expected, segment_lungs(scan, method)) > (0.99 if method == "unet" else 0.96)


def test_missing_array_is_a_model_error_even_for_a_blank_image(tmp_path):
    model = load_model("lungs")
    del model.arrays["head.bias"]
    save_model(tmp_path / "lungs.npz", model.arrays, model.card)
    with pytest.raises(ModelError, match=r"head\.bias"):
        segment_lungs(np.zeros((64, 64)), model=tmp_path / "lungs.npz")
