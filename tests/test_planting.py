"""Synthetic nodules."""

import numpy as np
import pytest

from lungkit.planting import (
    SyntheticNodule,
    draw_lesion,
    draw_metal,
    draw_nodule,
    nodule_shadow,
    plant_nodule,
)

IMAGE = np.tile(np.linspace(0.2, 0.7, 120, dtype=np.float32), (90, 1))
LUNGS = np.zeros(IMAGE.shape, bool)
LUNGS[20:70, 30:100] = True


def test_default_opacity_integrates_to_the_volume_of_a_sphere():
    sphere = SyntheticNodule(row=50, col=50, diameter=40, contrast=40)
    assert nodule_shadow((100, 100), sphere).sum() == pytest.approx(4 / 3 * np.pi * 20**3, rel=0.01)


def test_elongation_keeps_the_area_and_follows_the_angle():
    opacity = nodule_shadow((100, 100), SyntheticNodule(50, 50, 30, 1, elongation=2)) > 0
    assert opacity.sum() == pytest.approx(np.pi * 15**2, rel=0.03)
    assert opacity[50].sum() == pytest.approx(2 * opacity[:, 50].sum(), abs=2)


@pytest.mark.parametrize("seed", range(10))
def test_drawn_nodules_are_repeatable_and_peak_in_the_lungs(seed):
    nodule = draw_nodule(IMAGE, LUNGS, 0.5, diameter_mm=(8, 12), rng=seed)
    assert nodule == draw_nodule(IMAGE, LUNGS, 0.5, diameter_mm=(8, 12), rng=seed)
    assert 16 <= nodule.diameter <= 24
    added = plant_nodule(IMAGE, nodule) - IMAGE
    assert added.min() == 0
    assert added.max() == pytest.approx(nodule.contrast, abs=1e-6)
    assert LUNGS.ravel()[added.argmax()]


def test_insertion_clips_at_white_and_at_the_border_and_does_not_modify_its_input():
    image = IMAGE.copy()
    assert plant_nodule(image, SyntheticNodule(0, 119, 30, 0.9)).max() == 1
    np.testing.assert_array_equal(plant_nodule(image, SyntheticNodule(-99, 5, 30, 0.9)), IMAGE)
    np.testing.assert_array_equal(image, IMAGE)


def test_impossible_nodules_are_refused():
    with pytest.raises(ValueError, match="positive"):
        SyntheticNodule(5, 5, 0, 0.1)
    with pytest.raises(ValueError, match="finite"):
        SyntheticNodule(np.nan, 5, 3, 0.1)
    with pytest.raises(ValueError, match="not empty"):
        draw_nodule(IMAGE, np.zeros_like(LUNGS), 0.7)


@pytest.mark.parametrize("seed", range(5))
def test_drawn_metal_has_a_sharper_edge_than_a_drawn_lesion(seed):
    rng = np.random.default_rng(seed)
    lesions, metals = ([draw(rng) for _ in range(20)] for draw in (draw_lesion, draw_metal))
    steepest = [np.abs(np.diff(shapes)).max(axis=(1, 2)).mean() for shapes in (lesions, metals)]
    assert steepest[1] > 1.5 * steepest[0]
    assert np.mean(lesions, axis=0)[18:30, 18:30].mean() == pytest.approx(1)
