"""A convolutional network that scores every position in the lungs as the center of a nodule."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage as ndi
from torch import Tensor, nn
from torch.nn import functional

from lungkit.data import Image, Mask
from lungkit.filters import blur
from lungkit.networks import make_conv_block
from lungkit.nodules.candidates import Candidates, compute_curvatures, find_peaks
from lungkit.nodules.chest import PreparedRadiograph

CELL_MM = 4  # the stride of the output
TYPICAL_DIAMETER_MM = 15.0
_LOG_DIAMETER_RANGE = (-1.2, 1.6)  # 4.5 to 74 mm
_MAX_STRIDE_MM = 16  # the sides of an input must be multiples of it
_CONTEXT_MM = 24  # the margin that the network reads around the searched region


class NoduleNet(nn.Module):
    """Gives each cell a score, and the logarithm of a diameter over `TYPICAL_DIAMETER_MM`."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            make_conv_block(1, 16, 4, stride=2), make_conv_block(16, 32, 4, stride=2)
        )
        self.place, self.detail = nn.Conv2d(3, 32, 1), make_conv_block(32, 32)
        self.shrink, self.near = make_conv_block(32, 64, stride=2), make_conv_block(64, 64)
        self.far = nn.Sequential(
            make_conv_block(64, 64, stride=2), make_conv_block(64, 64), make_conv_block(64, 64)
        )
        self.context, self.head = (
            make_conv_block(64, 32),
            nn.Sequential(make_conv_block(32, 32), nn.Conv2d(32, 2, 1)),
        )
        self.shift_scores(-4)  # most cells are negative

    def forward(self, images: Tensor, positions: Tensor) -> Tensor:
        """Return both maps. `positions` may have the size of `images` or of the output."""
        fine = self.stem(compress_intensities(images))
        fine = fine + self.detail(fine + self.place(encode_positions(positions, fine.shape[2:])))
        middle = self.shrink(fine)
        return decode_channels(self, fine, middle + self.near(middle))

    def shift_scores(self, amount: float) -> None:
        """Add `amount` to every score."""
        self.head.state_dict()["1.bias"][0] += amount


def compress_intensities(images: Tensor) -> Tensor:
    """Compress large values, so that the bright heart does not dominate faint detail."""
    return (images / (0.25 + images.abs() / 4).sqrt()).contiguous(memory_format=torch.channels_last)


def decode_channels(network: Any, fine: Tensor, middle: Tensor) -> Tensor:
    """Apply the `far`, `context` and `head` layers of `network`."""
    context = network.context(middle + functional.interpolate(network.far(middle), scale_factor=2))
    maps: Tensor = network.head(fine + functional.interpolate(context, scale_factor=2))
    return maps


def encode_positions(positions: Tensor, shape: Sequence[int]) -> Tensor:
    """Downsample the maps of depth, height and side to `shape`, and scale them to about [-1, 1]."""
    pooled = functional.adaptive_avg_pool2d(positions, (shape[0], shape[1]))
    depth_mm, relative = pooled.split([1, 2], dim=1)
    encoded = torch.cat([torch.tanh(depth_mm / 15), 2 * relative - 1], dim=1)
    return encoded.contiguous(memory_format=torch.channels_last)


def network_input(chest: PreparedRadiograph) -> tuple[Image, Image]:
    """Return the soft tissue in two normalizations, and each pixel's depth, height and side."""
    return np.stack([chest.whole, chest.soft]), np.stack([chest.depth, *chest.position()])


def limit_contrast(
    images: Image, region: Mask, onset: float = 0.3, target: float = 0.22, window_mm: int = 31
) -> Image:
    """Lower the contrast around each round opacity that is brighter than the networks' examples.

    The networks take such an opacity for metal. Where the flattest curvature of the first image
    exceeds `onset` in `region`, both images are scaled so that it becomes about `target`.
    """
    curvature = np.max([compute_curvatures(images[0], sigma)[0] for sigma in (3, 5)], axis=0)
    nearby = ndi.maximum_filter(curvature * region, window_mm)
    # The ramp keeps the scores continuous in the contrast.
    ramp = np.clip((nearby - onset) / (0.2 * onset), 0, 1)
    return np.asarray(images / (1 + blur(ramp * (nearby / target - 1), 4)), np.float32)


def network_maps(
    networks: Sequence[nn.Module], images: Image, positions: Image, region: Mask
) -> tuple[Image, Image]:
    """Return each pixel's score (``-inf`` outside `region`) and diameter in mm.

    The outputs are averaged over `networks`, and over the first image and the mirrored second.
    """
    (box,) = ndi.find_objects(region.view(np.uint8))
    rows, cols = (slice(max(span.start - _CONTEXT_MM, 0), span.stop + _CONTEXT_MM) for span in box)
    crop = torch.from_numpy(np.vstack([images, positions])[:, rows, cols])
    height, width = crop.shape[1:]
    padding = (0, -width % _MAX_STRIDE_MM, 0, -height % _MAX_STRIDE_MM)
    crop = functional.pad(crop, padding, "replicate")
    with torch.inference_mode():
        first, second, coordinates = crop.split([1, 1, len(positions)])
        views = (
            torch.stack([first, second.flip(-1)]),
            torch.stack([coordinates, coordinates.flip(-1)]),
        )
        original, mirrored = torch.stack([network(*views) for network in networks]).mean(dim=0)
        cells = (original + mirrored.flip(-1))[None] / 2
        upsampled = functional.interpolate(cells, scale_factor=CELL_MM, mode="bicubic")[0]
    maps = np.zeros((2, *region.shape), np.float32)
    maps[:, rows, cols] = upsampled[:, :height, :width].numpy()
    diameters = TYPICAL_DIAMETER_MM * np.exp(maps[1].clip(*_LOG_DIAMETER_RANGE))
    return np.where(region, maps[0], -np.inf), diameters


def find_score_peaks(scores: Image, diameters: Image, max_count: int = 40) -> Candidates:
    """Return the highest local maxima of the maps from `network_maps`."""
    peaks = find_peaks(scores, np.isfinite(scores), window_size=11)[:max_count]
    return read_maps(scores, diameters, peaks)


def read_maps(scores: Image, diameters: Image, points: NDArray[np.intp]) -> Candidates:
    """Return `points` as candidates, with the scores as their strengths."""
    at_points = tuple(points.T)
    return Candidates(*(x.astype(float) for x in (points, diameters[at_points], scores[at_points])))
