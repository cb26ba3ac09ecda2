"""Tumors by one trained U-Net, which searches a slice, segments a click and follows a volume.

The network sees square *views* of a slice. Positions in a view or on the square canvas are (x, y)
from -1 to 1, and a *field* is the fraction of the canvas's side that a view spans.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage as ndi
from torch import Tensor

from lungkit.anatomy import WORKING_SIZE, find_midline, reflect_columns
from lungkit.cohorts.clicks import central_click
from lungkit.data import Image, Mask, resize
from lungkit.networks import UNet, load_network, make_coordinates, sample_affine
from lungkit.tumors.framing import frame_slice, measure_intensity_scale

Points = Sequence[Sequence[int]]

MIN_CANVAS_SIDE = 112  # pixels; a patch is not enlarged as if it were a whole head
CLICK_FIELD = 0.48
SEARCH_SIZE = 128
SEARCH_ZOOMS = ((1, 1), (-1, 1), (1, -1), (-1, -1))  # (x, y) per view; a negative one mirrors
PEAK_SIGMA = 3  # pixels, so that a search prefers a blob to a speck
CLICK_RADIUS = 0.08  # of half a view
FIT_MARGIN, FIT_FIELDS = 2.2, (0.1, 0.7)  # a fitted view spans this many tumor radii, within these
SMALL_FRACTION, SMALL_FIELD = 0.005, 0.6 * CLICK_FIELD  # a network without prompts zooms in once


@dataclass(frozen=True)
class Settings:
    """A model's architecture and inference constants. The defaults apply to a card without any."""

    channel_count: int = 3
    widths: Sequence[int] = (16, 32, 48, 64)
    view_size: int = 80
    zooms: Sequence[Sequence[float]] = ((0.75, 0.75), (-0.9, 0.9), (1.1, -1.1), (-1.4, -1.4))
    threshold: float = 0.4
    """The probability above which a pixel is tumor."""
    min_agreement: float = 0.6
    """The search's mean probability within a segmentation, for it to count as a tumor."""
    search_view_count: int = 4


class TumorNetwork(UNet):
    """A U-Net that reads the first `channel_count` channels of `build_inputs`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        """`settings` holds the fields of `Settings`, as a model's card stores them."""
        self.settings = Settings(**settings)
        super().__init__(self.settings.channel_count, self.settings.widths)
        self.takes_prompts = self.settings.channel_count > 3


def load_tumor_network(model: str | PathLike[str] | None = None) -> TumorNetwork:
    """Return the shipped network, or the one that `lungkit train tumor_unet` wrote to `model`."""
    return load_network("tumor_unet", TumorNetwork, model)


def pad_to_square(pixels: NDArray[Any], side: int) -> NDArray[Any]:
    """Center a slice in a square by repeating its edge pixels."""
    padding = side - np.array(pixels.shape)
    return np.pad(pixels, np.c_[padding // 2, (padding + 1) // 2], mode="edge")


def build_canvas(pixels: Image, air: float, tissue: float) -> Image:
    """Return a slice as a square of at least the working size, with air at 0 and tissue at 1."""
    square = pad_to_square((pixels - air) / tissue, max(*pixels.shape, MIN_CANVAS_SIDE))
    size = max(len(square), WORKING_SIZE)
    return np.asarray(ndi.gaussian_filter(resize(square, (size, size)), 0.5))


def reflect_head(canvas: Image, layer: Image) -> Image:
    """Reflect `layer` about the midline of the upright head in `canvas`."""
    return reflect_columns(layer, find_midline(canvas > canvas.mean()))


def draw_clicks(views: Tensor, clicks: Tensor) -> Tensor:
    """Return a channel that peaks at one (x, y) per view; `clicks` has the shape (n, 2)."""
    x, y = make_coordinates(views)
    click_x, click_y = clicks.T[..., None, None, None]
    return torch.exp(-torch.hypot(x - click_x, y - click_y) / CLICK_RADIUS)


def build_inputs(views: Tensor, prompts: Tensor, is_centered: Tensor | bool) -> Tensor:
    """Return the network's nine input channels.

    Parameters
    ----------
    views : Tensor (n, 3, size, size)
        The slice, the slice before it and the one after it. For a single slice, these are its
        mirror image, since a tumor breaks a head's symmetry, and the slice itself.
    prompts : Tensor (n, 4, size, size)
        Positive clicks, negative clicks, the previous output, and the mask of the slice before.
    is_centered : bool, or Tensor (n, 1, 1, 1)
        Whether a view is centered on the tumor. In a search it is not.
    """
    current, before, after = views.split(1, dim=1)
    is_propagated = prompts[:, 3:].amax((2, 3), keepdim=True) > 0
    center = slice(views.shape[-1] // 2 - 2, views.shape[-1] // 2 + 2)
    reference = torch.where(is_propagated, before, current)[..., center, center]
    spread = current.std((2, 3), keepdim=True) + 0.02
    relative = torch.tanh((current - reference.mean((2, 3), keepdim=True)) / spread)
    proximity = 2 * torch.exp(-2 * torch.hypot(*make_coordinates(views))).expand_as(current)
    intensity = (current - 1).clamp(-1.5, 3)
    context = torch.tanh(before - current), torch.tanh(after - current)
    channels = intensity, relative * is_centered, proximity * is_centered, prompts, *context
    return torch.cat(channels, dim=1)


@dataclass(frozen=True, eq=False)
class Query:
    """A slice, and what is known of its tumor. Each point is (row, col)."""

    canvases: Image
    """The slice, the one before and the one after, each from `build_canvas`."""
    shape: tuple[int, ...]
    center: Sequence[int] | None = None
    """A point in the tumor; None for a search."""
    positive_points: Points = ()
    negative_points: Points = ()
    mask_before: Mask | None = None

    @classmethod
    def from_slice(cls, pixels: Image, **prompts: Any) -> "Query":
        """Return the query of a slice that has no neighbors."""
        canvas = build_canvas(pixels, *measure_intensity_scale(pixels))
        return cls(
            np.array([canvas, reflect_head(canvas, canvas), canvas]), pixels.shape, **prompts
        )

    @property
    def side(self) -> int:
        """The canvas's side, in pixels of the slice."""
        return max(*self.shape, MIN_CANVAS_SIDE)

    def to_canvas(self, points: ArrayLike) -> Tensor:
        """Convert (row, col) of the slice to (x, y) on the canvas."""
        corner = (self.side - np.array(self.shape)) // 2
        return torch.tensor((points + corner + 0.5) * 2 / self.side - 1).flip(-1).float()

    def fit_field(self, mask: Mask) -> float:
        """Return the field of a view that holds `mask` and all clicks, with a margin."""
        clicks = np.reshape([*self.positive_points, *self.negative_points], (-1, 2))
        radius = np.abs(np.vstack([np.argwhere(mask), clicks]) - self.center).max()
        return float(np.clip(FIT_MARGIN * 2 * radius / self.side, *FIT_FIELDS))


@torch.inference_mode()
def _sum_views(
    network: TumorNetwork, query: Query, zooms: ArrayLike, previous: Image | None = None
) -> Image:
    """Return, per pixel of the slice, the sum of the views' probabilities and their number.

    `zooms` holds each view's field along (x, y). A negative one mirrors the view.
    """
    scales, is_centered = torch.tensor(zooms, dtype=torch.float32), query.center is not None
    center = torch.zeros(2) if query.center is None else query.to_canvas(query.center)
    size = network.settings.view_size if is_centered else SEARCH_SIZE

    def sample_views(layers: NDArray[Any]) -> Tensor:
        batch = torch.as_tensor(layers).float().expand(len(scales), -1, -1, -1)
        return sample_affine(batch, size, center=center[None], scale=scales, padding_mode="border")

    views = sample_views(query.canvases)
    prompts = torch.zeros(len(scales), 4, size, size)
    for channel, points in enumerate([query.positive_points, query.negative_points]):
        for point in points:
            peak = draw_clicks(views, (query.to_canvas(point) - center) / scales)[:, 0]
            prompts[:, channel] = prompts[:, channel].maximum(peak)
    for channel, layer in (2, previous), (3, query.mask_before):
        if layer is not None:
            prompts[:, channel] = sample_views(pad_to_square(layer, query.side)[None])[:, 0]
    inputs = build_inputs(views, prompts, is_centered)
    outputs = network(inputs[:, : network.settings.channel_count])[:, 0].sigmoid()

    # A view is not rotated, so bilinear interpolation onto the slice is one matrix per axis.
    diagonal = query.to_canvas(np.arange(max(query.shape))[:, None])
    positions = (diagonal - center) / scales[:, None] * (size - 1) / size
    indexes = ((positions + 1) * outputs.shape[-1] - 1) / 2
    weights = (1 - (indexes[..., None] - torch.arange(outputs.shape[-1])).abs()).clamp(min=0)
    rows, cols = weights[:, : query.shape[0], 1], weights[:, : query.shape[1], 0]
    layers = torch.stack([outputs, torch.ones_like(outputs)])
    return np.asarray((rows @ layers @ cols.mT).sum(dim=1))


def _average_views(sums: Image) -> Image:
    return np.asarray(sums[0] / (sums[1] + 1e-3))


def predict_probability(network: TumorNetwork, query: Query, field: float = 1) -> Image:
    """Return each pixel's tumor probability, as the mean over several zoomed and mirrored views."""
    settings = network.settings
    zooms = SEARCH_ZOOMS[: settings.search_view_count] if query.center is None else settings.zooms
    return _average_views(_sum_views(network, query, np.multiply(field, zooms)))


def predict_clicked(network: TumorNetwork, query: Query) -> Image:
    """Segment the click at `query.center`, then refine that in a view of the tumor's size."""
    if network.takes_prompts:
        zooms = np.array(network.settings.zooms)
        sums = _sum_views(network, query, CLICK_FIELD * zooms[:1])
        previous = _average_views(sums)
        field = query.fit_field(previous > network.settings.threshold)
        return _average_views(sums + _sum_views(network, query, field * zooms[1:], previous))
    probability = predict_probability(network, query, CLICK_FIELD)
    if np.sum(probability > network.settings.threshold) < SMALL_FRACTION * query.side**2:
        return predict_probability(network, query, SMALL_FIELD)
    return probability


def search_slice(network: TumorNetwork, pixels: Image) -> tuple[Mask, float]:
    """Segment the most probable blob. Return its mask, and the search's agreement with it."""
    query = Query.from_slice(pixels)
    searched = predict_probability(network, query)
    smoothed = ndi.gaussian_filter(searched, PEAK_SIGMA)
    blobs, _ = ndi.label(smoothed >= smoothed.max() / 2)
    point = central_click(blobs == blobs.flat[smoothed.argmax()])
    clicked = predict_clicked(network, Query(query.canvases, query.shape, point, [point]))
    agreement = float((searched * clicked).sum() / (clicked.sum() + 1e-6))
    return clicked > network.settings.threshold, agreement


def compute_region_probability(network: TumorNetwork, pixels: Image, region: Mask) -> float:
    """Return the mean probability that a search of an unframed slice gives to `region`."""
    frame = frame_slice(pixels)
    inside = predict_probability(network, Query.from_slice(frame.pixels))[frame.cover(region)]
    return float(inside.sum() / max(inside.size, 1))


def segment_slice(
    network: TumorNetwork, pixels: Image, positive_points: Points, negative_points: Points
) -> Mask:
    """Return the tumor at the first positive point of a framed slice; without one, search."""
    if len(positive_points) == 0:
        mask, agreement = search_slice(network, pixels)
        return mask & (agreement >= network.settings.min_agreement)
    query = Query.from_slice(
        pixels,
        center=positive_points[0],
        positive_points=positive_points,
        negative_points=negative_points,
    )
    return predict_clicked(network, query) > network.settings.threshold
