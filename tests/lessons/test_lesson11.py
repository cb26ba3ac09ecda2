import numpy as np
import pytest

import lungkit as lk
from lungkit.cohorts.registration import RegistrationTask
from lungkit.data import bundled_folder
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.exercises import load_assignments_by_lesson
from tests.lessons.mutation import load_notebook_solution
from tests.lessons.parts import list_failed_parts

(ASSIGNMENT,) = load_assignments_by_lesson()["11"]
COHORT_NAMES = ("chest_pairs", "chest_warps")

MODEL_PAIR = """
        def register_pair(fixed, moving):
            return register_deformable(fixed, moving, register_affine(fixed, moving))
"""
# A matrix with a bias column, fitted by Adam; `{strides}` and `{prepare}` are its settings.
ADAM_AFFINE = """
        def register_affine(fixed, moving):
            def move(matrix, positions):
                offsets = (positions - CENTER) / CENTER
                homogeneous = torch.cat([offsets, torch.ones_like(offsets[:1])])
                return positions + torch.tensordot(matrix, homogeneous, 1)

            fixed, moving = map({prepare}, (fixed, moving))
            matrix = torch.zeros(2, 3, requires_grad=True)
            for stride in {strides}:
                compute_loss = make_loss(fixed, moving, stride, move)
                optimizer = torch.optim.Adam([matrix], lr=stride / 8)
                for _ in range(50):
                    optimizer.zero_grad()
                    compute_loss(matrix).backward()
                    optimizer.step()
            return make_field(move, matrix.detach())
"""
STANDARDIZE = "lambda image: (image - image.mean()) / image.std()"

# Each student's cell, and the indices of the parts that it must fail.
ANSWERS = {
    "model solution": ("", []),
    "Adam on standardized images": (
        ADAM_AFFINE.format(strides=(16, 8, 4), prepare=STANDARDIZE) + MODEL_PAIR,
        [],
    ),
    "least squares on a dense field": (
        """
        def register_affine(fixed, moving):
            field = register_rigid(fixed, moving)
            pixels = np.indices(fixed.shape)
            for _ in range(2):
                field = register_deformable(fixed, moving, field, spacing=64, smoothness=0.1)
                p, u = (each[:, 64:192:8, 64:192:8].reshape(2, -1).T for each in (pixels, field))
                matrix, offset = fit_affine(p, p + u)
                field = make_affine_field(matrix, offset + matrix @ [CENTER, CENTER] - CENTER)
            return field
        """
        + MODEL_PAIR,
        [],
    ),
    "rigid in place of affine": ("\n        register_affine = register_rigid" + MODEL_PAIR, [0]),
    "deformable in place of affine": (
        """
        def register_affine(fixed, moving):
            return register_deformable(fixed, moving, register_rigid(fixed, moving))
        """
        + MODEL_PAIR,
        [0],
    ),
    "no pyramid": (ADAM_AFFINE.format(strides=(4, 4), prepare=STANDARDIZE) + MODEL_PAIR, [1]),
    "no normalization": (
        ADAM_AFFINE.format(strides=(16, 8, 4), prepare="np.asarray") + MODEL_PAIR,
        [0],
    ),
    "no deformation": ("register_pair = lambda *pair: register_affine(*pair)", [2]),
    "register_affine called and ignored": (
        """
        def register_pair(fixed, moving):
            register_affine(fixed, moving)
            return register_deformable(fixed, moving, register_rigid(fixed, moving))
        """,
        [3],
    ),
}


def load_mean_scores(cohort_name):
    table = lk.data.load_results(f"registration_{cohort_name}").query("held_out")
    return table.groupby("method").mean(numeric_only=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_only_affine_then_deformable_registration_passes_all_parts(name):
    source, expected = ANSWERS[name]
    assert list_failed_parts(ASSIGNMENT, source) == expected


def test_score_thresholds_lie_at_the_baseline_above_rigid_and_above_the_solution():
    dice = load_mean_scores("chest_pairs").dice
    baseline, pass_score, challenge = ASSIGNMENT.marks
    assert 0 <= baseline - dice["none"] < 0.01
    assert dice.filter(like="rigid").max() + 0.01 < pass_score < dice["deformable"] - 0.01
    assert 0 < challenge - dice.max() < 0.02


@pytest.mark.slow
def test_model_solution_passes_with_the_stored_score():
    assessment = run_assignment(ASSIGNMENT, load_notebook_solution(ASSIGNMENT.name), jobs=1)
    assert (assessment.status, assessment.reached) == ("right", 2)
    expected = load_mean_scores("chest_pairs").dice["deformable"]
    assert assessment.score == pytest.approx(expected, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("cohort_name", COHORT_NAMES)
def test_experiment_reproduces_a_stored_case(cohort_name):
    pytest.importorskip("SimpleITK")
    from experiments.registration import score_case

    cohort = lk.load_cohort(cohort_name)
    task, case = RegistrationTask(cohort), cohort.where(held_out=True)[0]
    table = lk.data.load_results(f"registration_{cohort_name}")
    expected = table[table.case == case.name].set_index("method")[task.score_column].to_dict()
    actual = {row["method"]: row[task.score_column] for row in score_case(task, case)}
    assert actual == pytest.approx(expected, rel=0.05)


@pytest.mark.slow
def test_b_spline_basis_matches_scipy():
    from scipy.interpolate import BSpline

    spline = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
    distances = np.arange(256)[:, None] / 32 - np.arange(-1, 10)
    basis = load_notebook_solution("make_basis")(32)
    assert basis == pytest.approx(np.nan_to_num(spline(distances)))
    assert basis.sum(axis=1) == pytest.approx(1)


@pytest.mark.slow
def test_torch_loss_samples_the_positions_that_warp_samples():
    lesson = load_notebook_solution("register_rigid").__globals__
    moving = np.random.default_rng(0).random((256, 256))
    field = lesson["make_affine_field"](lesson["make_rotation_matrix"](12), (5.5, -20))
    level = [lesson["to_tensor"](each) for each in (lesson["warp"](moving, field), moving)]
    positions = lesson["move_rigidly"](
        lesson["to_tensor"]([12, 5.5, -20]), lesson["make_positions"]()
    )
    assert lesson["compute_mismatch"](level, positions) < 1e-8


@pytest.mark.slow
def test_script_reproduces_the_bundled_cohorts(data_dir, tmp_path):
    from tools.make_registration_cohorts import write_pairs, write_warps

    source = lk.load_cohort(data_dir / "hannover").where(patient="969dd2e0")
    for name, write_cohort in zip(COHORT_NAMES, (write_pairs, write_warps), strict=True):
        write_cohort(source, tmp_path / name)
        bundled = lk.load_cohort(name)
        for case in lk.load_cohort(tmp_path / name):
            for role in case.files:
                expected = bundled[case.name].read_scan(role).pixels
                assert abs(case.read_scan(role).pixels - expected).mean() < 0.002
    bundled_path = bundled_folder("data_samples") / "cohorts" / "chest_warps" / "landmarks.csv"
    rows = (tmp_path / "chest_warps" / "landmarks.csv").read_text("utf-8").splitlines()
    assert set(rows) <= set(bundled_path.read_text("utf-8").splitlines())
