"""Segment a tumor in a volume with the U-Net, which takes each slice's mask on to the next."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit.cohorts.clicks import central_click
from lungkit.data import Image, Mask
from lungkit.tumors import unet
from lungkit.tumors.framing import measure_intensity_scale
from lungkit.tumors.unet import Points, Query, TumorNetwork

MAX_ANISOTROPY = 1.3  # voxels closer than this to a cube are segmented in all three planes
# Only confident pixels prompt the next slice, so that a mask does not spread along a vessel.
MIN_PROPAGATED_PROBABILITY = 0.9


def segment_volume(
    network: TumorNetwork,
    pixels: Image,
    spacing_mm: Sequence[float] | None,
    positive_points: Points,
    negative_points: Points,
) -> Mask:
    """Return the tumor at the positive points. Axis 0 of `pixels` counts the acquired slices."""
    is_isotropic = spacing_mm is not None and max(spacing_mm) < MAX_ANISOTROPY * min(spacing_mm)
    probabilities = []
    for order in [(0, 1, 2), (1, 0, 2), (2, 0, 1)] if is_isotropic else [(0, 1, 2)]:
        positive, negative = (
            np.array(each, int).reshape(-1, 3)[:, order]
            for each in (positive_points, negative_points)
        )
        probability = np.zeros(pixels.shape, np.float32)
        out = probability.transpose(order)
        _propagate_clicks(network, pixels.transpose(order), positive, negative, out)
        probabilities.append(probability)
    return np.asarray(sum(probabilities) > network.settings.threshold * len(probabilities))


def _propagate_clicks(
    network: TumorNetwork,
    pixels: Image,
    positive_points: NDArray[Any],
    negative_points: NDArray[Any],
    out: Image,
) -> None:
    """Write to `out` the probabilities that spread along axis 0 from each positive point."""
    threshold, last_index = network.settings.threshold, len(pixels) - 1
    intensity_scale = measure_intensity_scale(pixels[positive_points[0, 0]])
    get_canvas = cache(lambda index: unet.build_canvas(pixels[index], *intensity_scale))

    def build_query(index: int, step: int, center: Any, mask_before: Mask | None) -> Query:
        indexes = np.clip([index, index - step, index + step], 0, last_index)
        positive, negative = (
            points[points[:, 0] == index, 1:].tolist()
            for points in (positive_points, negative_points)
        )
        canvases = np.array([get_canvas(each) for each in indexes])
        return Query(canvases, pixels.shape[1:], center, positive, negative, mask_before)

    for start, row, col in positive_points:
        if out[start, row, col] > threshold:
            continue
        first = unet.predict_clicked(network, build_query(start, 1, (row, col), None))
        out[start] = np.maximum(out[start], first)
        for step, stop in (1, last_index + 1), (-1, -1):
            mask = first > threshold
            for index in range(start + step, stop, step):
                if not mask.any():
                    break
                query = build_query(index, step, central_click(mask), mask)
                probability = unet.predict_probability(network, query, query.fit_field(mask))
                out[index] = np.maximum(out[index], probability)
                mask = probability > MIN_PROPAGATED_PROBABILITY
