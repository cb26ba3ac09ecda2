"""A task defines a method's input and how its prediction is scored. Here: image-to-image tasks."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from lungkit import hooks
from lungkit.cohorts.cohort import Cohort
from lungkit.cohorts.runner import Row
from lungkit.data import Case, Image, Scan, resize
from lungkit.metrics import psnr
from lungkit.metrics.arrays import to_array
from lungkit.metrics.ribs import SCORE_SHAPE, rib_removal
from lungkit.noise import add_impulses

DEFAULT_NOISE = 0.1
MAX_PSNR_DB = 100.0  # replaces an infinite PSNR, which would make the mean infinite


class NotApplicableError(ValueError):
    """A case is valid, but the task does not apply to it."""


@dataclass(frozen=True, eq=False)
class LoadedCase:
    """A case in memory. A method may get `image`, `moving`, `spacing_mm` and `point`."""

    case: Case
    image: Image
    truth: Any
    spacing_mm: tuple[float, float] | None = None
    point: tuple[int, int] | None = None
    mask: Any = None  # of the lungs or the lesion, where that is not the truth
    moving: Any = None  # the image to register with `image`


class Task(ABC):
    """The base class of the tasks."""

    title = baseline_name = ""
    score_column = score_label = ""  # the main score, by which cases are sorted and plotted
    higher_is_better = True
    overlays_truth = False  # whether the picture of a prediction also shows the truth
    click_count = 0
    image_count = 1  # the number of positional arguments of a method

    def __init__(self, cohort: Cohort) -> None:  # noqa: B027
        """Read what the task needs from the cohort as a whole; by default, nothing."""

    @abstractmethod
    def load_case(self, case: Case) -> LoadedCase:
        """Read a case. Raise ValueError if it cannot be scored."""

    @abstractmethod
    def convert_prediction(self, loaded: LoadedCase, output: Any) -> NDArray[Any]:
        """Return a function's output as an array. Raise ValueError if it does not fit the task."""

    @abstractmethod
    def predict_fallback(self, loaded: LoadedCase) -> NDArray[Any]:
        """Return the prediction that is scored for a function that failed."""

    @abstractmethod
    def predict_baseline(self, loaded: LoadedCase) -> NDArray[Any]:
        """Return the prediction of a trivial method."""

    @abstractmethod
    def score_prediction(self, loaded: LoadedCase, prediction: NDArray[Any]) -> Row:
        """Return the scores by name. A name that starts with _ is left out of the table."""

    @abstractmethod
    def get_picture_arguments(self, loaded: LoadedCase, prediction: NDArray[Any] | None) -> Row:
        """Return the keyword arguments of a Picture of `prediction` or, for None, of the truth."""

    def load_preview(self, case: Case) -> LoadedCase:
        """Read only as much of a case as its pictures need."""
        return self.load_case(case)

    @cached_property
    def measures(self) -> dict[str, str]:
        """The measures that are means over the cases, each with the name of its score."""
        return {self.score_label: self.score_column}

    def aggregate_scores(self, scores: NDArray[Any]) -> dict[str, float]:
        """Return the measures by name, the main one first. `scores` has a record per case."""
        return {measure: scores[column].mean() for measure, column in self.measures.items()}


class ImageTask(Task):
    """A task whose prediction is an image. A failure is scored as the unchanged input."""

    def convert_prediction(self, loaded: LoadedCase, output: Any) -> Image:
        image = validate_prediction(loaded.image, output, "an image")
        if image.dtype.kind != "f":
            raise ValueError(f"It returned {image.dtype} values. Return floats from 0 to 1.")
        return np.clip(image, 0, 1, dtype=np.float32)

    def predict_fallback(self, loaded: LoadedCase) -> Image:
        return loaded.image

    def get_picture_arguments(self, loaded: LoadedCase, prediction: NDArray[Any] | None) -> Row:
        return {"image": loaded.truth if prediction is None else prediction}


class DenoisingTask(ImageTask):
    """Restore an image after a fraction `noise` of its pixels has become salt and pepper."""

    score_column, score_label, baseline_name = "psnr", "PSNR (dB)", "a 3 x 3 median"

    def __init__(self, cohort: Cohort, noise: float | None = None) -> None:
        noise = DEFAULT_NOISE if noise is None else noise
        if not 0 <= noise <= 1:
            raise ValueError(f"noise must be from 0 to 1, not {noise}.")
        self.noise, self.title = noise, f"Removal of {noise:.0%} salt-and-pepper noise"

    def load_case(self, case: Case) -> LoadedCase:
        scan = case.read_scan()
        noisy = add_impulses(scan.pixels, self.noise, rng=zlib.crc32(case.name.encode()))
        return LoadedCase(case, noisy, scan.pixels, scan.spacing_mm)

    def predict_baseline(self, loaded: LoadedCase) -> Image:
        return np.asarray(median_filter(loaded.image, 3))

    def score_prediction(self, loaded: LoadedCase, prediction: Image) -> Row:
        return {"psnr": min(psnr(loaded.truth, prediction), MAX_PSNR_DB)}


class RibRemovalTask(ImageTask):
    """Remove the ribs from a radiograph that is resized to `SCORE_SHAPE`."""

    title, baseline_name = "Rib removal", "doing nothing"
    score_column, score_label = "rib_removal", "fraction of the ribs removed"

    def load_case(self, case: Case) -> LoadedCase:
        preview, pair = self.load_preview(case), hooks.read_rib_pair(case)
        return replace(preview, truth=pair.soft_tissue, mask=pair.lungs)

    def load_preview(self, case: Case) -> LoadedCase:
        scan = case.read_scan()
        if not case.has("soft_tissue"):
            raise NotApplicableError("It has no paired image in soft_tissue/.")
        soft_tissue = resize(case.read_scan("soft_tissue").pixels, SCORE_SHAPE)
        scale = np.divide(scan.pixels.shape, SCORE_SHAPE)
        spacing_mm = scan.spacing_mm and tuple((scale * scan.spacing_mm).tolist())
        return LoadedCase(case, resize(scan.pixels, SCORE_SHAPE), soft_tissue, spacing_mm)

    def predict_baseline(self, loaded: LoadedCase) -> Image:
        return loaded.image

    def score_prediction(self, loaded: LoadedCase, prediction: Image) -> Row:
        return {"rib_removal": rib_removal(loaded.truth, prediction, loaded.image, loaded.mask)}


def validate_prediction(image: NDArray[Any], output: Any, expected: str) -> NDArray[Any]:
    """Return a function's `output` as an array of finite numbers with the shape of `image`."""
    if output is None:
        raise ValueError("It returned None. Is a return missing?")
    array = output.pixels if isinstance(output, Scan) else to_array(output)
    if array.shape != image.shape or array.dtype.kind not in "buif":
        actual = f"shape {array.shape}" if array.ndim else f"a {type(output).__name__}"
        raise ValueError(f"It returned {actual}. Return {expected} of shape {image.shape}.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError("It returned NaN or infinite values. Is there a division by 0?")
    return array
