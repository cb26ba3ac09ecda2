"""Segmentation tasks: one region as a mask, or several as a label map."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit.cohorts.clicks import central_click, off_center_click
from lungkit.cohorts.cohort import Cohort
from lungkit.cohorts.comparison import MethodAdapter
from lungkit.cohorts.failures import call_or_default
from lungkit.cohorts.runner import Row
from lungkit.cohorts.tasks import LoadedCase, NotApplicableError, Task, validate_prediction
from lungkit.data import Case, Mask, resize, resize_mask
from lungkit.metrics import dice, precision, sensitivity
from lungkit.metrics.arrays import to_mask, validate_labels
from lungkit.metrics.tissues import FLUID, tissue_dice, validate_tissue_labels

MEAN_MASK_SHAPE = (64, 64)
MEAN_MASK_CASE_COUNT = 40  # More cases would cost time, and change the mean mask little.


def read_labeled_case(case: Case) -> LoadedCase:
    """Read a case's image, with its label map as the truth."""
    scan, truth = case.read_scan(), case.read_mask()
    if truth.shape != scan.pixels.shape:
        raise ValueError(f"The image is {scan.pixels.shape} but its mask is {truth.shape}.")
    return LoadedCase(case, scan.pixels, truth, scan.spacing_mm)


def find_labeled_case(cohort: Cohort) -> LoadedCase | None:
    """Return the first readable case whose mask is not empty."""
    for case in cohort:
        loaded = call_or_default(None, read_labeled_case, case)
        if loaded and loaded.truth.any():
            return loaded
    return None


class MaskTask(Task):
    """Segment one region, with or without simulated clicks.

    The baseline ignores the image. Each half of the patients gets it from the other half's masks.
    """

    score_column, score_label, overlays_truth = "dice", "Dice", True
    title, baseline_name = "Segmentation", "other patients' mean mask"
    click: str | None = None

    def __init__(self, cohort: Cohort, click: str | None = "auto", click_count: int = 1) -> None:
        if click not in ("auto", "center", "off-center", None):
            raise ValueError(
                f"click must be 'auto', 'center', 'off-center' or None, not {click!r}."
            )
        if not isinstance(click_count, int | np.integer) or click_count < 1:
            raise ValueError(f"click_count must be an integer of at least 1, not {click_count!r}.")
        self._click_options = click, click_count
        self.first_half = frozenset(cohort.patients[::2])
        self.priors = {}
        for is_first_half in (False, True):
            others = [case for case in cohort if (case.patient in self.first_half) != is_first_half]
            self.priors[is_first_half] = _compute_prior(others)

    def select_click(self, methods: Collection[MethodAdapter], cohort: Cohort) -> None:
        """Turn the simulated clicks on, if the options and the `methods` call for them."""
        click, click_count = self._click_options
        click_counts = [method.count_clicks(click_count) for method in methods]
        if click_count > 1 and (click is None or max(click_counts) < click_count):
            raise ValueError(
                f"click_count={click_count} needs a first click, and a function that names "
                "positive_points and negative_points."
            )
        if click == "auto":
            # An optional click is withheld if another function cannot take it.
            is_required = click_count > 1 or any(method.requires_click for method in methods)
            click = "center" if is_required or all(click_counts) else None
        if click and not any(click_counts):
            raise ValueError(f"click={click!r} needs a function with a parameter named point.")
        if click and find_labeled_case(cohort):
            self.click, self.click_count = click, click_count
            self.title = f"Segmentation from a simulated click ({click})"
            self.baseline_name = "a fixed disk at the click"
        if self.click_count > 1:
            for count in range(1, click_count + 1):
                measure = "Dice after 1 click" if count == 1 else f"Dice after {count} clicks"
                self.measures[measure] = f"dice_after_{count}"

    def load_case(self, case: Case) -> LoadedCase:
        loaded = read_labeled_case(case)
        truth, point = loaded.truth > 0, None
        if self.click:
            if not truth.any():
                raise NotApplicableError("Its mask is empty, so there is nothing to click on.")
            point = central_click(truth) if self.click == "center" else off_center_click(truth)
        return replace(loaded, truth=truth, point=point)

    def convert_prediction(self, loaded: LoadedCase, output: Any) -> Mask:
        return to_mask("The result", validate_prediction(loaded.image, output, "a mask"))

    def predict_fallback(self, loaded: LoadedCase) -> Mask:
        # An empty mask would give a failure the best score on a healthy case.
        return np.full(loaded.image.shape, not loaded.truth.any())

    def predict_baseline(self, loaded: LoadedCase) -> Mask:
        mean_mask, area_fraction = self.priors[loaded.case.patient in self.first_half]
        if loaded.point is None:
            return resize_mask(mean_mask, loaded.image.shape)
        rows, cols = np.ogrid[: loaded.image.shape[0], : loaded.image.shape[1]]
        squared_distances = (rows - loaded.point[0]) ** 2 + (cols - loaded.point[1]) ** 2
        return np.asarray(squared_distances <= area_fraction * loaded.image.size / np.pi)

    def score_prediction(self, loaded: LoadedCase, prediction: Mask) -> Row:
        metrics = dice, sensitivity, precision
        return {metric.__name__: metric(loaded.truth, prediction) for metric in metrics}

    def get_picture_arguments(self, loaded: LoadedCase, prediction: NDArray[Any] | None) -> Row:
        outlines, marks = {"truth": loaded.truth}, {}
        if prediction is not None:
            outlines["result"] = prediction
            marks = {"click": [loaded.point]} if loaded.point else {}
        return {"image": loaded.image, "outlines": outlines, "marks": marks}


class LabelTask(Task):
    """Predict the label of each pixel, numbered as in the true mask. 0 is the background."""

    title, baseline_name = "Labels", "the most frequent label everywhere"
    score_column, score_label = "dice", "mean Dice of the labels"

    def load_case(self, case: Case) -> LoadedCase:
        return read_labeled_case(case)

    def convert_prediction(self, loaded: LoadedCase, output: Any) -> NDArray[np.int32]:
        labels = validate_prediction(loaded.image, getattr(output, "labels", output), "labels")
        validate_labels("The result", labels)
        if labels.dtype == bool and loaded.truth.max() > 1:
            raise ValueError("It returned a bool mask, but the truth has several labels.")
        return labels.astype(np.int32)

    def predict_fallback(self, loaded: LoadedCase) -> NDArray[np.int32]:
        return np.full(loaded.image.shape, -1, np.int32)

    def predict_baseline(self, loaded: LoadedCase) -> NDArray[np.int32]:
        labels, counts = np.unique(loaded.truth[loaded.truth != 0], return_counts=True)
        return np.full(loaded.image.shape, labels[counts.argmax()] if labels.size else 0, np.int32)

    def score_prediction(self, loaded: LoadedCase, prediction: NDArray[Any]) -> Row:
        labels = np.setdiff1d(np.union1d(loaded.truth, prediction), [0]).tolist()
        scores = [dice(loaded.truth == label, prediction == label) for label in labels]
        return {"dice": float(np.mean(scores)) if scores else 1.0}

    def get_picture_arguments(self, loaded: LoadedCase, prediction: NDArray[Any] | None) -> Row:
        return {"image": loaded.image, "labels": loaded.truth if prediction is None else prediction}


class TissueTask(LabelTask):
    """Label fluid 1, gray matter 2 and white matter 3. Only the labeled brain is scored."""

    title, score_label = "Brain tissues", "Dice of gray and white matter"

    def load_case(self, case: Case) -> LoadedCase:
        loaded = read_labeled_case(case)
        validate_tissue_labels(loaded.truth)
        return loaded

    def score_prediction(self, loaded: LoadedCase, prediction: NDArray[Any]) -> Row:
        fluid_dice = dice(loaded.truth == FLUID, (prediction == FLUID) & (loaded.truth > 0))
        return {"dice": tissue_dice(loaded.truth, prediction), "fluid_dice": fluid_dice}


def _compute_prior(cases: Sequence[Case]) -> tuple[Mask, float]:
    """Return the cases' mean mask at `MEAN_MASK_SHAPE`, and their median area fraction."""
    step = len(cases) // MEAN_MASK_CASE_COUNT + 1
    label_maps = (call_or_default(None, case.read_mask) for case in cases[::step])
    masks = [resize(labels > 0, MEAN_MASK_SHAPE) for labels in label_maps if labels is not None]
    total = sum(masks, np.zeros(MEAN_MASK_SHAPE))
    # The threshold is half of the maximum, because no pixel is tumor in half of the patients.
    return total > total.max() / 2, float(np.median([mask.mean() for mask in masks] or [0]))
