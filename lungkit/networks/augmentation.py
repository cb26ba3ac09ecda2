"""Random draws and spatial transforms from which each network builds its data augmentation.

A batch has the shape ``(n, channels, height, width)``. The `draw_*` functions use torch's seeded
generator and draw once per image; the other functions are deterministic. All results are on the
batch's device.
"""

import torch
from torch import Tensor
from torch.nn import functional


def draw_uniform(batch: Tensor, low: float, high: float, *, channels: int = 1) -> Tensor:
    """Draw numbers from [low, high), in the shape ``(n, channels, 1, 1)``."""
    return batch.new_empty(len(batch), channels, 1, 1).uniform_(low, high)


def draw_bernoulli(batch: Tensor, probability: float) -> Tensor:
    """Draw one boolean per image, True with `probability`, in the shape ``(n, 1, 1, 1)``."""
    return draw_uniform(batch, 0, 1) < probability


def draw_smooth_noise(batch: Tensor, cells: int, *, channels: int = 1) -> Tensor:
    """Draw `cells` x `cells` standard normal values per image, interpolated to the image's size."""
    coarse = batch.new_empty(len(batch), channels, cells, cells).normal_()
    return functional.interpolate(coarse, batch.shape[2:], mode="bilinear")


def make_coordinates(batch: Tensor) -> tuple[Tensor, Tensor]:
    """Return the x and y of a square batch's pixels, from -1 to 1, shaped to broadcast."""
    x = torch.linspace(-1, 1, batch.shape[-1], device=batch.device)
    return x, x[:, None]


def apply_low_pass(batch: Tensor, block_size: int) -> Tensor:
    """Remove detail finer than `block_size` pixels, by average pooling and upsampling."""
    coarse = functional.avg_pool2d(batch, block_size)
    return functional.interpolate(coarse, batch.shape[2:], mode="bilinear")


def sample_affine(
    batch: Tensor,
    size: int,
    *,
    center: Tensor,
    scale: Tensor,
    angle: Tensor | None = None,
    displacement: Tensor | None = None,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Tensor:
    """Sample a scaled, rotated and optionally deformed patch from each square image of `batch`.

    Positions are (x, y), from -1 to 1 across the image. Output pixel p, also from -1 to 1, is read
    at ``center + rotate(scale * p, angle) + displacement``.

    Parameters
    ----------
    batch : tensor (n, channels, height, width)
        All channels are transformed alike, so a mask can be one of them.
    size : int
        The side of the output in pixels.
    center, scale : tensor (n, 2) or (n, 2, 1, 1)
        The patch's center, and its side as a fraction of the image's. A negative scale mirrors.
        An axis of length 1 broadcasts.
    angle : tensor of n values, optional
        In radians.
    displacement : tensor (n, 2, size, size), optional
        An elastic deformation.
    mode, padding_mode : str
        As in `torch.nn.functional.grid_sample`.
    """
    steps = torch.linspace(-1, 1, size, device=batch.device)
    points = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))
    points = points * scale.reshape(len(scale), -1, 1, 1)
    if angle is not None:
        x, y = points.unbind(dim=1)
        cos, sin = angle.reshape(-1, 1, 1).cos(), angle.reshape(-1, 1, 1).sin()
        points = torch.stack([x * cos - y * sin, x * sin + y * cos], dim=1)
    points = points + center.reshape(len(center), -1, 1, 1)
    if displacement is not None:
        points = points + displacement
    grid = points.permute(0, 2, 3, 1).expand(len(batch), -1, -1, -1)
    return functional.grid_sample(batch, grid, mode, padding_mode, align_corners=False)
