from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.svm import SVC

import lungkit as lk
from lungkit.data import load_results, resize, resize_mask
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.exercises import load_assignments_by_lesson
from tests.lessons.mutation import load_notebook_solution
from tests.lessons.parts import list_failed_parts

(ASSIGNMENT,) = load_assignments_by_lesson()["03"]

PIPELINE = """
def my_lungs(image):
    ranks = ndi.gaussian_filter(lungs.equalize(resize(image, (128, 128))), 1)
    envelope = ndi.gaussian_filter1d([fill_valleys(row) for row in ranks], 3, axis=0)
    flat = (ranks + 0.1) / (envelope + 0.1)
    threshold = lungs.fit_two_gaussians(flat).threshold
    labels = self_labels(flat, threshold, 0.08)
    points = flat[labels != 0][::20, None]
    svm = SVC(gamma=5).fit(points, {training_labels})
    signed = svm.dual_coef_[0]
    kernel = gaussian_kernel(flat[labels == 0][:, None], svm.support_vectors_, 5)
    vote = svm_decision(kernel, abs(signed), np.sign(signed), svm.intercept_[0])
    lung = labels == 1
    lung[labels == 0] = {band}
    regions, _ = ndi.label(ndi.binary_opening(lung, iterations=2))
    largest = np.argsort(np.bincount(regions.ravel())[1:])[{kept}] + 1
    return resize_mask(ndi.binary_fill_holes(np.isin(regions, largest)), image.shape)
"""


def write_answer(training_labels="labels[labels != 0][::20]", band="vote > 0", kept="-2:"):
    return PIPELINE.format(training_labels=training_labels, band=band, kept=kept)


# Each student's cell, and the indices of the parts that it must fail.
ANSWERS = {
    "model solution": ("", []),
    "one feature": (write_answer(), []),
    "scikit-image": (
        """
        from skimage import exposure, filters, measure, morphology

        rng = np.random.default_rng(0)  # shared by all calls, so that no two draws are equal

        def my_lungs(image):
            ranks = filters.gaussian(exposure.equalize_hist(resize(image, (128, 128))), 1)
            envelope = ndi.uniform_filter1d(np.apply_along_axis(fill_valleys, 1, ranks), 9, axis=0)
            flat = (ranks + 0.1) / (envelope + 0.1)
            labels = self_labels(flat.ravel(), threshold=filters.threshold_otsu(flat), d=0.03)
            X = np.column_stack([flat.ravel(), ndi.uniform_filter(flat, 7).ravel()])
            X = (X - X.mean(axis=0)) / X.std(axis=0)
            chosen = np.concatenate(
                [rng.choice(np.flatnonzero(labels == y), 200) for y in (1, -1)]
            )
            svm = SVC(gamma=0.5).fit(X[chosen], labels[chosen] == 1)
            kernel = gaussian_kernel(X[labels == 0], svm.support_vectors_, gamma=0.5)
            signs = np.where(labels[chosen][svm.support_] == 1, 1, -1)
            vote = svm_decision(kernel, abs(svm.dual_coef_[0]), signs, svm.intercept_[0])
            labels[labels == 0] = np.sign(vote)
            regions = measure.label(morphology.opening(labels.reshape(128, 128) > 0))
            largest = sorted(measure.regionprops(regions), key=lambda region: -region.area)[:2]
            mask = np.isin(regions, [region.label for region in largest])
            return resize_mask(ndi.binary_fill_holes(mask), image.shape)
        """,
        [],
    ),
    "threshold without an SVM": (
        """
        def my_lungs(image):
            ranks = ndi.gaussian_filter(lungs.equalize(resize(image, (128, 128))), 1)
            envelope = ndi.gaussian_filter1d([fill_valleys(row) for row in ranks], 3, axis=0)
            flat = (ranks + 0.1) / (envelope + 0.1)
            regions, _ = ndi.label(ndi.binary_opening(flat < threshold_otsu(flat), iterations=2))
            largest = np.argsort(np.bincount(regions.ravel())[1:])[-2:] + 1
            return resize_mask(np.isin(regions, largest), image.shape)
        """,
        [1, 2, 3],
    ),
    "SVM trained and ignored": (write_answer(band="flat[labels == 0] < threshold"), [2, 3]),
    "self_labels ignored in training": (write_answer("points[:, 0] < threshold"), [1]),
    "predict": (write_answer(band="svm.predict(flat[labels == 0][:, None]) > 0"), [3]),
    "no clean-up": (write_answer(kept=":"), [4]),
    "fill_valleys ignored": (
        write_answer().replace("fill_valleys(row)", "0 * fill_valleys(row) + row.max()"),
        [0],
    ),
    "empty mask": ("my_lungs = lambda image: image > 1", [0, 1, 2, 3, 4]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_only_threshold_svm_passes_all_parts(name):
    source, expected = ANSWERS[name]
    assert list_failed_parts(ASSIGNMENT, source) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["one feature", "scikit-image"])
def test_alternative_solution_reaches_the_pass_mark(name):
    function = load_notebook_solution(ASSIGNMENT.name, ANSWERS[name][0])
    assert run_assignment(replace(ASSIGNMENT, parts=()), function, jobs=1).reached >= 2


def load_mean_scores(name):
    table = load_results(f"lungs_{name}").query("change == 'none'")
    return (table if name == "hannover" else table.query("held_out")).mean(numeric_only=True)


def test_the_marks_are_measured_scores():
    baseline, passing, challenge = ASSIGNMENT.marks
    scores = load_mean_scores("hannover")
    assert 0 <= baseline - scores.mean_mask < 0.01
    assert 0 < scores.paper_flattened - passing < 0.03
    assert challenge == pytest.approx(scores.threshold_svm, abs=0.01)


@pytest.mark.slow
def test_reference_solution_exceeds_the_pass_mark():
    result = run_assignment(ASSIGNMENT, load_notebook_solution("my_lungs"), jobs=1)
    assert not result.report.failures()
    assert result.score > ASSIGNMENT.marks[1] + 0.025


@pytest.mark.parametrize("name", ["run_threshold_svm", "flatten"])
@pytest.mark.slow
def test_calling_lungkits_methods_reaches_no_mark(name):
    function = load_notebook_solution(name)
    result = run_assignment(ASSIGNMENT, lambda image: function(image), jobs=1)
    assert result.reached == 0
    assert "ForbiddenCallError" in result.verdict.advice


@pytest.mark.slow
def test_paper_method_matches_the_stored_score():
    paper_method = load_notebook_solution("paper_method")

    def segment_by_paper_method(image):
        return resize_mask(paper_method(resize(image, (128, 128))), image.shape)

    result = run_assignment(ASSIGNMENT, segment_by_paper_method, jobs=1)
    assert not result.report.failures()
    assert result.score == pytest.approx(load_mean_scores("hannover").paper, abs=0.02)


def test_the_ablation_starts_from_lungkits_own_method():
    image = lk.load_cohort("hannover")[0].read_scan().pixels
    expected = lk.segment_lungs(image, method="threshold-svm")
    np.testing.assert_array_equal(load_notebook_solution("run_threshold_svm")(image), expected)


@pytest.mark.parametrize("name", ["hannover", "jsrt", "shenzhen"])
def test_stored_scores_support_the_lessons_ablation_claims(name):
    scores = load_mean_scores(name)
    by_snap = scores.threshold_svm - scores.threshold_svm_unsnapped
    by_svm = scores.threshold_svm - scores.threshold
    assert scores.paper < scores.mean_mask < scores.paper_flattened
    assert by_svm < 0.015 < by_snap < scores.paper_flattened - scores.paper
    assert (scores.threshold_svm_grown > scores.threshold_svm) == (name == "hannover")


def test_maximizing_the_dual_gives_scikit_learns_alphas():
    points, labels = np.random.default_rng(0).normal(size=(8, 2)), np.repeat([-1, 1], 4)
    kernel, dual = (
        load_notebook_solution("gaussian_kernel")(points, points, 0.5),
        load_notebook_solution("dual_objective"),
    )
    alphas = minimize(
        lambda alphas: -dual(alphas, labels, kernel),
        np.zeros(8),
        bounds=[(0, 3)] * 8,
        constraints={"type": "eq", "fun": lambda alphas: alphas @ labels},
        tol=1e-10,
    ).x
    svm = SVC(C=3, gamma=0.5, tol=1e-8).fit(points, labels)
    f = load_notebook_solution("svm_decision")(kernel, alphas, labels, svm.intercept_[0])
    np.testing.assert_allclose(f, svm.decision_function(points), atol=1e-3)


@pytest.mark.parametrize("stiffness", [0, 0.05, 0.3, 5])
def test_min_cost_path_matches_exhaustive_search(stiffness):
    strength = np.random.default_rng(0).random((5, 4))

    def compute_cost(path):
        return stiffness * (np.diff(path) ** 2).sum() - strength[range(5), path].sum()

    best = min(product(range(4), repeat=5), key=compute_cost)
    assert tuple(load_notebook_solution("find_min_cost_path")(strength, stiffness)) == best
