"""The Laplacian pyramid: equations 3 to 6 of the MTSCM study.

The steps work on the last two axes, of an image or of a network's batch of tensors.
"""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lungkit.data import Image
from lungkit.filters import Pixels


def downsample(high: Pixels) -> Pixels:
    """Replace each 2 x 2 block by its mean (equation 3). An odd last row or column is repeated."""
    rows, cols = high.shape[-2:]
    even = high[..., [*range(rows), -1], :] if rows % 2 else high
    even = even[..., [*range(cols), -1]] if cols % 2 else even
    top, bottom = even[..., ::2, :] / 4, even[..., 1::2, :] / 4
    return top[..., ::2] + top[..., 1::2] + bottom[..., ::2] + bottom[..., 1::2]


def enlarge(low: Pixels, shape: tuple[int, ...]) -> Pixels:
    """Replace each pixel by four copies of itself (equation 4), and crop to `shape`."""
    rows, cols = (np.arange(side) // 2 for side in shape[-2:])
    return low[..., cols][..., rows, :]


def split_levels(high: Pixels, levels: int) -> list[Pixels]:
    """Equation 5: the differences, finest first, and the low-pass residual."""
    if levels == 1:
        return [high]
    low = downsample(high)
    return [high - enlarge(low, high.shape), *split_levels(low, levels - 1)]


def decompose(image: ArrayLike, levels: int = 3) -> list[Image]:
    """Split an image into differences (equation 5), finest first, and the low-pass residual.

    Values are not rescaled and may be negative, so that a bone image can be split as well.

    Examples
    --------
    >>> difference, low = decompose([[1, 3], [5, 7]], levels=2)
    >>> difference.tolist(), low.tolist()
    ([[-3.0, -1.0], [1.0, 3.0]], [[4.0]])
    >>> compose([difference, low]).tolist()
    [[1.0, 3.0], [5.0, 7.0]]
    """
    high = np.array(image, dtype=np.float32)
    if high.ndim != 2 or high.size == 0 or not np.isfinite(high).all():
        raise ValueError(f"image must be a 2-D array of finite numbers, got shape {high.shape}.")
    if not (isinstance(levels, Integral) and levels >= 1):
        raise ValueError(f"levels must be an integer, at least 1, got {levels!r}.")
    return split_levels(high, levels)


def compose(pyramid: Sequence[Pixels], *, enlarge: Callable[..., Any] = enlarge) -> Pixels:
    """Reconstruct an image from the levels of `decompose` (equation 6)."""
    image = pyramid[-1]
    for difference in reversed(pyramid[:-1]):
        image = enlarge(image, difference.shape) + difference
    return image
