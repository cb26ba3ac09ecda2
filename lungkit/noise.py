"""Salt-and-pepper noise."""

import numpy as np

from lungkit.data import Image, ImageLike, Seed, as_image


def add_impulses(image: ImageLike, share: float, *, salt: float = 0.5, rng: Seed = 0) -> Image:
    """Add salt-and-pepper noise: set random pixels to 1 (salt) or 0 (pepper).

    Parameters
    ----------
    image : array or Scan
        The clean image.
    share : float
        The probability that a pixel is replaced.
    salt : float
        The probability that a replaced pixel becomes 1.
    rng : int, Generator or None
        The random seed. With one seed, a larger `share` replaces a superset of the pixels.

    Returns
    -------
    array
        A noisy copy of `image`.

    Examples
    --------
    >>> add_impulses(np.full((1, 3), 0.5), share=1, salt=0)
    array([[0., 0., 0.]], dtype=float32)
    """
    if not (0 <= share <= 1 and 0 <= salt <= 1):
        raise ValueError(f"share and salt must be between 0 and 1, got {share=}, {salt=}.")
    image = as_image(image, clip=False)
    position_draw, color_draw = np.random.default_rng(rng).random((2, *image.shape), np.float32)
    return np.where(position_draw < share, color_draw < salt, image)
