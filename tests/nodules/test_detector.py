"""The whole detector, with the shipped model."""

from dataclasses import replace

import numpy as np
import pytest

import lungkit as lk
from lungkit.data import ModelError, load_model, resize, save_model
from lungkit.lungs import NoLungsFound
from lungkit.metrics.froc import compute_distances
from lungkit.nodules import FEATURES, estimate_spacing, load_detector, prepare_chest
from lungkit.nodules.train import apply_clahe, sharpen_image
from lungkit.planting import SyntheticNodule, plant_nodule
from tests.nodules.phantoms import CENTER

# The obvious masses on the bundled radiograph, as fractions of its sides.
MASSES = [(0.34, 0.205), (0.585, 0.26), (0.345, 0.74), (0.44, 0.795), (0.6, 0.79)]


def get_centers(detections):
    return [(detection.row, detection.col) for detection in detections]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["features", "network"])
def test_the_masses_on_the_bundled_radiograph_are_detected(method):
    radiograph = lk.load_sample("film")
    detections = lk.detect_nodules(radiograph, method=method)
    mm = prepare_chest(radiograph, rib_weight=0).pixel_mm
    distances = compute_distances(
        get_centers(detections) * mm, np.multiply(MASSES, radiograph.pixels.shape) * mm
    )
    assert (distances.min(axis=0) < 12).all()


@pytest.mark.slow
def test_an_inserted_nodule_is_detected_at_its_position_and_size(view, with_nodule):
    before = with_nodule.copy()
    detections = lk.detect_nodules(with_nodule, view.spacing_mm)
    assert compute_distances(get_centers(detections[:1]), CENTER) < 5
    assert detections[0].diameter_mm == pytest.approx(16, rel=0.25)
    assert compute_distances(get_centers(lk.detect_nodules(view.film)), CENTER).min(initial=99) > 20
    np.testing.assert_array_equal(with_nodule, before)


@pytest.mark.slow
@pytest.mark.parametrize("contrast", [0.1, 0.15, 0.2, 0.3, 0.4])
@pytest.mark.parametrize(
    ("name", "center"), [("00000042_005", (170, 345)), ("00000008_001", (200, 150))]
)
def test_an_obvious_nodule_is_detected_at_every_contrast(name, center, contrast):
    normal = lk.load_cohort("nih")[name].read_scan().pixels
    diameter = 14 / estimate_spacing(lk.segment_lungs(normal))
    detections = lk.detect_nodules(
        plant_nodule(normal, SyntheticNodule(*center, diameter, contrast))
    )
    assert compute_distances(get_centers(detections), center).min() < diameter / 2


@pytest.mark.slow
def test_the_threshold_only_shortens_the_list(with_nodule):
    all_detections = lk.detect_nodules(with_nodule, threshold=-np.inf)
    scores = [detection.score for detection in all_detections]
    assert len(all_detections) > 20
    assert scores == sorted(scores, reverse=True)
    assert lk.detect_nodules(with_nodule, threshold=scores[4]) == all_detections[:5]


@pytest.mark.slow
@pytest.mark.parametrize("zoom", [(3, 3), (0.6, 0.6), (1, 1.7)])
def test_detections_are_invariant_to_size_aspect_ratio_and_gamma(view, with_nodule, zoom):
    shape = np.multiply(with_nodule.shape, zoom).round().astype(int)
    stored = (resize(with_nodule, shape) ** 1.4 * 4000).astype(np.uint16)
    best = lk.detect_nodules(stored, tuple(np.divide(view.spacing_mm, zoom)))[0]
    assert compute_distances(np.divide(get_centers([best]), zoom), CENTER) < 5
    assert best.diameter_mm == pytest.approx(16, rel=0.3)


@pytest.mark.slow
def test_a_scans_own_spacing_is_used_and_a_mask_limits_the_search(view, with_nodule):
    scan = lk.Scan(with_nodule, view.spacing_mm)
    assert lk.detect_nodules(scan) == lk.detect_nodules(with_nodule, view.spacing_mm[0])
    left_lung = view.lungs & (np.arange(with_nodule.shape[1]) > 256)
    detections = lk.detect_nodules(scan, threshold=-np.inf, lungs=left_lung)
    assert min(detection.col for detection in detections) > 250


@pytest.mark.parametrize(
    "image", [np.zeros((1, 1)), np.ones((3, 5)), np.full((64, 64), np.nan), np.full((99, 99), 0.5)]
)
def test_an_image_without_lungs_is_refused(image):
    with pytest.raises(ValueError, match=r"at least|NaN|No lungs"):
        lk.detect_nodules(image)


@pytest.mark.parametrize("spacing", [0, -1, np.nan, (1, 2, 3), 0.001, 50])
def test_an_impossible_spacing_is_refused(with_nodule, spacing):
    with pytest.raises(ValueError, match="spacing"):
        lk.detect_nodules(with_nodule, spacing)


def test_a_small_lung_mask_needs_a_stated_spacing(with_nodule):
    fragment = np.zeros(with_nodule.shape, bool)
    fragment[120:180, 120:180] = True
    with pytest.raises(ValueError, match="Pass spacing_mm"):
        lk.detect_nodules(with_nodule, lungs=fragment)


@pytest.mark.slow
@pytest.mark.parametrize("behind", ["heart", "diaphragm"])
def test_a_hidden_nodule_is_detected_by_the_network_and_not_by_the_features(view, behind):
    real = lk.load_cohort("nih")["00000042_005"].read_scan().pixels
    clean, spacing, center, size, contrast = {
        "heart": (real, None, (320, 300), 18, 0.1),
        "diaphragm": (view.film, view.spacing_mm, (305, 160), 18 / view.spacing_mm[0], 0.06),
    }[behind]
    assert not lk.segment_lungs(clean)[center]
    radiograph = plant_nodule(clean, SyntheticNodule(*center, size, contrast))
    for image, method, is_found in [
        (radiograph, "network", True),
        (radiograph, "features", False),
        (clean, "network", False),
    ]:
        detections = lk.detect_nodules(image, spacing, method=method)
        assert (compute_distances(get_centers(detections), center) < 10).any() == is_found


@pytest.mark.slow
def test_the_features_method_detects_a_nodule_and_unknown_methods_are_refused(view, with_nodule):
    detections = lk.detect_nodules(with_nodule, view.spacing_mm, method="features")
    # One of the two best detections lies inside the nodule.
    assert compute_distances(get_centers(detections[:2]), CENTER).min() < 8 / view.spacing_mm[0]
    with pytest.raises(ValueError, match='"network" or "features"'):
        lk.detect_nodules(with_nodule, method="svm")


@pytest.mark.slow
@pytest.mark.parametrize("process", [sharpen_image, apply_clahe])
def test_a_nodule_is_detected_after_processing(view, with_nodule, process):
    detections = lk.detect_nodules(process(with_nodule), view.spacing_mm)
    assert compute_distances(get_centers(detections[:2]), CENTER).min() < 5


@pytest.mark.slow
@pytest.mark.parametrize(("side", "stated"), [(1024, 0.143), (256, 0.143), (400, 1), (2048, 1)])
def test_an_implausible_spacing_is_replaced_by_the_estimate(side, stated):
    pixels = lk.load_sample("film").pixels
    radiograph = resize(pixels, lk.data.fit_shape(pixels.shape, side))
    expected = lk.detect_nodules(radiograph)
    assert lk.detect_nodules(radiograph, stated) == expected != []
    assert lk.detect_nodules(lk.Scan(radiograph, (stated, stated))) == expected


@pytest.mark.slow
def test_a_detection_states_an_estimated_spacing(view, with_nodule):
    assert lk.detect_nodules(with_nodule, view.spacing_mm)[0].estimated_spacing_mm is None
    expected = estimate_spacing(lk.segment_lungs(with_nodule))
    for stated in (None, 1):
        estimate = lk.detect_nodules(with_nodule, stated)[0].estimated_spacing_mm
        assert estimate == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_a_rotated_radiograph_is_refused(quarter_turns):
    with pytest.raises(NoLungsFound):
        lk.detect_nodules(np.rot90(lk.load_sample("film").pixels, quarter_turns))


@pytest.mark.slow
def test_the_score_map_has_the_input_size_and_peaks_at_the_detections(view, with_nodule):
    image = resize(with_nodule, (1100, 700))
    spacing = np.multiply(view.spacing_mm, with_nodule.shape) / image.shape
    exam = load_detector().examine(prepare_chest(image, tuple(spacing)))
    best = exam.marks()[0]
    assert (exam.score_map.shape, exam.score_map[0, 0]) == (image.shape, -np.inf)
    assert exam.score_map.max() == pytest.approx(exam.network_scores.max(), abs=0.1)
    peak = np.unravel_index(exam.score_map.argmax(), image.shape)
    assert peak == pytest.approx((best.row, best.col), abs=3)
    with pytest.raises(ValueError, match='method="features"'):
        exam.explain_score(0)


@pytest.mark.slow
def test_an_svm_score_is_explained_by_its_features_in_order_of_effect(with_nodule):
    exam = load_detector().examine(prepare_chest(with_nodule), "features")
    svm, index = exam.classifier, exam.scores.argmax()
    contributions = exam.explain_score(index)
    effects = np.abs([*contributions.values()]).tolist()
    assert (len(effects), effects) == (15, sorted(effects, reverse=True))
    name, change = next(iter(contributions.items()))
    column, features = [*FEATURES].index(name), exam.features.copy()
    features[index, column] = svm.mean_[svm.selected_.tolist().index(column)]
    assert exam.scores[index] - svm.decision_function(features)[index] == pytest.approx(
        change, abs=1e-3
    )
    with pytest.raises(ValueError, match='method="network"'):
        _ = exam.score_map


@pytest.mark.parametrize("name", ["feature_classifier/mean_", "feature_classifier/coefficients"])
def test_a_model_with_a_truncated_array_is_refused_before_the_image(tmp_path, name):
    model = load_model("nodules")
    arrays = {key: array for key, array in model.arrays.items() if "network" not in key}
    card = replace(model.card, settings=model.card.settings | {"networks": 0})
    save_model(tmp_path / "model.npz", arrays | {name: arrays[name][:-1]}, card)
    with pytest.raises(ModelError):
        lk.detect_nodules(np.zeros((64, 64)), model=tmp_path / "model.npz")
