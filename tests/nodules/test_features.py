"""The sixty features."""

import numpy as np
import pytest
from skimage.measure import regionprops

from lungkit.nodules import FEATURES, measure_features, outline_candidates
from tests.nodules.phantoms import SHAPE, make_candidate, make_chest, make_sphere


def measure_by_name(chest, candidates):
    values = measure_features(chest, candidates, outline_candidates(chest, candidates))
    return dict(zip(FEATURES, values[0], strict=True))


def test_shape_features_match_regionprops():
    chest, candidates = (
        make_chest(make_sphere(80, 80, 20, elongation=1.6, angle=0.6)),
        make_candidate(80, 80, 20),
    )
    outlines = outline_candidates(chest, candidates)
    (region,) = regionprops(outlines.regions[0].astype(int), spacing=outlines.pixel_mm[0])
    features = measure_by_name(chest, candidates)
    assert features["diameter"] == pytest.approx(region.equivalent_diameter_area, rel=1e-3)
    ratio = region.axis_minor_length / region.axis_major_length
    assert features["elongation"] == pytest.approx(1 - ratio, abs=1e-3)


def test_features_distinguish_a_sphere_from_a_rib():
    rib = np.zeros(SHAPE, np.float32)
    rib[74:87] = 1
    candidates = make_candidate(80, 80, 14)
    sphere, ridge = (
        measure_by_name(make_chest(x), candidates) for x in (make_sphere(80, 80, 14), rib)
    )
    assert len(sphere) == 60
    for name in ("circularity", "soft_convergence", "soft_weakest_side", "soft_shape_index"):
        assert sphere[name] > ridge[name] + 0.1, name
    assert sphere["soft_coherence"] < 0.2 < 0.8 < ridge["soft_coherence"]
    assert sphere["bone_cover"] == 0
    assert (
        measure_by_name(make_chest(make_sphere(80, 80, 12), bone=rib), candidates)["bone_cover"]
        > 0.9
    )
