"""Rib suppression as a whole."""

import numpy as np
import pytest
import torch
from scipy import ndimage as ndi

import lungkit as lk
from lungkit import ribs
from lungkit.data import (
    ModelError,
    Scan,
    bundled_folder,
    load_model,
    project_chest,
    resize,
    resize_mask,
    save_model,
)
from lungkit.lungs import NoLungsFound
from lungkit.metrics.ribs import contrast_kept, rib_removal
from lungkit.planting import SyntheticNodule, plant_nodule, solid_contrast
from lungkit.ribs import network
from tests.ribs.images import make_noise


@pytest.fixture(scope="module")
def radiograph():
    return resize(lk.load_sample("film").pixels, (512, 512))


@pytest.fixture(scope="module")
def lungs(radiograph):
    return lk.segment_lungs(radiograph)


@pytest.fixture(scope="module")
def bone(radiograph):
    return ribs.estimate_bone(radiograph)


def test_frame_past_the_border_is_restored_in_position():
    smooth = ndi.gaussian_filter(make_noise((300, 200)), 3)
    mask = np.zeros(smooth.shape, bool)
    mask[2:250, :80] = mask[2:250, 120:] = True
    frame = ribs.LungFrame.around(mask)
    np.testing.assert_allclose(frame.restore(frame.crop(smooth))[mask], smooth[mask], atol=2e-3)


def test_feathered_mask_is_one_in_the_lungs_and_smooth(lungs):
    mask = ribs.feather(lungs)
    np.testing.assert_allclose(mask[lungs], 1, atol=1e-5)
    assert mask[ndi.distance_transform_edt(~lungs) > 50].max() < 1e-5
    assert max(np.abs(np.diff(mask, axis=axis)).max() for axis in (0, 1)) < 0.07


def test_weight_scales_the_subtraction_and_zero_returns_a_copy(radiograph, bone):
    before = radiograph.copy()
    half = lk.suppress_ribs(radiograph, weight=0.5)
    assert half.dtype == np.float32
    np.testing.assert_allclose(half, np.clip(radiograph - bone / 2, 0, 1), atol=1e-6)
    same = lk.suppress_ribs(radiograph, weight=0)
    assert same is not radiograph
    np.testing.assert_array_equal(same, before)
    np.testing.assert_array_equal(radiograph, before)


@pytest.mark.slow
def test_removes_another_patients_ribs_from_a_real_radiograph(radiograph, lungs, bone):
    view, frame = project_chest(3), ribs.LungFrame.around(lungs)
    donor_bone = frame.restore(ribs.LungFrame.around(view.lungs).crop(view.bone))
    soft = 0.8 * (radiograph - bone)
    with_ribs = soft + 0.5 * donor_bone
    assert rib_removal(soft, lk.suppress_ribs(with_ribs, lungs=lungs), with_ribs, lungs) > 0.5


def test_bone_image_has_no_block_artifacts(radiograph, lungs):
    frame = ribs.LungFrame.around(lungs)
    example = ribs.TrainingExample.from_pair(radiograph, radiograph, lungs)
    cropped_bone = network.load_rib_network()(torch.tensor(example.radiograph)[None, None])[
        0, 0
    ].numpy()
    steps = np.abs(np.diff(cropped_bone, axis=0, prepend=0)) * frame.crop_mask(lungs)
    by_phase = steps.reshape(-1, 16, steps.shape[1]).mean(axis=(0, 2))
    assert by_phase[::4].mean() < 1.1 * by_phase.mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "gamma"), [((1500, 1100), 1.0), ((300, 420), 1.0), ((512, 512), 2)]
)
def test_size_aspect_and_tone_curve_hardly_change_the_bone(radiograph, lungs, bone, shape, gamma):
    other = ribs.estimate_bone(resize(lk.load_sample("film").pixels, shape) ** gamma)
    assert other.shape == shape
    assert np.corrcoef(resize(other, radiograph.shape)[lungs], bone[lungs])[0, 1] > 0.93


@pytest.mark.slow
def test_detail_finer_than_the_network_input_is_preserved(radiograph, lungs):
    shape = (1400, 1400)
    checkerboard = np.float32(0.01) * (np.indices(shape).sum(axis=0) % 2)
    large, mask = 0.9 * resize(radiograph, shape), resize_mask(lungs, shape)
    results = [lk.suppress_ribs(image, lungs=mask) for image in (large, large + checkerboard)]
    np.testing.assert_allclose(results[1] - results[0], checkerboard, atol=1e-3)


@pytest.mark.slow
def test_synthetic_nodules_keep_their_contrast(radiograph, lungs, bone):
    contrast, clean = solid_contrast(radiograph, lungs, 17), ribs.subtract_bone(radiograph, bone)
    kept = []
    for row, col in [(135, 352), (100, 160), (300, 390), (160, 170)]:
        inserted = plant_nodule(radiograph, SyntheticNodule(row, col, 26, contrast))
        kept.append(
            contrast_kept(inserted - radiograph, lk.suppress_ribs(inserted, lungs=lungs) - clean)
        )
    assert 0.85 < np.mean(kept) < 1.1


def test_color_and_integer_images_give_the_same_result(radiograph, bone):
    color = np.repeat(np.rint(radiograph * 255).astype(np.uint8)[..., None], 3, axis=2)
    assert np.abs(lk.suppress_ribs(color) - ribs.subtract_bone(radiograph, bone)).mean() < 0.003


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (64, 80)])
def test_a_constant_image_has_no_lungs_and_no_bone(shape):
    flat = np.full(shape, 0.5)
    with pytest.raises(ValueError, match=r"(?i)lungs|at least"):
        lk.suppress_ribs(flat)
    np.testing.assert_allclose(lk.suppress_ribs(flat, lungs=np.ones(shape)), flat, atol=1e-4)


def test_rejects_invalid_arguments(radiograph, lungs):
    with pytest.raises(NoLungsFound):
        lk.suppress_ribs(make_noise((200, 200)))
    with pytest.raises(ValueError, match="NaN"):
        lk.suppress_ribs(np.full((64, 64), np.nan), weight=0)
    with pytest.raises(ValueError, match="shape"):
        lk.suppress_ribs(radiograph, lungs=lungs[1:])
    with pytest.raises(ValueError, match="empty"):
        lk.suppress_ribs(radiograph, lungs=lungs & False)
    for weight in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match="weight"):
            ribs.subtract_bone(radiograph, radiograph, weight)


@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "paper"}, '"deep" or "classic"'),
        ({"method": "deep", "model": network.ClassicNetwork()}, "ClassicNetwork"),
        ({"model": "missing.npz"}, "missing.npz"),
        ({"lungs": np.ones((3, 3))}, "shape"),
        ({"lungs": np.full((64, 64), 0.01)}, "fractional"),
        ({"lungs": np.full((64, 64), np.nan)}, "fractional"),
        ({"weight": "half"}, "weight"),
    ],
)
def test_arguments_are_validated_at_any_weight(weight, arguments, message):
    with pytest.raises(ValueError, match=message):
        lk.suppress_ribs(make_noise((64, 64)), **{"weight": weight} | arguments)


def test_missing_array_is_a_model_error_even_for_an_image_without_lungs(tmp_path):
    model = load_model("ribs")
    del model.arrays["up.0.weight"]
    save_model(tmp_path / "ribs.npz", model.arrays, model.card)
    with pytest.raises(ModelError, match=r"up\.0\.weight"):
        lk.suppress_ribs(np.zeros((64, 64)), model=tmp_path / "ribs.npz")


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(128, 512), (512, 170)])
@pytest.mark.parametrize("mask_stop_column", [512, 256], ids=["both lungs", "one lung"])
def test_non_square_pixels_give_the_result_of_the_resampled_image(
    radiograph, lungs, shape, mask_stop_column
):
    mask = lungs & (np.arange(512) < mask_stop_column)
    scan = Scan(resize(radiograph, shape), tuple(np.divide(350, shape)))
    expected = resize(ribs.estimate_bone(resize(scan.pixels, (512, 512)), mask), shape)
    mask = resize_mask(mask, shape)
    removed = scan.pixels - lk.suppress_ribs(scan, lungs=mask)
    assert np.corrcoef(removed[mask], expected[mask])[0, 1] > 0.985


def test_classic_method_removes_ribs_but_less_than_the_deep_one():
    view = project_chest(3)
    classic, deep = (
        rib_removal(
            view.soft_tissue, lk.suppress_ribs(view.film, method=method), view.film, view.lungs
        )
        for method in ("classic", "deep")
    )
    assert 0.15 < classic < deep


def test_model_sets_the_default_method(radiograph, lungs):
    path = bundled_folder("data_samples") / "models" / "ribs_classic.npz"
    expected = lk.suppress_ribs(radiograph, 1.0, lungs, method="classic")
    np.testing.assert_array_equal(lk.suppress_ribs(radiograph, 1.0, lungs, model=path), expected)


def test_one_pass_without_the_mirror_image_is_close_to_the_average(radiograph, lungs, bone):
    one_pass = ribs.estimate_bone(radiograph, lungs, mirror=False)
    assert 0.95 < np.corrcoef(one_pass[lungs], bone[lungs])[0, 1] < 0.9999
