"""Convert a stored mask to integer labels with 0 for the background.

Integer labels stay as stored. Conversion undoes only what saving did to them: a palette or a color
map, a scale factor or an intercept, and edges blurred by JPEG or by interpolation. A mask whose
background is ambiguous raises ValueError.
"""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit.data.images import is_grayscale

MAX_LABEL = 32  # values up to this are always labels; higher ones may be intensities
_MIN_BORDER_FRACTION = 0.9  # a value that covers this much of the border looks like background
_MAX_BLURRED_FRACTION = 0.25  # of the pixels; more is a scan, not a mask with blurred edges
_VIRIDIS_ZERO = (68, 1, 84)  # the background of a mask saved by plt.imsave with its defaults
_NOT_A_MASK = "it holds many intensities, like a scan or a probability map, not a mask's labels"
_BLURRED_LABELS = "its labels are blurred by interpolation; resize masks by nearest neighbor"
_AMBIGUOUS_BACKGROUND = (
    "its border is not black but a region inside is, so it is ambiguous which is the background. "
    "If the black region is the object, invert the picture. If black is the background, save the "
    "mask as .npy, or as an 8-bit grayscale PNG with the values 0 and 1"
)
_REVERSED_COLOR_MAP = (
    "its border has the highest color of the color map {name}, so it is either mostly foreground "
    "or drawn in {name}_r. Save the mask as .npy, or as a grayscale PNG with the values 0 and 1"
)


def convert_to_labels(
    values: NDArray[Any], palette: NDArray[Any] | None, *, lossy: bool, is_picture: bool
) -> NDArray[np.integer]:
    """Return the labels of a mask.

    Parameters
    ----------
    values : ndarray
        (slice, row, col), with an optional last axis of color channels.
    palette : ndarray or None
        The color of each value, if `values` are indexes.
    lossy : bool
        Whether compression has changed the values.
    is_picture : bool
        Whether the format is one of drawing programs, in which white may be the background.
    """
    if palette is not None:
        if _are_indexes_labels(values, palette):
            return values
        values = palette[values]
    if values.ndim == 4:
        values = _convert_colors(values, lossy)
    if values.dtype.kind == "f":
        values = np.nan_to_num(values)
    if (low := values.min()) < -1 and _get_border_fraction(values == low) >= 0.5:
        # The mask was saved with a CT's intercept, such as -1024. A label of -1 stays.
        values = values.astype(np.result_type(values, np.int32)) - low
    if values.dtype.kind == "f":
        values = _convert_floats(values)
    if lossy:
        values = _threshold_lossy(values)
    elif values.min() >= 0 and MAX_LABEL < values.max() < 2**16 and _has_blurred_edges(values):
        values = np.where(values > values.max() / 2, values.max(), 0).astype(values.dtype)
    white = values.max()
    may_be_black_on_white = (
        is_picture and (white is np.True_ or white in (255, 65535)) and not values.all()
    )
    if may_be_black_on_white and _get_border_fraction(values == white) >= _MIN_BORDER_FRACTION:
        raise ValueError(_AMBIGUOUS_BACKGROUND)
    return values.astype(np.int32) if values.dtype == bool else values


def merge_layers(layers: NDArray[Any]) -> NDArray[np.integer]:
    """Merge the masks along the last axis. A label that is in use gets the next free number."""
    if (np.count_nonzero(layers, axis=-1) == 1).all():  # one-hot: layer 0 is the background
        return layers.argmax(axis=-1).astype(np.int32)
    merged = np.zeros(layers.shape[:3], np.int32)
    for layer in np.moveaxis(layers, -1, 0):
        used = set(np.unique(merged[merged > 0]))
        for label in np.unique(layer[layer > 0]):
            number = max(used) + 1 if label in used else label
            merged[layer == label] = number
            used.add(number)
    return merged


def _get_border(stack: NDArray[Any]) -> NDArray[Any]:
    """Return the pixels on the four edges of every slice."""
    return np.concatenate([stack[:, 0], stack[:, -1], stack[:, :, 0], stack[:, :, -1]], axis=1)


def _get_border_fraction(mask: NDArray[Any]) -> float:
    return float(_get_border(mask).mean())


def _are_indexes_labels(indexes: NDArray[Any], palette: NDArray[Any]) -> bool:
    """Return False if the palette was built from colors, so that index 0 is not the background."""
    counts = np.bincount(indexes.ravel())
    if np.count_nonzero(counts) > MAX_LABEL:
        return False
    if not palette[0, :3].any() or counts[0] == 0:  # index 0 is black, or unused
        return True
    # Of black and one other color, a palette encoder may give index 0 to either.
    colors = palette[np.flatnonzero(counts), :3]
    is_black_and_one_color = len(colors) == 2 and not colors[1].any()
    return not is_black_and_one_color and _get_border_fraction(indexes == 0) >= 0.5


def _convert_colors(colors: NDArray[Any], lossy: bool) -> NDArray[Any]:
    """Reduce the channel axis: grayscale values stay, and other colors are numbered from 1."""
    if colors.shape[-1] in (2, 4):
        colors, alpha = colors[..., :-1], colors[..., -1]
        if alpha.min() < alpha.max():  # transparent pixels are background
            if not colors[alpha > 0].any():  # black paint: only the alpha channel shows it
                return alpha // alpha.max() if _is_binary(alpha) else alpha
            colors = np.rint(colors * (alpha / alpha.max())[..., None]).astype(colors.dtype)
    if is_grayscale(colors):
        return colors[..., 0]
    colors = (colors * 255 if colors.dtype.kind == "f" else colors).astype(np.int64)
    background = _find_background_color(colors, lossy)
    distance = np.abs(colors - background).sum(axis=-1)
    intensities = np.rint(distance * (255 / max(distance.max(), 1))).astype(np.uint8)
    if lossy or _has_blurred_edges(intensities):
        return intensities
    # Number the colors by blue, green, red; in a color map, green increases most with the label.
    weights = [1, 2**32, 2**16] if background.any() else [1, 2**16, 2**32]
    codes = np.where(distance > 0, colors @ weights + 1, 0)
    return np.searchsorted(np.union1d(codes, [0]), codes)


def _find_background_color(colors: NDArray[Any], lossy: bool) -> NDArray[Any]:
    """Return black or viridis's first color if present, else the border's most frequent color."""
    border_colors, counts = np.unique(
        _get_border(colors).reshape(-1, 3), axis=0, return_counts=True
    )
    most_frequent = border_colors[counts.argmax()]
    if (colors == 0).all(axis=-1).any():
        if most_frequent.any() and counts.max() >= _MIN_BORDER_FRACTION * counts.sum():
            raise ValueError(_AMBIGUOUS_BACKGROUND)
        return np.zeros(3, int)
    tolerance = 4 if lossy else 0

    def has_color(color: Any) -> bool:
        return bool((np.abs(colors - color) <= tolerance).all(axis=-1).any())

    if has_color(_VIRIDIS_ZERO):
        return np.array(_VIRIDIS_ZERO)
    from matplotlib import colormaps  # slow to import

    for name in (name for name in colormaps if not name.endswith("_r")):
        first, last = colormaps[name]([0.0, 1.0], bytes=True)[:, :3]
        if np.abs(most_frequent - last).max() <= tolerance and has_color(first):
            raise ValueError(_REVERSED_COLOR_MAP.format(name=name))
    return np.array(most_frequent)


def _convert_floats(values: NDArray[Any]) -> NDArray[Any]:
    """Return integers, undoing a scale factor such as 1 / 255 or the interpolation of one label."""
    if np.array_equal(integers := values.astype(np.int32), values):
        return integers
    foreground = values[values != 0]
    levels = np.unique(foreground)
    if np.allclose(levels, np.rint(levels), atol=0.01) and np.abs(levels).max() > 0.5:
        return np.rint(values).astype(np.int32)
    if (high := levels[-1]) > 0:
        # Cubic interpolation overshoots, so the label is the typical high value, not the maximum.
        typical = np.median(foreground[foreground >= high / 2])
        label = typical if typical >= 0.75 * high else high
        intensities = np.rint(np.clip(values * (255 / label), 0, 255)).astype(np.uint8)
        if _has_blurred_edges(intensities):
            if 1.5 < label < MAX_LABEL:  # the labels below it cannot be told from the blur
                raise ValueError(_BLURRED_LABELS)
            return (intensities > 127).astype(np.int32)
    for unit in (1 / 255, levels[0]):
        labels = np.rint(levels / unit)
        is_multiple = np.allclose(levels / unit, labels, atol=0.05) and labels[0] > 0
        if is_multiple and unit > 0 and labels[-1] <= MAX_LABEL and not values.all():
            return np.rint(values / unit).astype(np.int32)
    raise ValueError(_NOT_A_MASK)


def _threshold_lossy(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Threshold a JPEG mask at half of its maximum; compression adds values near each edge."""
    high = int(values.max())
    # Ringing raises the maximum above the label's value, so the upper margin is the wider one.
    if np.mean((values > 0.1 * high) & (values < 0.8 * high)) > _MAX_BLURRED_FRACTION:
        raise ValueError(_NOT_A_MASK)
    return np.where(values > high / 2, 255, 0).astype(np.uint8)


def _is_binary(values: NDArray[Any]) -> bool:
    return not ((values > 0) & (values < values.max())).any()


def _has_blurred_edges(values: NDArray[Any]) -> bool:
    """Return whether `values` is one label with blurred edges; raise if it is otherwise blurred.

    A pixel on a blurred edge mostly has a higher neighbor; one of a label equals its highest.
    """
    if _is_binary(values):
        return False
    high, inner = int(values.max()), values[:, 1:-1, 1:-1]
    neighbors = values[:, :-2, 1:-1], values[:, 2:, 1:-1], values[:, 1:-1, :-2], values[:, 1:-1, 2:]
    neighbor_max = reduce(np.maximum, neighbors)
    counts, below_counts, equal_counts = (
        np.bincount(inner[where], minlength=high + 1)
        for where in (inner > 0, inner < neighbor_max, inner == neighbor_max)
    )
    is_edge_value = below_counts > counts * 2 / 3
    label_counts = np.where(equal_counts > counts / 3, counts, 0)
    middle = slice(high // 10 + 1, high - high // 10)
    edge_value_count = is_edge_value[middle.start :].sum()
    if edge_value_count < 2 or edge_value_count <= 2 * np.count_nonzero(label_counts[middle]):
        return False
    if counts[middle].sum() > _MAX_BLURRED_FRACTION * values.size:
        raise ValueError(_NOT_A_MASK)
    if label_counts[middle].sum() > counts[middle].sum() / 4:
        raise ValueError(_BLURRED_LABELS)
    return True
