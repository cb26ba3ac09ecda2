"""Resampling, the choice of a pixel spacing, the searched region and normalization."""

import numpy as np
import pytest

import lungkit as lk
from lungkit.data import resize, resize_mask
from lungkit.filters import blur
from lungkit.nodules import estimate_spacing, is_spacing_plausible, prepare_chest
from lungkit.nodules.chest import estimate_lung_extent, standardize_appearance
from lungkit.nodules.train import sharpen_image


@pytest.mark.slow
def test_the_searched_region_covers_the_lung_in_ct_and_drawn_masks(view):
    pairs = [(view.film, view.whole_lungs)]
    pairs += [(c.read_scan().pixels, c.read_mask() > 0) for c in lk.load_cohort("hannover")[::6]]
    fractions = []
    for radiograph, truth in pairs:
        fields = lk.segment_lungs(radiograph)
        grid = np.multiply(radiograph.shape, estimate_spacing(fields)).round().astype(int)
        fractions.append(
            estimate_lung_extent(resize_mask(fields, grid))[resize_mask(truth, grid)].mean()
        )
    assert fractions[0] > 0.96
    assert np.mean(fractions) > 0.98


def test_standardization_removes_most_of_a_sharpening(view):
    def compute_change(images):
        before, after = ((image - blur(image, 16))[view.lungs] for image in images)
        return np.std(after - before) / before.std()

    images = [view.film, sharpen_image(view.film)]
    assert compute_change(standardize_appearance(images, view.lungs)) < compute_change(images) / 2


@pytest.mark.parametrize(("zoom", "size"), [(1, 1.2), (3, 0.7), (1, 0.45)])
def test_the_spacing_of_a_tall_adult_or_a_child_is_used(view, zoom, size):
    radiograph = resize(view.film, np.multiply(view.film.shape, zoom))
    spacing = size * view.spacing_mm[0] / zoom
    assert prepare_chest(radiograph, spacing, rib_weight=0).pixel_mm == pytest.approx(
        spacing, rel=0.01
    )


@pytest.mark.parametrize(("factor", "expected"), [(1, True), (0.5, True), (0.2, False), (2, False)])
def test_a_spacing_is_plausible_if_the_lungs_get_a_human_size(view, factor, expected):
    assert is_spacing_plausible(np.multiply(view.spacing_mm, factor), view.lungs) == expected


@pytest.mark.parametrize("spacing", [(0.7, 1.4), (0.143, 0.286), (0.02, 0.04), (5, 10)])
def test_non_square_pixels_keep_their_aspect_ratio_even_if_the_scale_is_rejected(view, spacing):
    narrow = resize(view.film, (view.film.shape[0], view.film.shape[1] // 2))
    chest = prepare_chest(narrow, spacing)
    assert chest.pixel_mm[1] / chest.pixel_mm[0] == pytest.approx(2, rel=0.01)
    assert chest.is_spacing_estimated == (spacing != (0.7, 1.4))


@pytest.mark.parametrize("arguments", [{"rib_weight": -1}, {"lungs": np.ones((9, 9), bool)}])
def test_an_invalid_argument_is_named(view, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        prepare_chest(view.film, **arguments)
