"""Score the methods of lesson 11, beside no registration and SimpleITK.

python -m experiments.registration COHORT --out FILE

The table has a row for each case and method. All settings were chosen on the patients who are not
held out.
"""

import ast
from argparse import ArgumentParser
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import nbformat
import numpy as np
import SimpleITK as sitk
from pandas import DataFrame

from experiments.command import run_experiment, score_cases
from lungkit.cohorts import Cohort
from lungkit.cohorts.registration import RegistrationTask
from lungkit.cohorts.runner import Row
from lungkit.data import Case, Floats, Image, bundled_folder

Method = Callable[[Image, Image], Floats]


def load_lesson_functions() -> dict[str, Any]:
    """Return a new namespace with the lesson's imports, constants and functions."""
    notebook = nbformat.read(bundled_folder("notebooks") / "11_registration.ipynb", as_version=4)
    namespace: dict[str, Any] = {}
    for cell in notebook.cells:
        if cell.cell_type == "code" and "hide-input" not in cell.metadata.get("tags", []):
            for node in ast.parse(cell.source).body:
                if not isinstance(node, ast.Expr):  # a call that prints, checks or scores
                    exec(ast.unparse(node), namespace)
    return namespace


@cache
def build_methods() -> dict[str, Method]:
    lesson, unnormalized = load_lesson_functions(), load_lesson_functions()
    unnormalized["normalize_locally"] = lambda image, width: image

    def register_unregularized(fixed: Image, moving: Image) -> Any:
        start_field = lesson["register_affine"](fixed, moving)
        return lesson["register_deformable"](fixed, moving, start_field, spacing=8, smoothness=0)

    register_simpleitk = partial(register_with_simpleitk, normalize=lesson["normalize_locally"])
    return {
        "none": lambda fixed, moving: np.zeros((2, *fixed.shape)),
        "rigid_raw": unnormalized["register_rigid"],
        "rigid_one_level": partial(lesson["register_rigid"], strides=(4, 4, 4)),
        "rigid": lesson["register_rigid"],
        "rigid_pso": lesson["register_rigid_by_pso"],
        "affine": lesson["register_affine"],
        "deformable": lesson["register_pair"],
        "unregularized": register_unregularized,
        "simpleitk_affine": partial(register_simpleitk, is_deformable=False),
        "simpleitk_deformable": partial(register_simpleitk, is_deformable=True),
    }


def register_with_simpleitk(
    fixed: Image, moving: Image, *, normalize: Callable[[Image, int], Image], is_deformable: bool
) -> Floats:
    """Return the field of an affine transform and, if `is_deformable`, of a B-spline before it.

    The B-spline is fitted to images that `normalize` has normalized, as in the lesson.
    """
    fixed_image = sitk.GetImageFromArray(fixed)
    transform = sitk.AffineTransform(2)
    transform.SetCenter([(size - 1) / 2 for size in fixed_image.GetSize()])
    method = create_registration_method(strides=[16, 8, 4])
    method.SetMetricAsCorrelation()
    method.SetOptimizerAsRegularStepGradientDescent(
        learningRate=4, minStep=0.05, numberOfIterations=100, gradientMagnitudeTolerance=1e-8
    )
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(transform)
    method.Execute(fixed_image, sitk.GetImageFromArray(moving))
    if is_deformable:
        spline = sitk.BSplineTransformInitializer(fixed_image, transformDomainMeshSize=[4, 4])
        method = create_registration_method(strides=[4])
        method.SetMetricAsMeanSquares()
        method.SetOptimizerAsLBFGSB(numberOfIterations=10)
        method.SetMovingInitialTransform(transform)
        method.SetInitialTransform(spline)
        method.Execute(*(sitk.GetImageFromArray(normalize(each, 33)) for each in (fixed, moving)))
        transform = sitk.CompositeTransform([transform, spline])
    field = sitk.TransformToDisplacementField(transform, size=fixed_image.GetSize())
    return np.asarray(sitk.GetArrayFromImage(field).transpose(2, 0, 1)[::-1])  # from (x, y)


def create_registration_method(strides: list[int]) -> Any:
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # The order of a parallel sum would change the result.
    method.SetInterpolator(sitk.sitkLinear)
    method.SetShrinkFactorsPerLevel(strides)
    method.SetSmoothingSigmasPerLevel([stride / 2 for stride in strides])
    return method


def score_case(task: RegistrationTask, case: Case) -> list[Row]:
    loaded = task.load_case(case)
    return [
        {"method": name, **task.score_prediction(loaded, method(loaded.image, loaded.moving))}
        for name, method in build_methods().items()
    ]


def score_cohort(cohort: Cohort, *, jobs: int | None) -> DataFrame:
    return score_cases(partial(score_case, RegistrationTask(cohort)), cohort, jobs=jobs)


def summarize_table(table: DataFrame) -> str:
    means = table.groupby(["held_out", "method"], sort=False).mean(numeric_only=True)
    return str(means.unstack("held_out").round(3).to_string())


if __name__ == "__main__":
    run_experiment(ArgumentParser(description=__doc__), score_cohort, summarize_table)
