"""The registration task: align the image in `moving/` with the fixed one in `images/`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from lungkit.cohorts.cohort import Cohort
from lungkit.cohorts.runner import Row
from lungkit.cohorts.tasks import LoadedCase, Task, validate_prediction
from lungkit.data import Case, Floats, find_file, read_table
from lungkit.metrics import dice

LANDMARK_COLUMNS = ("row", "col", "moving_row", "moving_col")


class RegistrationTask(Task):
    """Predict the displacement field u: the fixed pixel x lies at x + u[:, x] in the moving image.

    The truth is a case's rows of `landmarks.csv` or, without that file, the moving image's mask.
    """

    title, baseline_name = "Registration", "no registration"
    score_column, score_label = "dice", "Dice"
    image_count = 2

    def __init__(self, cohort: Cohort) -> None:
        self.landmarks = None
        if path := find_file(cohort.folder, "landmarks.csv"):
            self.landmarks = read_table(path, ("case", *LANDMARK_COLUMNS), LANDMARK_COLUMNS)
            self.score_column, self.score_label = "tre", "target registration error (pixels)"
            self.higher_is_better = False
        self.measures = {self.score_label: self.score_column, "folded fraction": "folding"}

    def load_case(self, case: Case) -> LoadedCase:
        scan, moving = case.read_scan(), case.read_scan("moving").pixels
        if moving.shape != scan.pixels.shape:
            raise ValueError(f"The image is {scan.pixels.shape}, the moving one {moving.shape}.")
        if self.landmarks is None:
            mask, truth = case.read_mask() > 0, case.read_mask("moving_masks") > 0
        else:
            rows = self.landmarks.loc[self.landmarks["case"] == case.name, list(LANDMARK_COLUMNS)]
            mask, truth = None, rows.to_numpy(float)
            is_inside = (truth[:, :2] >= 0) & (truth[:, :2] <= np.subtract(moving.shape, 1))
            if not (len(truth) and is_inside.all() and np.isfinite(truth).all()):
                raise ValueError("It needs complete rows in landmarks.csv, inside the fixed image.")
        return LoadedCase(case, scan.pixels, truth, scan.spacing_mm, mask=mask, moving=moving)

    def convert_prediction(self, loaded: LoadedCase, output: Any) -> Floats:
        field = validate_prediction(self.predict_baseline(loaded), output, "a displacement field")
        return field.astype(float)

    def predict_baseline(self, loaded: LoadedCase) -> Floats:
        return np.zeros((2, *loaded.image.shape))

    predict_fallback = predict_baseline

    def score_prediction(self, loaded: LoadedCase, prediction: Floats) -> Row:
        if self.landmarks is None:
            score = dice(loaded.mask, _warp(loaded.truth, prediction, order=0))
        else:
            points, targets = loaded.truth.T[:2], loaded.truth.T[2:]
            shifts = [map_coordinates(component, points, order=1) for component in prediction]
            score = np.linalg.norm(points + shifts - targets, axis=0).mean()
        (row_by_row, row_by_col), (col_by_row, col_by_col) = map(np.gradient, prediction)
        determinant = (1 + row_by_row) * (1 + col_by_col) - row_by_col * col_by_row
        return {self.score_column: score, "folding": np.mean(determinant <= 0)}

    def get_picture_arguments(self, loaded: LoadedCase, prediction: NDArray[Any] | None) -> Row:
        outlines = {} if loaded.mask is None else {"truth": loaded.mask}
        if prediction is not None and outlines:
            outlines["result"] = _warp(loaded.truth, prediction, order=0)
        image = loaded.image if prediction is None else _warp(loaded.moving, prediction, order=1)
        return {"image": image, "outlines": outlines}


def _warp(image: NDArray[Any], field: Floats, order: int) -> NDArray[Any]:
    """Resample a moving image or mask on the fixed grid, with 0 beyond its border."""
    positions = np.indices(image.shape) + field
    return np.asarray(map_coordinates(image, positions, order=order, mode="grid-constant"))
