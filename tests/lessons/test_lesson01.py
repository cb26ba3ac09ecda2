import numpy as np
import pytest
from scipy import ndimage

import lungkit as lk
from lungkit import denoising
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.exercises import load_assignments_by_lesson
from tests.lessons.mutation import load_notebook_solution
from tests.lessons.parts import list_failed_parts

(ASSIGNMENT,) = load_assignments_by_lesson()["01"]


# Each student's cell, and the indices of the parts that it must fail.
ANSWERS = {
    "model solution": ("", []),
    "generic filter": (
        """
        def repair_impulses(image):
            def estimate(window):
                clean = [value for value in window if 0 < value < 1]
                return len(clean) / sum(1 / x for x in clean) if clean else np.median(window)

            estimates = ndimage.generic_filter(image, estimate, 3, mode="nearest")
            suspects = np.isin(image, (0, 1)) & (abs(estimates - image) > 0.05)
            image[suspects] = estimates[suspects]
            return image
        """,
        [],
    ),
    "convolutions": (
        """
        def repair_impulses(image):
            is_clean, box = (image > 0) & (image < 1), np.ones((3, 3))
            count = convolve_3x3(np.pad(is_clean * 1.0, 1), box)
            total = convolve_3x3(np.pad(np.where(is_clean, 1 / image, 0), 1), box)
            estimate = np.where(count > 0, count / total, ndimage.median_filter(image, 3))
            return np.where(find_suspects(image, estimate, 0.05), estimate, image)
        """,
        [],
    ),
    "switching median": (
        """
        def repair_impulses(image):
            return np.where(np.isin(image, (0, 1)), ndimage.median_filter(image, 5), image)
        """,
        [1, 3],
    ),
    "harmonic_mean called and ignored": (
        """
        def repair_impulses(image):
            harmonic_mean(image.ravel())
            estimate = ndimage.median_filter(image, 5)
            return np.where(find_suspects(image, estimate, 0.05), estimate, image)
        """,
        [1],
    ),
    "median filter": ("repair_impulses = lambda image: ndimage.median_filter(image, 5)", [0, 1, 3]),
    "identity": ("repair_impulses = lambda image: image", [0, 1, 2, 3]),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_only_the_switching_filter_passes_all_parts(name):
    source, expected = ANSWERS[name]
    assert list_failed_parts(ASSIGNMENT, source) == expected


def switching_median(image):
    return np.where(np.isin(image, (0, 1)), ndimage.median_filter(image, 5), image)


def inpaint_impulses(image):
    """The open challenge, from the lesson's optional sections."""
    result = ndimage.median_filter(image, 5)
    is_air = (image < 1) & (result == 0)
    unknown = np.isin(image, (0, 1)) & ~is_air
    result = np.where(unknown, result, image)
    for _ in range(40):
        result -= 0.03 * unknown * ndimage.laplace(ndimage.laplace(result))
    return result


@pytest.mark.slow
def test_score_thresholds_lie_near_the_baseline_the_paper_and_lungkit():
    methods = {"paper": denoising.switching_filter, "lungkit": lk.remove_impulses}
    table = lk.evaluate(methods, ASSIGNMENT.cohort(), jobs=1, **ASSIGNMENT.options).table
    baseline, pass_score, challenge = ASSIGNMENT.marks
    assert 0 <= baseline - table.baseline_psnr.mean() < 0.5
    assert 1.5 < table.paper_psnr.mean() - pass_score < 3
    assert 0 < table.lungkit_psnr.mean() - challenge < 2.5


@pytest.mark.parametrize(
    ("function", "reached"),
    [
        (lambda image: image, 0),
        (lambda image: lk.remove_impulses(image), 0),
        (lambda image: ndimage.median_filter(image, 5), 1),
        (switching_median, 2),
        (inpaint_impulses, 3),
    ],
)
@pytest.mark.slow
def test_each_approach_reaches_its_expected_threshold(function, reached):
    assert run_assignment(ASSIGNMENT, function, jobs=1).reached == reached


def test_the_model_solution_is_the_papers_filter():
    noisy = denoising.add_impulses(ASSIGNMENT.cohort()[0].read_scan().pixels[90:170, :90], 0.5)
    assert np.allclose(
        load_notebook_solution("repair_impulses")(noisy), denoising.switching_filter(noisy)
    )
