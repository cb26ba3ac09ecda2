import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import nbformat
import numpy as np
import pytest

import lungkit as lk
from lungkit import nodules
from lungkit.cohorts.marks import BASELINE_POSITIONS
from lungkit.nodules.tables import table_curve
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.exercises import load_assignments_by_lesson
from tests.lessons.mutation import load_notebook_solution
from tests.lessons.parts import list_failed_parts

(TRAINED_ASSIGNMENT,) = load_assignments_by_lesson()["07"]
ASSIGNMENT = replace(TRAINED_ASSIGNMENT, training=None, parts=())  # for methods that learn nothing
BASELINE, PASS, CHALLENGE = ASSIGNMENT.marks


# A student's cell, with gaps in which the answers below differ.
TEMPLATE = """
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import GridSearchCV

def measure(image):
    chest = nodules.prepare_chest(image)
    candidates = nodules.find_candidates(chest)
    outlines = nodules.outline_candidates(chest, candidates)
    return chest, candidates.points, nodules.measure_features(chest, candidates, outlines)

def my_detector(training):
    X, y = [], []
    for case in training:
        chest, points, features = measure(case.read_scan().pixels)
        for offset, row in zip(offsets := box_offsets(case, chest.to_pixels(points)), features):
            if offset > 1 or offset == min(offsets):
                X.append(row)
                y.append(int(offset <= 1))
    X = np.array(X)
    columns = {columns}
    mean, std = X[:, columns].mean(axis=0), X[:, columns].std(axis=0)
    model = {model}.fit((X[:, columns] - mean) / std, y)

    def detect(image):
        chest, points, features = measure(image)
        inputs = (features[:, columns] - mean) / std
        scores = {scores}
        return np.column_stack([chest.to_pixels(points).round(), scores])[{kept}]

    return detect
"""
DEFAULTS = {
    "columns": "nodules.select_features(X, y, 12)",
    "model": "SVC(class_weight='balanced', gamma=0.01)",
    "scores": "model.decision_function(inputs)",
    "kept": "keep_best_marks(points, scores, 12)",
}
CONTRAST = "features[:, list(nodules.FEATURES).index('soft_core_contrast')]"
#: The changes to `DEFAULTS`, and the indices of the parts that then fail.
ANSWERS = {
    "standardized by hand": ({}, []),
    "grid search, sigmoid, unsorted": (
        {
            "model": "GridSearchCV(SVC(class_weight='balanced', gamma=0.02), {'C': [0.5, 2]}, "
            "cv=3, scoring='roc_auc')",
            "scores": "1 / (1 + np.exp(-model.decision_function(inputs)))",
            "kept": "sorted(keep_best_marks(points, scores, 12))",
        },
        [],
    ),
    "one feature as the score": ({"scores": CONTRAST}, [0, 1]),
    "the SVM is called and ignored": (
        {"scores": f"{CONTRAST} + 1e-6 * model.decision_function(inputs)"},
        [0, 1],
    ),
    "no selection and no suppression": ({"columns": "slice(None)", "kept": ":"}, [1, 2]),
    "every second feature": ({"columns": "slice(None, None, 2)"}, [1]),
    "no SVM": (
        {
            "model": "ExtraTreesClassifier(20, random_state=0)",
            "scores": "model.predict_proba(inputs)[:, 1]",
        },
        [1],
    ),
}


@pytest.fixture(scope="module", autouse=True)
def cache_measurements():
    """Prepare and measure each radiograph once, for all the tests of this file."""
    prepare_chest, chests = nodules.prepare_chest, {}

    def prepare_once(image, *arguments):
        key = image.tobytes(), arguments
        return chests.setdefault(key, chests.get(key) or prepare_chest(image, *arguments))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(nodules, "prepare_chest", prepare_once)
        for name in ("find_candidates", "outline_candidates", "measure_features"):
            monkeypatch.setattr(nodules, name, cache(getattr(nodules, name)))
        yield


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_only_the_whole_method_has_all_the_parts(name):
    changes, expected = ANSWERS[name]
    assignment = replace(TRAINED_ASSIGNMENT, training=lambda: TRAINED_ASSIGNMENT.training()[:6])
    assert list_failed_parts(assignment, TEMPLATE.format(**DEFAULTS | changes)) == expected


def test_the_radiographs_are_those_that_the_lesson_describes():
    cohort = ASSIGNMENT.cohort()
    assert all(case.held_out for case in cohort)
    assert [case.held_out for case in TRAINED_ASSIGNMENT.training()] == [False] * 45
    assert (len(cohort), len(cohort.where(finding="none"))) == (65, 33)


@pytest.mark.slow
def test_random_detections_do_not_reach_the_baseline_goal():
    rng = np.random.default_rng(0)

    def detect_randomly(image):
        points = rng.uniform(0.2, 0.8, (20, 2)) * np.shape(image)
        return [(row, col, rng.random()) for row, col in points]

    result = run_assignment(ASSIGNMENT, detect_randomly, jobs=1)
    assert not result.report.failures()
    assert result.score < BASELINE


@pytest.mark.slow
def test_the_baseline_goal_is_above_the_trivial_baseline():
    def detect_lung_centers(image):
        return np.multiply(BASELINE_POSITIONS, np.shape(image))

    result = run_assignment(ASSIGNMENT, detect_lung_centers, jobs=1)
    assert not result.report.failures()
    assert result.score < BASELINE


@pytest.mark.slow
def test_the_model_solution_passes_with_a_margin():
    result = run_assignment(TRAINED_ASSIGNMENT, load_notebook_solution("my_detector"), jobs=1)
    assert not result.report.failures()
    assert result.status == "right"
    assert PASS + 0.08 < result.score < CHALLENGE


@pytest.mark.slow
def test_candidates_without_a_classifier_do_not_pass():
    def detect_candidates(image):
        chest = nodules.prepare_chest(image)
        candidates = nodules.find_candidates(chest)
        return np.column_stack([chest.to_pixels(candidates.points), candidates.strengths])

    result = run_assignment(ASSIGNMENT, detect_candidates, jobs=1)
    assert not result.report.failures()
    assert BASELINE < result.score < PASS


@pytest.mark.slow
def test_the_open_challenge_is_near_lungkits_own_score():
    table = lk.data.load_results("nodules_nih")
    curve = table_curve(table[table["case"].isin([case.name for case in ASSIGNMENT.cohort()])])
    assert curve.sensitivity_at(2) == pytest.approx(CHALLENGE, abs=0.05)


@pytest.mark.slow
def test_lungkits_detector_earns_nothing():
    result = run_assignment(ASSIGNMENT, lambda image: lk.detect_nodules(image), jobs=1)
    assert "earns nothing" in result.verdict.advice


def run_cells(namespace, *first_lines):
    """Run the lesson's code cells that start with one of `first_lines`, in the lesson's order."""
    notebook = nbformat.read(Path(__file__).parents[2] / "notebooks/07_nodule_detection.ipynb", 4)
    for cell in notebook.cells:
        if cell.cell_type == "code" and cell.source.startswith(first_lines):
            exec(cell.source, namespace)


STUDY_CELL, SCORE_CELL = "# The reader study", "# Explorer: your marks"


@pytest.fixture(scope="module")
def evaluated_namespace():
    namespace = {"__name__": "notebook"}
    run_cells(namespace, "import numpy", "# Set-up", "detector = ", "chest = ", "candidates = ")
    run_cells(namespace, "# Read the stored detections")
    return namespace


@pytest.fixture
def lesson(evaluated_namespace, tmp_path, monkeypatch):
    """The globals of the lesson, with the reader study open in an empty directory."""
    monkeypatch.chdir(tmp_path)
    namespace = dict(evaluated_namespace)
    run_cells(namespace, STUDY_CELL, SCORE_CELL)
    namespace["score_reader"].controls["reveal"].value = True
    return namespace


def click_first_nodule(lesson):
    """Click on the nodule of the study's first radiograph, at a zoom of 2."""
    (nodule,) = lesson["truth"][lesson["STUDY"][0]]
    center, shape = np.array([nodule.row, nodule.col]), np.array(lesson["originals"][0].shape)
    pan = (center > shape / 2).astype(float)
    controls = lesson["study_controls"]
    controls["zoom"].value, controls["pan_y"].value, controls["pan_x"].value = 2, *pan
    controls["point"].value = tuple(
        ((center - pan * shape / 2) * 2 * 768 / shape.max()).astype(int)
    )
    return center


def get_displayed_score(lesson):
    return dict(lesson["score_reader"].frame.scores)["with ribs"]


@pytest.mark.slow
def test_a_mark_is_stored_in_image_pixels_scored_at_once_and_survives_a_restart(
    lesson, evaluated_namespace
):
    center = click_first_nodule(lesson)
    assert get_displayed_score(lesson) == "17% found, at 0.00 FP per image"
    restarted = dict(evaluated_namespace)
    run_cells(restarted, STUDY_CELL)
    marks = restarted["select_marks"](
        restarted["read_marks"](restarted["MARKS_FILE"]), "with ribs", 1
    )
    np.testing.assert_allclose(marks, [(*center, 2)], atol=1.5)


@pytest.mark.slow
def test_erased_marks_are_not_scored_after_the_study_cell_is_run_again(lesson):
    click_first_nodule(lesson)
    run_cells(lesson, STUDY_CELL)
    click_first_nodule(lesson)  # removes the mark
    assert get_displayed_score(lesson).startswith("0% found")
    click_first_nodule(lesson)
    assert get_displayed_score(lesson).startswith("17% found")
    Path("reader_study.csv").unlink()
    run_cells(lesson, STUDY_CELL)
    assert get_displayed_score(lesson).startswith("0% found")


@pytest.mark.slow
def test_pooling_counts_all_readers_together_and_names_an_invalid_file(lesson):
    click_first_nodule(lesson)
    Path("class_marks").mkdir()
    shutil.copy("reader_study.csv", "class_marks/ann.csv")
    header = "view,number,row,col,confidence\n"
    Path("class_marks/bob.csv").write_text(header + "with ribs,2,99,99,3\nwith ribs,2,9,9,1\n")
    run_cells(lesson, "# Explorer: the marks of a whole class")
    *_, (chart, _) = lesson["pool_readers"]()
    _, (rates, sensitivities, _), keywords = chart.calls[-1]
    assert keywords["label"] == "with ribs (n = 2)"
    assert sensitivities == pytest.approx([0, 1 / 12, 1 / 12])  # 2 readers, 6 nodules
    assert rates == pytest.approx([1 / 8, 1 / 8, 2 / 8])  # 2 readers, 4 normal radiographs
    Path("class_marks/cy.csv").write_text(header + "with ribs,11,99,99,3\n")
    with pytest.raises(ValueError, match=r"cy\.csv"):
        list(lesson["pool_readers"]())


@pytest.mark.slow
def test_the_operating_point_is_on_the_chart_at_both_ends_of_the_slider(lesson):
    run_cells(lesson, "# Explorer: the threshold")
    explorer = lesson["move_threshold"]
    for threshold in (explorer.controls["threshold"].min, explorer.controls["threshold"].max):
        chart = explorer(threshold, lesson["case"].name)[0]
        low, high = chart.settings["xlim"]
        assert low < chart.calls[-1][1][0] < high


@pytest.mark.slow
def test_the_explanation_names_the_step_that_decided(lesson):
    run_cells(lesson, "# Explorer: why a position")
    explain = lesson["explain_detection"]
    assert all("outside the searched region" in text for text in explain(32, (0, 0))[-2:])
    assert explain(32, None)[-2].startswith("Network: detected")
    assert explain(1, None)[-2].startswith("Network: not detected")
