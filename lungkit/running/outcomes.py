"""Apply a function to an open scan, and measure and draw what it returns."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit import metrics
from lungkit.cohorts.comparison import MethodAdapter
from lungkit.cohorts.failures import Failure, try_call
from lungkit.cohorts.marks import convert_detections, get_pixel_size_mm
from lungkit.cohorts.tasks import validate_prediction
from lungkit.data import Image
from lungkit.rendering import Picture, format_score, format_score_name
from lungkit.running.scans import OpenScan
from lungkit.tumors import measure_tumor

# Saved but not shown: the background dominates these scores.
_TABLE_ONLY_SCORES = ("mse", "psnr", "accuracy", "specificity")
_DEFAULT_DIAMETER_MM = 15.0  # for drawing a detection that has no size


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a function returned for a scan: an image, a mask, detections, or an error.

    Attributes
    ----------
    point : (row, col), or (slice, row, col) with a 3-D `mask`
    mask : array or None
        Boolean, or integer labels. A 3-D mask covers the whole volume.
    detections : list of dict or None
        Each has "row", "col" and "score" in `scan.image`, and perhaps a diameter.
    estimated_spacing_mm : float or None
        The pixel size that the detector estimated, if it did not use the file's.
    """

    name: str
    scan: OpenScan
    function: Callable[..., Any]
    point: tuple[int, ...] | None = None
    image: Image | None = field(default=None, repr=False)
    mask: NDArray[Any] | None = field(default=None, repr=False)
    detections: list[dict[str, float]] | None = None
    estimated_spacing_mm: float | None = None
    error: str = ""

    @property
    def keywords(self) -> dict[str, Any]:
        """The keyword arguments that `function` receives for a slice."""
        adapter = MethodAdapter(self.name, self.function)
        return adapter.build_keywords(self.point, self.scan.spacing_mm, ())

    @property
    def is_builtin(self) -> bool:
        """Whether `function` is lungkit's. It then receives a `Scan`, with spacing and modality."""
        function = getattr(self.function, "func", self.function)  # of a functools.partial
        return str(getattr(function, "__module__", "")).startswith("lungkit.")

    @property
    def circles(self) -> list[tuple[float, float, float]]:
        """Each detection's row, column and radius, in pixels of `scan.image`."""
        stated_mm = get_pixel_size_mm(self.scan.image.shape, self.scan.spacing_mm).mean()
        pixel_mm = self.estimated_spacing_mm or stated_mm
        return [
            (each["row"], each["col"], each.get("diameter_mm", _DEFAULT_DIAMETER_MM) / 2 / pixel_mm)
            for each in self.detections or []
        ]

    @property
    def spacing_note(self) -> str:
        """Says if the file's spacing was not used, or if sizes are estimates; otherwise empty."""
        if self.estimated_spacing_mm:
            effect = (
                "Diameters are estimates: they assume an average adult's lungs, "
                f"and so {self.estimated_spacing_mm:.2f} mm a pixel."
            )
        elif self.mask is not None and self.mask.dtype == bool and self.scan.is_spacing_implausible:
            effect = "Sizes in mm are left out."
        else:
            return ""
        if self.scan.spacing_mm is None:
            return f"The file states no pixel spacing. {effect}"
        stated = "{:g} x {:g} mm".format(*self.scan.original.spacing_mm or ())
        return f"The file's pixel spacing of {stated} is implausible and was not used. {effect}"

    def create_pictures(self, **overlays: Any) -> list[Picture]:
        """Draw the result over the scan, with the true contour; a 3-D mask in each plane."""
        scan, mask = self.scan, self.mask
        if mask is not None and mask.ndim == 3:
            return self._create_plane_pictures(mask)
        if mask is not None and mask.dtype != bool:
            return [scan.create_picture(self.name, labels=mask)]
        if self.detections:
            overlays["marks"] = {"detection": self.circles}
        outlines = _name_masks(scan.truth, mask)
        return [scan.create_picture(self.name, self.image, outlines=outlines, **overlays)]

    def format_summary(self) -> str:
        """Return one line with the main measurements, or with the error."""
        scores = ", ".join(
            f"{format_score_name(name)} {format_score(value)}"
            for name, value in self.measure().items()
            if name not in _TABLE_ONLY_SCORES
        )
        note = self.spacing_note
        return f"{self.name}: {self.error or scores}" + (f". {note}" if note else "")

    def measure(self) -> dict[str, float]:
        """Return sizes and counts, and the overlap with the true mask if there is one."""
        scan, truth, mask = self.scan, self.scan.truth, self.mask
        if self.detections is not None:
            return {"marks": len(self.detections)}
        if self.image is not None:
            return {"rms_change": metrics.rmse(scan.image, self.image)}
        if mask is None:
            return {}
        if mask.dtype != bool:
            labels = range(1, int(mask.max()) + 1)
            scores: dict[str, float] = {"clusters": len(labels)}
            if truth is not None and labels and truth.max() == mask.max():  # the same labels
                dice_by_label = [metrics.dice(truth == label, mask == label) for label in labels]
                scores["dice"] = float(np.mean(dice_by_label))
            return scores
        if mask.ndim == 3:
            spacing_mm: Any = scan.volume.spacing_mm  # an unknown entry is None
            sizes = {"voxels": int(mask.sum()), **asdict(measure_tumor(mask, spacing_mm))}
            scores = {name: size for name, size in sizes.items() if size is not None}
            truth = scan.masks.values if scan.masks else None
        else:
            scores = {"pixels": int(mask.sum())}
            if scan.spacing_mm and not scan.is_spacing_implausible:
                scores["area_mm2"] = float(mask.sum() * np.prod(scan.spacing_mm))
                scores["diameter_mm"] = measure_tumor(mask, scan.spacing_mm).diameter_mm or 0.0
        return scores if truth is None else scores | metrics.mask_scores(truth, mask)

    def _create_plane_pictures(self, mask: NDArray[Any]) -> list[Picture]:
        """Draw each plane's slice through the click or, without one, with most of the mask."""
        target = mask
        if self.point:
            target = np.zeros(mask.shape, bool)
            target[self.point] = True
        volume, pictures = self.scan.volume, []
        planes: Any = volume.planes or ["axial"]
        for plane in planes:
            areas = np.count_nonzero(volume.facing(target, plane), axis=(1, 2))
            index = int(areas.argmax()) if areas.any() else len(areas) // 2
            view = replace(self.scan, slice=index, plane=plane, quarter_turns=0, flip=False)
            outlines = _name_masks(view.truth, volume.cut(mask, index, plane))
            pictures.append(view.create_picture(f"{plane}, slice {index}", outlines=outlines))
        return pictures


def apply(
    name: str, function: Callable[..., Any], scan: OpenScan, point: tuple[int, int] | None = None
) -> Outcome:
    """Call `function` on one slice, as `lk.evaluate` does.

    Parameters
    ----------
    name : str
        Names the function in titles and tables.
    function : callable
        Takes the image, and `point` and `spacing_mm` if it has those parameters. Returns a mask,
        labels, an image, or a list of (row, col, score).
    scan : OpenScan
    point : (row, col), optional

    Returns
    -------
    Outcome
        With an `error` if the function raised, as when it finds no lungs in the image.
    """
    outcome = Outcome(name, scan, function, point)
    if "point" in outcome.keywords and point is None:
        return replace(outcome, error="Click on the picture first.")
    return _catch_error(compute_slice, outcome)


def apply_to_volume(
    name: str, function: Callable[..., Any], scan: OpenScan, voxel: tuple[int, ...] | None
) -> Outcome:
    """Call ``function(scan.volume, voxel)``, which returns a mask as (slice, row, col).

    The other parameters and the return value are those of `apply`.
    """
    return _catch_error(compute_volume, Outcome(name, scan, function, voxel))


def compute_volume(outcome: Outcome) -> Outcome:
    """Return `outcome` with the mask that its function gives for the whole volume."""
    return replace(outcome, mask=outcome.function(outcome.scan.volume, outcome.point))


def compute_slice(outcome: Outcome) -> Outcome:
    """Return `outcome` with the result that its function gives for the slice.

    A list is stored as detections, a float array as an image, and any other array as a mask.
    """
    image = outcome.scan.to_scan() if outcome.is_builtin else outcome.scan.image.copy()
    result = outcome.function(image, **outcome.keywords)
    if isinstance(result, list | tuple):
        detections, estimated_spacing_mm = [], None
        for (row, col, score), source in zip(convert_detections(result), result, strict=True):
            detections.append({"row": row, "col": col, "score": score})
            if hasattr(source, "diameter_mm"):
                detections[-1]["diameter_mm"] = source.diameter_mm
            estimated_spacing_mm = getattr(source, "estimated_spacing_mm", None)
        return replace(outcome, detections=detections, estimated_spacing_mm=estimated_spacing_mm)
    array = getattr(result, "labels", result)
    array = validate_prediction(outcome.scan.image, array, "a mask or an image")
    if array.dtype.kind == "f":
        return replace(outcome, image=np.clip(array, 0, 1, dtype=np.float32))
    is_binary = len(np.union1d(array, [0])) <= 2
    return replace(outcome, mask=array != 0 if is_binary else array)


def _catch_error(compute: Callable[[Outcome], Outcome], outcome: Outcome) -> Outcome:
    result = try_call(compute, outcome)
    if isinstance(result, Failure):
        error = result.format_traceback() if result.frames else result.message
        return replace(outcome, error=error)
    return result


def _name_masks(truth: NDArray[Any] | None, result: NDArray[Any] | None) -> dict[str, Any]:
    masks = {"truth": truth, "result": result}
    return {name: mask for name, mask in masks.items() if mask is not None}
