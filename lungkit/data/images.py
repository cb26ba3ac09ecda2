"""2-D images: their types, conversion to float32 in [0, 1], and resizing."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image as Pillow

from lungkit.data.intensity import (
    choose_range,
    get_inlier_range,
    get_min_max,
    has_unit_scale,
    replace_ct_padding,
)

Image: TypeAlias = NDArray[np.float32]
Mask: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Seed: TypeAlias = int | np.random.Generator | None
Modality: TypeAlias = Literal["radiograph", "CT", "MR", "PET", "NM"]

MAX_PIXELS = 2**26  # 8192 x 8192, twice the largest mammograms
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
# A window that contains a smaller fraction of the pixels was set for other values than these.
_MIN_FRACTION_IN_WINDOW = 0.25


@dataclass(frozen=True, eq=False)
class Scan:
    """One slice or radiograph. It holds nothing from the header that could identify a patient.

    Attributes
    ----------
    pixels : ndarray
        2-D float32 in [0, 1], in (row, col) order, dense tissue bright.
    spacing_mm : tuple of float or None
        Distance between rows and between columns; None when unknown.
    value_range : tuple of float
        The scanner's values that map to 0 and 1: Hounsfield units in CT.
    stored_window : tuple of float or None
        The (level, width) that a DICOM file suggests for display: ``scan.window(*stored_window)``.
    unclipped : ndarray or None
        The scanner's values, kept only if some lie outside `value_range`, as metal does.
    modality : {"radiograph", "CT", "MR", "PET", "NM"} or None
        What a DICOM or JSRT file states; None for other files.
    """

    pixels: Image = field(repr=False)
    spacing_mm: tuple[float, float] | None = None
    value_range: tuple[float, float] = (0.0, 1.0)
    _: KW_ONLY
    stored_window: tuple[float, float] | None = None
    unclipped: NDArray[np.float32] | None = field(default=None, repr=False)
    modality: Modality | None = None

    @property
    def values(self) -> NDArray[np.float32]:
        """The pixels in the scanner's own units."""
        if self.unclipped is not None:
            return self.unclipped.copy()
        black, white = self.value_range
        return self.pixels * np.float32(white - black) + np.float32(black)

    def window(self, level: float, width: float) -> Image:
        """Map the scanner's values within ``level ± width / 2`` to [0, 1]."""
        if width <= 0:
            raise ValueError(f"width must be above 0, not {width}.")
        black, white = self.value_range
        direction = np.float32(1 if white >= black else -1)
        return np.clip(0.5 + direction * (self.values - level) / width, 0, 1, dtype=np.float32)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.pixels, dtype=dtype, copy=copy)


ImageLike: TypeAlias = Scan | ArrayLike


def as_image(image: ImageLike, min_size: int = 1, *, clip: bool = True) -> Image:
    """Return a Scan or a grayscale or color array as 2-D float32 in [0, 1].

    Parameters
    ----------
    image : Scan, array or Pillow image
        An array that is already such an image is returned without a copy. Other values are
        scaled like those of a file: see `to_scan`.
    min_size : int
        The fewest rows and columns to accept.
    clip : bool
        A float image that noise has pushed outside [0, 1] keeps its scale. True clips it to
        [0, 1]; False keeps its values, as a linear filter needs.

    Examples
    --------
    >>> as_image(np.array([[0, 51, 255]], np.uint8))
    array([[0. , 0.2, 1. ]], dtype=float32)
    """
    if isinstance(image, Pillow.Image) and image.mode in ("1", "P", "PA", "CMYK", "YCbCr", "HSV"):
        image = image.convert("RGBA")  # np.asarray would give palette indexes or other channels
    if hasattr(image, "detach"):  # a torch tensor, which may need gradients or be on a GPU
        image = image.detach().cpu()
    array = drop_batch_axes(np.asarray(image))
    if array.dtype.kind not in "buif":
        raise ValueError(
            f"Expected an array of numbers or a Scan, got {type(image).__name__}. "
            "To open a file, use lungkit.read_scan(path)."
        )
    if not (array.ndim == 2 or (array.ndim == 3 and 1 <= array.shape[2] <= 4)):
        raise ValueError(
            f"Expected a 2-D image, got shape {array.shape}. From a volume, pass one slice."
        )
    rows, cols = array.shape[:2]
    if min(rows, cols) < min_size:
        raise ValueError(
            f"The image is {rows} x {cols} pixels; this needs at least {min_size} x {min_size}."
        )
    if rows * cols > MAX_PIXELS:
        raise ValueError(f"The image is {rows} x {cols} pixels; the limit is {MAX_PIXELS:,}.")
    if not clip and has_unit_scale(array, *get_min_max(array)):
        return np.asarray(_to_grayscale(array), np.float32)
    return to_scan(array).pixels


def drop_batch_axes(array: NDArray[Any]) -> NDArray[Any]:
    """Reduce (1, H, W), (1, 1, H, W), or (3, H, W) with equal channels, to (H, W)."""
    while array.ndim > 2 and len(array) == 1 and (array.ndim > 3 or array.shape[2] > 4):
        array = array[0]
    if array.ndim == 3 and len(array) == 3 and array.shape[2] > 4 and (array == array[0]).all():
        return array[0]
    return array


def to_scan(
    array: NDArray[Any],
    inverted: bool = False,
    window: tuple[float, float] | None = None,
    full_range: tuple[float, float] | None = None,
) -> Scan:
    """Scale a grayscale or color slice to [0, 1].

    A CT's padding becomes air. Outliers such as metal, and values outside a radiograph's `window`
    of (level, width), are clipped so that they do not reduce the contrast.
    """
    low, high = get_min_max(array)
    if full_range:
        black, white = full_range
    elif has_unit_scale(array, low, high) and array.dtype != np.uint8:
        black, white = 0.0, 1.0
    elif array.dtype.itemsize == 1 or not is_grayscale(array) or array.shape[2:] in ((2,), (4,)):
        black, white = choose_range(array.dtype, low, high)
    else:
        array, low = replace_ct_padding(_to_grayscale(array), low)
        inlier_range = get_inlier_range(array, low, max(low, high))
        black, white = choose_range(array.dtype, *inlier_range)
    if window:
        bottom, top = max(black, window[0] - window[1] / 2), min(white, window[0] + window[1] / 2)
        sample = array[::4, ::4]
        if np.mean((sample > bottom) & (sample < top)) > _MIN_FRACTION_IN_WINDOW:
            black, white = bottom, top
    unclipped = None
    if array.ndim == 2 and (low < black or high > white):
        unclipped = array.astype(np.float32)
        array = np.clip(array.astype(np.result_type(array, np.float32)), black, white)
    if inverted:
        black, white = white, black
    return Scan(_rescale(array, black, white), None, (black, white), unclipped=unclipped)


def _rescale(array: NDArray[Any], black: float, white: float) -> Image:
    """Map `black` to 0 and `white` to 1, and color to grayscale."""
    if array.ndim == 2 and (black, white) == (0, 1):
        return np.asarray(array, dtype=np.float32)
    image = np.subtract(_to_grayscale(array), black, dtype=np.result_type(array.dtype, np.float32))
    image /= white - black
    if array.ndim == 3:
        if array.shape[2] in (2, 4) and (alpha := array[..., -1]).max() > 0:
            image *= alpha / alpha.max()  # transparent pixels are black
        np.clip(image, 0, 1, out=image)  # rounding in the weighted sum can exceed the range
    return image.astype(np.float32, copy=False)


def is_grayscale(array: NDArray[Any]) -> bool:
    """Return whether an array is 2-D, or has no color in the channels of its last axis."""
    return array.ndim == 2 or array.shape[-1] < 3 or bool((array[..., 1:3] == array[..., :1]).all())


def _to_grayscale(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 2:
        return array
    # The weighted sum of three equal channels would round white to just under 1.
    return array[..., 0] if is_grayscale(array) else array[..., :3] @ _LUMA_WEIGHTS


def fit_shape(shape: tuple[int, ...], longest: int) -> tuple[int, int]:
    """Return the shape of the same aspect ratio whose longer side is `longest`."""
    scale = longest / max(shape[:2])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def resize(image: NDArray[Any], shape: tuple[int, ...]) -> Image:
    """Resize bilinearly to `shape`, with anti-aliasing."""
    return _resize_bilinear(np.ascontiguousarray(image, dtype=np.float32), shape)


def resize_mask(mask: NDArray[Any], shape: tuple[int, ...]) -> Mask:
    """Resize a mask, or a probability map in [0, 1], to a mask with a smooth contour."""
    levels = np.rint(np.asarray(mask, np.float32) * 255).astype(np.uint8)
    return _resize_bilinear(levels, shape) > 127


def _resize_bilinear(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    size = (int(shape[1]), int(shape[0]))
    return np.array(
        Pillow.fromarray(array).resize(size, Pillow.Resampling.BILINEAR, reducing_gap=2)
    )
