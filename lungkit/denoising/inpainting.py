"""Replace impulses by biharmonic inpainting: the smoothest surface through the known pixels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungkit.data import Image, ImageLike, Mask, as_image
from lungkit.denoising.detection import BORDER_WIDTH, find_impulses
from lungkit.denoising.filters import sum_windows

STEP_SIZE = 0.04  # just inside the stable range, which the Laplacian's largest eigenvalue sets
MARGIN = 8  # the padding of the image, and the overlap of its bands, in pixels
BAND_PIXELS = 80_000  # a band and its work arrays fit in the CPU cache

# A radiograph's border ends where two adjacent lines differ by more than EDGE_CONTRAST, in more
# than EDGE_FRACTION of EDGE_LENGTH consecutive pixels. The edge of a letter is shorter.
EDGE_CONTRAST, EDGE_FRACTION, EDGE_LENGTH = 0.2, 0.6, 31


def remove_impulses(image: ImageLike) -> Image:
    """Remove salt-and-pepper noise, changing only pixels at the darkest or brightest value.

    The noise rate is estimated from the image. True black and white are kept where they form a
    patch or a stroke that noise is unlikely to form. Smaller shapes, such as fine pure white
    text, are inpainted like noise; the higher the noise rate, the larger those shapes.

    Parameters
    ----------
    image : array or Scan
        The noisy image. If it has values outside [0, 1], its impulses are exactly 0 and 1.

    Returns
    -------
    array
        The image with the pixels of `find_impulses` inpainted.

    Examples
    --------
    >>> ramp = np.tile(np.linspace(0.2, 0.8, 9), (9, 1))
    >>> ramp[4, 4] = 1
    >>> print(f"{remove_impulses(ramp)[4, 4]:.2f}")
    0.50
    """
    image = as_image(image, clip=False).copy()
    impulses = find_impulses(image)
    for pixels, unknown in ((image, impulses), (image.T, impulses.T)):
        for rows in (slice(BORDER_WIDTH), slice(-BORDER_WIDTH, None)):
            _interpolate_along_border(pixels[rows], unknown[rows])
    return inpaint(image, impulses)


def _interpolate_along_border(strip: Image, unknown: Mask) -> None:
    """Interpolate along the rows beside a border's sharp edge, which inpainting would blur.

    This updates `strip` and `unknown` in place.
    """
    if unknown.all() or not unknown.any() or np.ptp(strip[~unknown]) <= EDGE_CONTRAST:
        return
    interpolated, cols = strip.copy(), np.arange(strip.shape[1])
    for row, holes in zip(interpolated, unknown, strict=True):
        if not holes.all():
            row[holes] = np.interp(cols[holes], cols[~holes], row[~holes])
    gradient = np.diff(interpolated, axis=0, prepend=interpolated[:1], append=interpolated[-1:])
    signs = (gradient > EDGE_CONTRAST).astype(np.int8) - (gradient < -EDGE_CONTRAST)
    sums = sum_windows(np.pad(signs, ((0,), (EDGE_LENGTH // 2,)), "symmetric"), (1, EDGE_LENGTH))
    edges = signs * sums > EDGE_FRACTION * EDGE_LENGTH
    on_edge = unknown & (edges[1:] | edges[:-1])
    strip[on_edge] = interpolated[on_edge]
    unknown[on_edge] = False


def inpaint(image: ImageLike, unknown: ArrayLike, *, steps: int | None = None) -> Image:
    """Replace the `unknown` pixels by gradient descent on the sum of the squared Laplacian.

    Parameters
    ----------
    image : array or Scan
        The image. Its known pixels are not changed.
    unknown : bool array
        The pixels to replace, in the shape of `image`.
    steps : int, optional
        The number of iterations, which start from block averages. The default suits scattered
        pixels; holes wider than about ten pixels need more.

    Returns
    -------
    array
        The inpainted image, or a copy if no pixel is known.

    Examples
    --------
    >>> inpaint(np.array([[0.5, 1.0, 0.5]]), unknown=[[False, True, False]])
    array([[0.5, 0.5, 0.5]], dtype=float32)
    """
    image, unknown = as_image(image, clip=False), np.asarray(unknown, bool)
    if unknown.shape != image.shape:
        raise ValueError(f"unknown must have the shape {image.shape}, got {unknown.shape}.")
    if steps is not None and not (isinstance(steps, int | np.integer) and steps >= 0):
        raise ValueError(f"steps must be an integer of at least 0, got {steps!r}.")
    unknown_fraction = np.count_nonzero(unknown) / unknown.size
    if unknown_fraction in (0, 1):
        return image.copy()
    if steps is None:
        steps = min(round(1 + 5 / (1 - unknown_fraction)), 50)  # wider holes converge more slowly

    holes = np.pad(unknown, MARGIN, mode="symmetric")
    estimate = np.pad(image, MARGIN, mode="symmetric")
    _fill_with_block_means(estimate, holes)
    band_height = max(BAND_PIXELS // estimate.shape[1], 8 * MARGIN)
    result = np.empty_like(image)
    for top in range(0, len(image), band_height):
        band = slice(top, top + band_height + 2 * MARGIN)
        smoothed = _minimize_bending(estimate[band], holes[band], steps)
        result[top : top + band_height] = smoothed[MARGIN:-MARGIN, MARGIN:-MARGIN]
    # Limit the overshoot of the estimates, but keep known pixels that lie outside [0, 1].
    return result.clip(min(image.min(), 0), max(image.max(), 1), out=result)


def _fill_with_block_means(image: Image, unknown: Mask) -> None:
    """Set each unknown pixel to the mean of the known ones in the smallest block that has any."""
    if not unknown.any():
        return
    known = ~unknown
    image *= known
    coarse, counts = _sum_2x2_blocks(image), _sum_2x2_blocks(known.view(np.uint8))
    coarse /= np.maximum(counts, 1)
    _fill_with_block_means(coarse, counts == 0)
    upsampled = coarse.repeat(2, axis=1)[:, : image.shape[1]]
    image[::2] += upsampled * unknown[::2]
    image[1::2] += upsampled[: len(image) // 2] * unknown[1::2]


def _sum_2x2_blocks(values: NDArray[Any]) -> NDArray[Any]:
    for _ in range(2):  # sum pairs of rows, transpose, and repeat
        pair_sums = values[::2].copy(order="K")
        pair_sums[: len(values) // 2] += values[1::2]
        values = pair_sums.T
    return values


def _minimize_bending(image: Image, unknown: Mask, steps: int) -> Image:
    """Run gradient descent with momentum. The gradient is the Laplacian of the Laplacian."""
    width = image.shape[1]
    pixels = image.flatten()  # contiguous for speed; neighbors are 1 and `width` apart
    inner = slice(2 * width, -2 * width)
    step_sizes = unknown.ravel()[inner] * np.float32(STEP_SIZE)
    velocity, gradient = np.zeros_like(step_sizes), np.empty_like(step_sizes)
    laplacian = np.empty_like(pixels[width:-width])
    for step in range(steps):
        _compute_laplacian(pixels, width, out=laplacian)
        _compute_laplacian(laplacian, width, out=gradient)
        gradient *= step_sizes
        velocity *= step / (step + 4)
        velocity -= gradient
        pixels[inner] += velocity
    return pixels.reshape(image.shape)


def _compute_laplacian(pixels: Image, width: int, out: Image) -> None:
    """Write the five-point Laplacian of a flattened image, without its first and last row."""
    np.multiply(pixels[width:-width], -4, out=out)
    out += pixels[: -2 * width]
    out += pixels[2 * width :]
    out += pixels[width - 1 : -width - 1]
    out += pixels[width + 1 : 1 - width]
