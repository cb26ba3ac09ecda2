"""Conversion and validation of the metrics' arguments."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit.data import Mask

MAX_8_BIT_LABEL_COUNT = 32  # A uint8 array with more values is an image or a probability map.


def to_array(values: Any) -> NDArray[Any]:
    """Return `values` as an array. It may be a torch tensor on any device, with gradients."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point():
            values = values.double()  # NumPy has no bfloat16.
    return np.asarray(values)


def validate_arrays(**arguments: Any) -> list[NDArray[Any]]:
    """Return the arguments as non-empty arrays of finite numbers that all have one shape."""
    arrays = {name: to_array(values) for name, values in arguments.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "buif" or array.size == 0:
            raise ValueError(f"{name} must be an array of numbers with at least one pixel.")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"{name} contains NaN or infinite values.")
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise ValueError(f"The shapes must be equal, but {shapes}.")
    return list(arrays.values())


def validate_labels(name: str, array: NDArray[Any]) -> None:
    """Raise ValueError if the argument `name` has fractional values."""
    if array.dtype.kind == "f" and (array % 1).any():
        raise ValueError(
            f"{name} contains fractions, so it is not a mask or a label map. "
            "Threshold probabilities first, as in `probabilities > 0.5`."
        )


def to_masks(**arguments: Any) -> list[Mask]:
    """Return the arguments as boolean masks that all have one shape."""
    return list(map(to_mask, arguments, validate_arrays(**arguments)))


def to_mask(name: str, array: NDArray[Any]) -> Mask:
    """Return ``array != 0``, or raise ValueError if 0 is not the background of argument `name`."""
    if array.dtype == bool:
        return array
    validate_labels(name, array)
    low, high = array.min(), array.max()
    if low < 0 or 0 < low < high:
        raise ValueError(
            f"{name} has labels from {low:g} to {high:g}, but a mask's lowest value is 0. "
            "Select the foreground, as in `labels == 2` or `logits > 0`."
        )
    if array.dtype == np.uint8:
        value_count = np.count_nonzero(np.bincount(array.ravel()))
        if value_count > MAX_8_BIT_LABEL_COUNT:
            raise ValueError(
                f"{name} has {value_count} different 8-bit values, so it is not a mask. "
                "Threshold it first, as in `values > 127`."
            )
    return np.asarray(array != 0)
