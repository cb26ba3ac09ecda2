from functools import cache

import numpy as np
import pytest
from skimage.filters import sobel, threshold_multiotsu
from skimage.morphology import dilation, footprint_rectangle
from skimage.segmentation import watershed

import lungkit as lk
from lungkit.data import load_results
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.exercises import load_assignments_by_lesson
from lungkit.tumors import central_click, load_weights
from tests.lessons.mutation import load_notebook_solution
from tests.lessons.parts import list_failed_parts

(ASSIGNMENT,) = load_assignments_by_lesson()["02"]
BASELINE, PASS, CHALLENGE = ASSIGNMENT.marks


@cache
def score_ablation():
    names = ["wrap_for_slice", "run_classic_steps", "run_marker_watershed"]
    wrap, run_steps, run_watershed = map(load_notebook_solution, names)
    methods = {
        "rough": wrap(lambda *square: run_steps(*square)[1]),
        "classic": wrap(lambda *square: run_steps(*square)[3]),
        "even": wrap(load_notebook_solution("run_with_even_centers")),
        "round": wrap(lambda smooth, seed, distance: run_watershed(smooth, distance)),
    }
    report = lk.evaluate(methods, ASSIGNMENT.cohort(), jobs=1)
    assert not any(report.failures(name) for name in methods)
    return report.table.mean(numeric_only=True)


@pytest.mark.slow
def test_grade_thresholds_match_the_measured_scores():
    scores = score_ablation()
    assert 0 <= BASELINE - scores.baseline_dice < 0.01
    assert scores.rough_dice < PASS < scores.classic_dice
    best_score = load_results("tumor_brain_t1c").click_watershed_dice.mean()
    assert best_score == pytest.approx(CHALLENGE, abs=0.01)


@pytest.mark.slow
def test_ablation_ranks_the_steps_as_the_text_states():
    scores, stored = score_ablation(), load_results("tumor_brain_t1c").mean(numeric_only=True)
    assert stored.click_kmeans_dice < scores.baseline_dice < scores.rough_dice
    assert scores.classic_dice - scores.rough_dice == pytest.approx(0.05, abs=0.01)
    assert scores.even_dice == pytest.approx(scores.classic_dice, abs=0.015)
    assert scores.classic_dice < scores.round_dice < stored.click_proposals_dice


@pytest.mark.slow
def test_reference_solution_passes_with_a_margin():
    result = run_assignment(ASSIGNMENT, load_notebook_solution("my_tumor"), jobs=1)
    assert not result.report.failures()
    assert result.score > PASS + 0.025
    assert result.status == "right"


@pytest.mark.slow
def test_solution_with_otsu_thresholds_earns_only_the_score():
    cut_out, piece_at = load_notebook_solution("cut_out"), load_notebook_solution("piece_at")

    def segment_by_otsu(image, point):
        box, smooth, seed, distance = cut_out(image, point)
        classes = np.digitize(smooth, threshold_multiotsu(smooth, 4, nbins=32))
        core = distance <= 6
        rough = piece_at((classes == classes[seed]) | core, seed)
        possible = dilation(rough, footprint_rectangle((21, 21))) & (distance < 33)
        tumor = np.zeros(image.shape, bool)
        tumor[box] = watershed(sobel(smooth), np.where(core, 2, ~possible)) == 2
        return tumor

    result = run_assignment(ASSIGNMENT, segment_by_otsu, jobs=1)
    assert (result.reached, result.credit) == (2, 0.2)


@pytest.mark.slow
def test_solution_that_calls_lungkit_reaches_no_goal():
    steps = load_notebook_solution("run_classic_steps")
    calls_lungkit = load_notebook_solution("wrap_for_slice")(lambda *square: steps(*square)[3])
    result = run_assignment(ASSIGNMENT, calls_lungkit, jobs=1)
    assert result.reached == 0
    assert "earns nothing" in result.verdict.advice


@pytest.mark.parametrize("point", [(3, 4), (50, 60), (97, 116)])
def test_reference_solution_segments_a_disk_anywhere_in_the_image(point):
    rows, cols = np.indices((100, 120))
    disk = np.hypot(rows - point[0], cols - point[1]) <= 20
    mask = load_notebook_solution("my_tumor")(np.where(disk, 0.8, 0.2).astype(np.float32), point)
    assert lk.metrics.dice(disk, mask) > 0.9


@pytest.mark.slow
def test_classic_method_equals_the_steps_of_the_lesson():
    run_steps = load_notebook_solution("run_classic_steps")
    segment = load_notebook_solution("wrap_for_slice")(lambda *square: run_steps(*square)[3])
    for case in ASSIGNMENT.cohort()[::20]:
        image, point = case.read_scan().pixels, central_click(case.read_mask())
        mask = lk.segment_tumor(image, point, method="classic")
        assert lk.metrics.dice(segment(image, point), mask) > 0.98


ROUND_MARKERS = """
def my_tumor(image, point):
    box, smooth, seed, distance = cut_out(image, point)
    tumor = np.zeros(image.shape, bool)
    markers = np.where(distance <= 6, 2, distance > 35)
    tumor[box] = watershed(np.hypot(*np.gradient(smooth)), markers) == 2
    return tumor
"""
UNUSED_CLUSTERS = """
def my_tumor(image, point):
    box, smooth, seed, distance = cut_out(image, point)
    levels, weights = gray_levels(smooth)
    centers = np.quantile(levels, [0.2, 0.8])
    for _ in range(10):
        centers = weighted_centers(levels, weights, nearest_center(levels, centers))
    piece_at(smooth > centers.mean(), seed)
    votes = np.mean([distance <= 6, distance <= 35], axis=0)
    tumor = np.zeros(image.shape, bool)
    tumor[box] = watershed(gradient_magnitude(smooth), two_markers(votes, 0.9, 0.1)) == 2
    return tumor
"""
PIXELS_UNTIL_CONVERGENCE = """
def my_tumor(image, point):
    box, smooth, seed, distance = cut_out(image, point)
    pixels = smooth[distance <= 35]
    centers, previous = np.quantile(pixels, [0.2, 0.5, 0.8]), np.zeros(3)
    while not np.allclose(centers, previous, atol=1e-3):
        nearest = nearest_center(pixels, centers)
        previous, centers = centers, weighted_centers(pixels, np.ones(len(pixels)), nearest)
    clusters = np.reshape(nearest_center(smooth.ravel(), centers), smooth.shape)
    core = distance <= 6
    rough = piece_at(ndi.binary_fill_holes(clusters == clusters[seed]) | core, seed)
    possible = (ndi.distance_transform_edt(~rough) < 10) & (distance < 33)
    markers = two_markers(0.5 * core + 0.5 * possible, 1, 0.5)
    tumor = np.zeros(image.shape, bool)
    tumor[box] = watershed(gradient_magnitude(smooth), markers) == 2
    return tumor
"""
VOTES_OVER_CLUSTER_COUNTS = """
def cluster_pixels(smooth, region, k):
    levels, weights = gray_levels(smooth[region])
    centers = np.linspace(levels[0], levels[-1], k)
    for _ in range(5):
        nearest = np.unique(nearest_center(levels, centers), return_inverse=True)[1]
        centers = weighted_centers(levels, weights, nearest)
    return nearest_center(smooth.ravel(), centers).reshape(smooth.shape)

def my_tumor(image, point):
    box, smooth, seed, distance = cut_out(image, point)
    core, region, voters = distance <= 6, distance <= 35, []
    for k in 2, 3, 5:
        clusters = cluster_pixels(smooth, region, k)
        filled = ndi.binary_fill_holes((clusters == clusters[seed]) & region)
        rough = piece_at(ndi.binary_opening(filled) | core, seed)
        voters.append(ndi.binary_erosion(rough, iterations=8) | core)
        voters.append(ndi.binary_dilation(rough, iterations=8) & region)
    markers = two_markers(np.mean(voters, axis=0), 0.9, 0.4)
    tumor = np.zeros(image.shape, bool)
    tumor[box] = watershed(gradient_magnitude(smooth), markers) == 2
    return ndi.binary_fill_holes(tumor)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", [PIXELS_UNTIL_CONVERGENCE, VOTES_OVER_CLUSTER_COUNTS], ids=["pixels", "votes"]
)
def test_right_answer_in_another_style_passes(source):
    result = run_assignment(ASSIGNMENT, load_notebook_solution("my_tumor", source), jobs=1)
    assert result.status == "right"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "expected"),
    [(ROUND_MARKERS, [0, 1, 2, 3]), (UNUSED_CLUSTERS, [0, 1])],
    ids=["round markers", "unused clusters"],
)
def test_watershed_without_kmeans_fails_the_parts_that_it_skips(source, expected):
    assert list_failed_parts(ASSIGNMENT, source) == expected


@pytest.mark.slow
def test_stored_candidates_match_the_search_of_the_lesson():
    row = load_results("tumor_candidates_brain_t1c").iloc[0]
    case = ASSIGNMENT.cohort()[row.case]
    search_slice = load_notebook_solution("search_slice")
    search_slice.__globals__["WEIGHTS"] = load_weights()
    _, mask, score = search_slice(case)
    assert score == pytest.approx(row.score, abs=0.05)
    assert lk.metrics.dice(case.read_mask() > 0, mask) == pytest.approx(row.dice, abs=0.01)
