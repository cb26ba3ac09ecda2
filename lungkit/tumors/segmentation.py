"""`segment_tumor`: validate the arguments, run one method, and make its mask fit the clicks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage as ndi

from lungkit.anatomy import largest_regions, resample_isotropic
from lungkit.data import Image, ImageLike, Mask, Scan, Volume, read_model_kind, resize_mask
from lungkit.kmeans import kmeans
from lungkit.tumors.framing import NOISE_FRACTION, frame_slice
from lungkit.tumors.proposals import outline_at, prepare
from lungkit.tumors.search import Organ, Weights, best_candidate, find_organ, load_weights
from lungkit.tumors.validation import (
    index_clicks,
    is_air,
    parse_image,
    parse_points,
    parse_spacing,
    validate_options,
    validate_search,
)
from lungkit.tumors.volumes import propagate_tumor
from lungkit.tumors.watershed import Clicks, apply_clicks, segment_classic

METHODS = ("unet", "kmeans-watershed", "classic")

Points = list[tuple[int, int]]
Model = str | PathLike[str] | Weights | None


@dataclass(frozen=True)
class _Method:
    """The functions of one method, with its model and options bound."""

    segment_frame: Callable[[Image, Points, Points], Mask]
    """From a framed slice, its positive points (none: search) and its negative points."""
    compute_probability: Callable[[Image, Mask], float] | None = None
    """For `propagate_tumor`."""
    segment_volume: Callable[..., Mask] | None = None
    """In place of `propagate_tumor`, for a network that was trained to follow a volume."""


def segment_tumor(
    image: ImageLike | Volume,
    point: ArrayLike | None = None,
    positive_points: ArrayLike = (),
    negative_points: ArrayLike = (),
    *,
    method: str | None = None,
    organ: Organ = "auto",
    n_clusters: int | None = None,
    watershed: bool | None = None,
    model: Model = None,
    spacing_mm: Sequence[float] | None = None,
) -> Mask:
    """Segment a tumor in a brain MR or lung CT, in one slice or through a volume.

    A segmentation is not a diagnosis: a click on healthy tissue gets a mask too. Uniform borders
    around a slice, quarter turns and mirroring do not change the result.

    Parameters
    ----------
    image : array, Scan or Volume
        A slice or a patch of at least 3 x 3 pixels, or a volume. A 3-D array is a volume,
        (slice, row, col), if the clicks have three coordinates.
    point : (row, col) or (slice, row, col), optional
        A click inside the tumor, best near the center of its largest slice. Without any positive
        click, one MR slice of a head is searched for a tumor.
    positive_points, negative_points : sequence of points
        Corrective clicks. The mask contains every positive point and no negative point.
    method : {"unet", "kmeans-watershed", "classic"}, optional
        "unet" is a trained network. "kmeans-watershed" is lungkit's own method: contours along
        rays from the click are ranked by learned weights, and their votes give the markers of a
        watershed. "classic" is K-means, morphology and a watershed alone, and needs a click. The
        default is the method of `model` if that is given, "kmeans-watershed" if `n_clusters` or
        `watershed` is given, and otherwise "unet".
    organ : {"auto", "brain", "lung"}
        What a slice without a click shows. "brain" skips the test that it is a head; lungs cannot
        be searched.
    n_clusters : int, optional
        K, the number of intensity clusters: 8 for "kmeans-watershed" and 4 for "classic".
    watershed : bool, optional
        False returns the mask of those two methods before their watershed.
    model : path or Weights, optional
        A file from ``lungkit train tumor_unet`` or ``lungkit train tumor``, in place of the
        shipped model.
    spacing_mm : one number per axis, optional
        The pixel spacing, in place of that of a Scan or a Volume.

    Returns
    -------
    bool array
        The tumor, in the shape of the slice or of `Volume.values`. It is empty if the search
        finds no tumor, or if the only click is on a uniform border or a blank image.

    Raises
    ------
    ValueError
        If an argument is invalid, or if there is no click and `image` cannot be searched
        reliably: a CT, a radiograph, a patch, or a volume of several slices.

    Examples
    --------
    >>> from lungkit.data import load_sample, read_volume, sample_path
    >>> from lungkit.metrics import dice
    >>> scan = load_sample("brain1")
    >>> dice(scan.mask, segment_tumor(scan)) > 0.75
    True
    >>> bool(segment_tumor(scan, (154, 181), negative_points=[(154, 170)])[154, 170])
    False
    >>> segment_tumor(read_volume(sample_path("lung1")), (3, 357, 220)).shape
    (7, 512, 512)
    """
    validate_options(organ, n_clusters, watershed)
    bound_method = _load_method(method, model, n_clusters, watershed)
    positive = parse_points("point", [] if point is None else [point])
    positive += parse_points("positive_points", positive_points)
    negative = parse_points("negative_points", negative_points)
    if method == "classic" and not positive:
        raise ValueError('method="classic" cannot search. Click the tumor: pass point.')
    if positive and len(positive[0]) == 3 and not isinstance(image, Volume) and np.ndim(image) > 2:
        image = Volume(np.asarray(image))

    if isinstance(image, Volume):
        volume = replace(image, spacing_mm=parse_spacing(spacing_mm, 3) or image.spacing_mm)
        clicks = index_clicks(positive, negative, volume.values.shape[:3])
        return _segment_volume(bound_method, volume, clicks, organ)
    scan = parse_image(image, spacing_mm)
    clicks = index_clicks(positive, negative, scan.pixels.shape)
    mask = _segment_slice(bound_method, scan, clicks, organ)
    return _correct_mask(scan.pixels, mask, clicks, scan.spacing_mm or (1, 1))


def _load_method(
    method: str | None, model: Model, n_clusters: int | None, watershed: bool | None
) -> _Method:
    if method is None and model is not None:
        is_weights = isinstance(model, Weights) or read_model_kind(model) == "tumor"
        method = "kmeans-watershed" if is_weights else "unet"
    elif method is None:
        method = "unet" if n_clusters is None and watershed is None else "kmeans-watershed"
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
    is_refined = watershed is None or watershed
    if method == "kmeans-watershed":
        weights = model if isinstance(model, Weights) else load_weights(model)
        return _Method(partial(_run_kmeans_watershed, weights, n_clusters or 8, is_refined))
    if method == "classic":
        if model is not None:
            raise ValueError(f'method="classic" has no model, but model is {model!r}.')
        return _Method(partial(_run_classic, n_clusters or 4, is_refined))
    if isinstance(model, Weights):
        raise ValueError('model holds the Weights of "kmeans-watershed", not for the U-Net.')
    from lungkit.tumors import unet, unet_volumes  # they import torch

    network = unet.load_tumor_network(model)
    return _Method(
        partial(unet.segment_slice, network),
        partial(unet.compute_region_probability, network),
        partial(unet_volumes.segment_volume, network) if network.takes_prompts else None,
    )


def _run_kmeans_watershed(
    weights: Weights,
    n_clusters: int,
    is_refined: bool,
    pixels: Image,
    positive: Points,
    _negative: Points,
) -> Mask:
    image = prepare(pixels)
    if positive:
        result = outline_at(image, positive[0], weights.outline, n_clusters)
    else:
        candidate, margin = best_candidate(image, find_organ(pixels, "brain"), weights, n_clusters)
        if candidate is None or margin < 0:
            return np.zeros(pixels.shape, bool)
        result = candidate
    return result.mask if is_refined else result.votes > 0.5


def _run_classic(
    n_clusters: int, is_refined: bool, pixels: Image, positive: Points, _negative: Points
) -> Mask:
    rough_mask, refined_mask = segment_classic(pixels, positive[0], n_clusters)
    return refined_mask if is_refined else rough_mask


def _segment_slice(method: _Method, scan: Scan, clicks: Clicks, organ: Organ = "auto") -> Mask:
    """Run a method on the framed slice, and return its mask in the shape of the slice."""
    frame = frame_slice(scan.pixels, scan.spacing_mm)
    if min(frame.flat_indices.shape) < 3:
        raise ValueError(f"An image of shape {scan.pixels.shape} is too narrow to hold a tumor.")
    located = [(frame.locate(point), is_positive) for point, is_positive in clicks.items()]
    positive = [point for point, is_positive in located if point and is_positive]
    negative = [point for point, is_positive in located if point and not is_positive]
    is_search = not any(clicks.values())
    if np.ptp(frame.pixels) < 1e-6 or not (positive or is_search):
        return np.zeros(frame.shape, bool)
    if is_search:
        validate_search(scan, frame, organ)
    mask = method.segment_frame(frame.pixels, positive, negative)
    if is_search and mask.any() and is_air(frame.pixels, mask):
        return np.zeros(frame.shape, bool)
    return frame.restore(mask)


def _segment_volume(method: _Method, volume: Volume, clicks: Clicks, organ: Organ) -> Mask:
    """Segment a volume in its acquired plane, and return the mask in the shape of its values."""
    plane, shape = volume.acquired_plane, volume.values.shape[:3]
    tumor = np.zeros(shape, bool)
    in_plane = volume.facing(tumor, plane)  # a writable view
    positive = [_locate_voxel(volume, voxel) for voxel in clicks if clicks[voxel]]
    negative = [_locate_voxel(volume, voxel) for voxel in clicks if not clicks[voxel]]
    spacing_mm = volume.get_spacing_mm(plane)
    has_square_pixels = math.isclose(spacing_mm[1] or 1, spacing_mm[2] or 1, rel_tol=0.05)

    def segment_slice(index: int, point: tuple[int, ...]) -> Mask:
        return _segment_slice(method, volume.scan(index, plane), {point: True})

    if positive and method.segment_volume and has_square_pixels and len(in_plane) > 1:
        pixels = np.array([volume.scan(index, plane).pixels for index in range(len(in_plane))])
        known_spacing = spacing_mm if all(spacing_mm) else None
        in_plane[:] = method.segment_volume(pixels, known_spacing, positive, negative)
    elif positive:
        index, point = positive[0][0], positive[0][1:]
        in_plane[:] = propagate_tumor(
            volume, index, segment_slice(index, point), segment_slice, method.compute_probability
        )
    elif shape[0] == 1:
        tumor[0] = _segment_slice(method, volume.scan(0), {}, organ)
    else:
        raise ValueError(
            f"A search of {shape[0]} slices would often return a false positive. "
            "Click the tumor: pass point=(slice, row, col), or search one slice."
        )
    # If its slice spacing is unknown, assume that the volume is as deep as it is high.
    slice_mm, row_mm, col_mm = volume.get_spacing_mm()
    spacing = slice_mm or (row_mm or 1) * max(shape[1] / shape[0], 1), row_mm or 1, col_mm or 1
    values = volume.values if volume.values.ndim == 3 else volume.values[..., 0]
    return _correct_mask(values, tumor, clicks, spacing)


def _correct_mask(
    values: NDArray[Any], mask: Mask, clicks: Clicks, spacing: Sequence[float]
) -> Mask:
    """Make `mask` agree with `clicks`, except with a single click on a uniform border."""
    if len(clicks) == 1 and not mask.any():
        *index, row, col = next(iter(clicks))
        pixels = values[tuple(index)].astype(np.float32)
        if min(np.ptp(pixels[row]), np.ptp(pixels[:, col])) <= NOISE_FRACTION * np.ptp(pixels):
            return mask
    apply_clicks(values, mask, clicks, spacing)
    return mask


def _locate_voxel(volume: Volume, voxel: tuple[int, ...]) -> tuple[int, ...]:
    """Convert an index of `volume.values` to (slice, row, col) of the acquired plane."""
    is_voxel = np.zeros(volume.values.shape[:3], bool)
    is_voxel[voxel] = True
    in_plane = volume.facing(is_voxel, volume.acquired_plane)
    return tuple(map(int, np.unravel_index(in_plane.argmax(), in_plane.shape)))


def segment_by_kmeans(
    image: ImageLike, point: ArrayLike | None = None, *, organ: Organ = "auto", n_clusters: int = 4
) -> Mask:
    """Segment a tumor by K-means on the whole slice alone: a baseline for `segment_tumor`.

    Parameters
    ----------
    image, point, organ, n_clusters
        As for `segment_tumor`, for one slice.

    Returns
    -------
    bool array
        The connected component of a cluster at `point` or, without a point, the largest
        component of the brain's brightest cluster.
    """
    validate_options(organ, n_clusters)
    scan = parse_image(image)
    shape, pixels = scan.pixels.shape, resample_isotropic(scan)
    smoothed = ndi.gaussian_filter(pixels, 0.8)
    if point is not None:
        (index,) = index_clicks(parse_points("point", [point]), [], shape)
        row, col = ((np.add(index, 0.5) * pixels.shape) // shape).astype(int)
        labels = kmeans(smoothed, n_clusters).labels
        components, _ = ndi.label(labels == labels[row, col])
        return resize_mask(components == components[row, col], shape)
    if np.ptp(pixels) > 1e-6:
        validate_search(scan, frame_slice(pixels), organ)
    brain = find_organ(pixels, "brain")
    if brain.any():
        brain = largest_regions(kmeans(smoothed, n_clusters, mask=brain).labels == n_clusters)
    return resize_mask(brain, shape)
