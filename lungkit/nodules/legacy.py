"""The network of model files from lungkit 0.1.0."""

import numpy as np
import torch
from torch import Tensor, nn

from lungkit.data import Floats, Image
from lungkit.networks import make_conv_block as block
from lungkit.nodules.candidates import Candidates
from lungkit.nodules.network import (
    compress_intensities,
    decode_channels,
    encode_positions,
    read_maps,
)


class NetworkV1(nn.Module):
    """The network of 0.1.0. The attribute names are the keys in its files."""

    def __init__(self) -> None:
        super().__init__()
        self.detail = nn.Sequential(
            block(4, 24, 4, stride=2), block(24, 24), block(24, 40, stride=2), block(40, 40)
        )
        self.near = nn.Sequential(block(40, 56, stride=2), block(56, 56))
        self.far = nn.Sequential(block(56, 56, stride=2), block(56, 56))
        self.context, self.head = block(56, 40), nn.Sequential(block(40, 40), nn.Conv2d(40, 2, 1))

    def forward(self, images: Tensor, positions: Tensor) -> Tensor:
        """Return the same two maps as `NoduleNet`."""
        inputs = [compress_intensities(images), encode_positions(positions, images.shape[2:])]
        fine = self.detail(torch.cat(inputs, dim=1))
        return decode_channels(self, fine, self.near(fine))


def move_to_maxima_v1(points: Floats, scores: Image, diameters: Image) -> Candidates:
    """Move each point to the highest score within a third of its diameter, or 6 to 15 mm."""
    starts, offsets = points.astype(int), np.argwhere(np.ones((31, 31))) - 15
    radii = np.clip(diameters[tuple(starts.T)] / 3, 6, 15)
    neighbors = np.clip(starts[:, None] + offsets, 0, np.subtract(scores.shape, 1))
    values = scores[neighbors[..., 0], neighbors[..., 1]]
    values[np.hypot(*offsets.T) > radii[:, None]] = -np.inf
    return read_maps(scores, diameters, neighbors[np.arange(len(points)), values.argmax(axis=1)])
