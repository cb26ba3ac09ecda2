"""Validate the arguments of `segment_tumor`, and refuse the searches that would be unreliable."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, get_args

import numpy as np

from lungkit.anatomy import fill_holes, is_chest, is_radiograph, largest_regions
from lungkit.data import Image, ImageLike, Mask, Scan, as_image
from lungkit.tumors.framing import Frame, get_edge_pixels, measure_intensity_scale
from lungkit.tumors.search import Organ
from lungkit.tumors.watershed import Clicks

MAX_AIR_HOUNSFIELD = -500
MIN_HEAD_SIZE = 64  # pixels; a smaller image is a patch
# These two are on a scale from 0 in air to 1 in the median tissue.
MAX_EDGE_INTENSITY = 0.5  # the mean at the edge of a slice that shows a whole head
MAX_AIR_INTENSITY = 0.2


def validate_options(organ: Organ, n_clusters: int | None, watershed: bool | None = None) -> None:
    if organ not in get_args(Organ):
        raise ValueError(f'organ must be "auto", "brain" or "lung", not {organ!r}.')
    if n_clusters is not None and not (isinstance(n_clusters, Integral) and 2 <= n_clusters <= 255):
        raise ValueError(f"n_clusters must be at least 2 and at most 255, not {n_clusters!r}.")
    if watershed not in (None, True, False):
        raise ValueError(f"watershed must be True or False, not {watershed!r}.")


def parse_image(image: ImageLike, spacing_mm: Sequence[float] | None = None) -> Scan:
    """Return `image` as a Scan whose `value_range` holds its original values."""
    pixels, spacing = as_image(image, min_size=3), parse_spacing(spacing_mm, 2)
    if isinstance(image, Scan):
        return replace(image, pixels=pixels, spacing_mm=spacing or image.spacing_mm)
    return Scan(
        pixels, spacing, (image.min(), image.max()) if isinstance(image, np.ndarray) else (0, 1)
    )


def parse_points(name: str, points: Any) -> list[tuple[float, ...]]:
    """Return the argument `name` as a list of tuples of numbers."""
    try:
        array = np.array(points, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.size and array.ndim != 2:
        subject = "point must be" if name == "point" else f"{name} must be a sequence of points of"
        raise ValueError(f"{subject} two numbers, or three in a volume; got {points!r}.")
    return [tuple(row) for row in array.tolist()]


def index_clicks(
    positive: list[tuple[float, ...]], negative: list[tuple[float, ...]], shape: tuple[int, ...]
) -> Clicks:
    """Round each point to an index of `shape`, keeping the order of the positive points."""
    count, axes = ("two", "(row, col)") if len(shape) == 2 else ("three", "(slice, row, col)")
    clicks: dict[tuple[int, ...], bool] = {}
    for points, is_positive in (positive, True), (negative, False):
        for point in points:
            text = "(" + ", ".join(f"{coordinate:g}" for coordinate in point) + ")"
            if len(point) != len(shape):
                raise ValueError(f"A point must be {count} numbers, {axes}, not {text}.")
            if not all(-0.5 <= x < size for x, size in zip(point, shape, strict=True)):
                size = " x ".join(map(str, shape))
                raise ValueError(f"point {text} lies outside the {size} image. It is {axes}.")
            index = tuple(min(int(x + 0.5), size - 1) for x, size in zip(point, shape, strict=True))
            if clicks.setdefault(index, is_positive) != is_positive:
                raise ValueError(f"{index} is both a positive point and in negative_points.")
    return clicks


def parse_spacing(spacing_mm: Any, axis_count: int) -> Any:
    """Return `spacing_mm` as a tuple of `axis_count` positive numbers, or None if it is None."""
    if spacing_mm is None:
        return None
    spacing = np.asarray(spacing_mm)
    is_numeric = spacing.dtype.kind in "iuf" and spacing.shape in ((), (axis_count,))
    if not (is_numeric and (np.isfinite(spacing) & (spacing > 0)).all()):
        raise ValueError(f"spacing_mm must be {axis_count} positive numbers, not {spacing_mm!r}.")
    return tuple(np.broadcast_to(spacing, axis_count).tolist())


def validate_search(scan: Scan, frame: Frame, organ: Organ) -> None:
    """Raise ValueError unless `scan`, which is not blank, is an MR slice of a whole head."""
    kind: str | None = scan.modality
    if organ == "lung" or min(scan.value_range) < MAX_AIR_HOUNSFIELD:
        kind = "CT"
    elif kind in (None, "MR") and organ == "auto":
        kind = _classify_slice(frame)
    if kind not in (None, "MR"):
        raise ValueError(
            f"Only an MR slice of a head can be searched for a tumor, and this looks like a {kind} "
            "image. Click the tumor: pass point=(row, col)."
        )


def _classify_slice(frame: Frame) -> str:
    """Return "MR" for a whole head, else "radiograph", "CT" or "cropped", from the pixels alone."""
    if is_radiograph(frame.pixels):
        return "radiograph"
    intensities = _normalize_intensities(frame.pixels)
    body = intensities[fill_holes(largest_regions(intensities > 0.25))]
    # A trunk in CT encloses much air, and has few intensities between air and soft tissue.
    intermediate_fraction = np.mean((body > 0.3) & (body < 0.7))
    air_fraction = np.mean(body < MAX_AIR_INTENSITY)
    if air_fraction > min(intermediate_fraction + 0.01, 0.2) or is_chest(frame.pixels):
        return "CT"
    # The neck and abdomen enclose no air, but in CT all but their fat and bone has one intensity.
    soft_tissue_fraction = np.mean(np.abs(body - 1) < 0.12)
    if intermediate_fraction < 0.05 and 0.6 < soft_tissue_fraction < 0.9:
        return "CT"
    is_cropped = get_edge_pixels(intensities).mean() > MAX_EDGE_INTENSITY
    return "cropped" if is_cropped or max(frame.shape) < MIN_HEAD_SIZE else "MR"


def is_air(pixels: Image, mask: Mask) -> bool:
    """Return whether the median of `pixels` in a nonempty `mask` is as dark as air."""
    return bool(np.median(_normalize_intensities(pixels)[mask]) < MAX_AIR_INTENSITY)


def _normalize_intensities(pixels: Image) -> Image:
    """Scale a slice that is not blank so that air is 0 and its median tissue is 1."""
    air, tissue = measure_intensity_scale(pixels)
    return (pixels - air) / tissue
