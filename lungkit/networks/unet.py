"""The U-Net that segments lungs and tumors, its convolution block and its loss."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def make_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    """Return a convolution, a batch normalization and a ReLU. `stride` divides the image's size."""
    padding = (kernel_size - 1) // 2
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """A U-Net from images ``(n, channels, size, size)`` to logits ``(n, 1, size/2, size/2)``.

    Each encoder level halves the resolution and has the next of `widths` as its channel count. Each
    decoder level adds the skip connection from the encoder level of the same resolution. Contours
    are smooth, so the decoder stops at half size, which saves the most expensive level.
    """

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(
                make_conv_block(fine, coarse, 4, stride=2), make_conv_block(coarse, coarse)
            )
            for fine, coarse in pairwise((channels, *widths))
        )
        levels = list(pairwise(reversed(widths)))
        self.narrow = nn.ModuleList(make_conv_block(coarse, fine) for coarse, fine in levels)
        self.up = nn.ModuleList(make_conv_block(fine, fine) for _, fine in levels)
        self.head = nn.Conv2d(widths[0], 1, 3, padding=1)
        # This layout makes convolutions on a CPU about a quarter faster.
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        """Return one logit per pixel, positive in the foreground."""
        x = images.contiguous(memory_format=torch.channels_last)
        skips = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        for narrow, up, skip in zip(self.narrow, self.up, skips[-2::-1], strict=True):
            x = up(skip + functional.interpolate(narrow(x), scale_factor=2.0, mode="bilinear"))
        logits: Tensor = self.head(x)
        return logits


def compute_overlap_loss(logits: Tensor, truth: Tensor, *, per_image: bool = False) -> Tensor:
    """Return cross-entropy plus one minus the soft Dice, of the whole batch or of each image."""
    axes = (1, 2, 3) if per_image else (0, 1, 2, 3)
    probability = logits.sigmoid()
    dice = 2 * (probability * truth).sum(axes) / (probability.sum(axes) + truth.sum(axes) + 1)
    return functional.binary_cross_entropy_with_logits(logits, truth) + 1 - dice.mean()
