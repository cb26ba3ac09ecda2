"""From a radiograph to its soft-tissue image: normalization, the network, and equation 7.

Radiographs differ in size, aspect ratio and contrast. Cropped to the lungs, resized and
normalized, they all show ribs of about the same width and contrast.
"""

from dataclasses import dataclass, field
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image as Pillow
from scipy import ndimage

from lungkit import cropping
from lungkit.data import Image, ImageLike, Mask, Scan, as_image
from lungkit.lungs import segment_lungs

if TYPE_CHECKING:
    from lungkit.ribs.network import RibNetwork

ModelLike: TypeAlias = "RibNetwork | str | PathLike[str] | None"

FRAME_SIZE = 448  # the side of the networks' input; the lengths below are in its pixels
LUNG_SPAN = 384  # across both lungs, and from their apex to their base
FRAME_SPACING_MM = 0.7  # approximately, for an adult
FEATHER_WIDTH = 17


def suppress_ribs(
    image: ImageLike,
    weight: float = 1.0,
    lungs: ArrayLike | None = None,
    *,
    method: str | None = None,
    model: ModelLike = None,
) -> Image:
    """Remove the ribs and clavicles from the lungs of a frontal chest radiograph.

    Parameters
    ----------
    image : array or Scan
        A radiograph of any size, pixel spacing and tone curve, with bone bright.
    weight : float
        The fraction of the estimated bone image to subtract; 0 returns a copy of `image`.
    lungs : bool array, optional
        The lung mask. By default it comes from `segment_lungs`.
    method : {"deep", "classic"}, optional
        "classic" is the MTSCM study's network, with one hidden layer per pyramid level. "deep"
        removes more bone and preserves nodules better. The default is that of `model`, or "deep".
    model : path or network, optional
        A file from `lungkit train ribs`, or a network of `lungkit.ribs.network`, in place of the
        shipped one.

    Returns
    -------
    ndarray
        The soft-tissue image, at the input's resolution.

    Raises
    ------
    NoLungsFound
        If `lungs` is not given and the image shows none.

    References
    ----------
    The massive training soft computing method (MTSCM), whose network is the massive-training
    artificial neural network (MTANN) of Suzuki et al. (2006).

    Examples
    --------
    >>> from lungkit.data import project_chest
    >>> from lungkit.metrics.ribs import rib_removal
    >>> view = project_chest()
    >>> result = suppress_ribs(view.film)
    >>> rib_removal(view.soft_tissue, result, view.film, view.lungs) > 0.5
    True
    """
    _validate_weight(weight)
    pixels = as_image(image)
    if weight > 0:
        scan = image if isinstance(image, Scan) else pixels  # a Scan has the pixel spacing
        return subtract_bone(pixels, estimate_bone(scan, lungs, method=method, model=model), weight)
    # There is nothing to subtract, but a bad argument is still an error.
    if lungs is not None:
        _as_lung_mask(lungs, pixels.shape)
    if method is not None or model is not None:
        from lungkit.ribs.network import load_rib_network  # imports torch

        load_rib_network(method, model)
    return pixels.copy()


def estimate_bone(
    image: ImageLike,
    lungs: ArrayLike | None = None,
    *,
    method: str | None = None,
    model: ModelLike = None,
    mirror: bool = True,
) -> Image:
    """Return the network's bone image times the feathered lung mask, in the shape of `image`.

    It is positive on the ribs and negative between them, so subtracting it preserves the mean
    intensity of the lungs. The parameters are those of `suppress_ribs`. With `mirror`, the
    output is averaged with that for the mirror image, which doubles the network's run time.
    """
    from lungkit.ribs.network import load_rib_network, predict_bone  # imports torch

    network = load_rib_network(method, model)  # first: a bad model is not a rejected image
    pixels = as_image(image)
    mask = segment_lungs(pixels) if lungs is None else _as_lung_mask(lungs, pixels.shape)
    frame = LungFrame.around(mask, image.spacing_mm if isinstance(image, Scan) else None)
    cropped, mask = frame.crop(pixels), frame.crop_mask(mask)
    contrast = _measure_contrast(cropped, mask)
    bone = contrast * predict_bone(remove_background(cropped) / contrast, network, mirror)
    return frame.restore(bone * feather(mask))


def subtract_bone(image: ImageLike, bone: ArrayLike, weight: float = 1.0) -> Image:
    """Return ``image - weight * bone``, clipped to [0, 1] (equation 7)."""
    _validate_weight(weight)
    pixels, bone = as_image(image), np.asarray(bone, np.float32)
    if bone.shape != pixels.shape or not np.isfinite(bone).all():
        raise ValueError(f"bone must be a finite array of the shape of image, {pixels.shape}.")
    return np.clip(pixels - np.float32(weight) * bone, 0, 1)


def feather(lungs: Mask) -> Image:
    """Return the mask n of equation 7: 1 in the lungs, falling smoothly to 0 outside them."""
    dilated = ndimage.maximum_filter(lungs, 2 * FEATHER_WIDTH - 1).astype(np.float32)
    return np.clip(_smooth(dilated, FEATHER_WIDTH), 0, 1)


def remove_background(image: Image, width: int = 57) -> Image:
    """Subtract the low spatial frequencies (the shading), which say little about ribs."""
    return image - _smooth(image, width)


@dataclass(frozen=True)
class LungFrame:
    """A box around a radiograph's lungs. It may extend past the image's border."""

    image_shape: tuple[int, ...]
    window: cropping.Window

    @classmethod
    def around(cls, lungs: Mask, spacing_mm: tuple[float, float] | None = None) -> "LungFrame":
        """Fit the box to a lung mask. Without `spacing_mm`, the pixels are taken as square."""
        rows, cols = (np.flatnonzero(lungs.any(axis=axis)) for axis in (1, 0))
        height, width = int(np.ptp(rows)) + 1, int(np.ptp(cols)) + 1
        # A mask whose middle column is mostly lung holds one lung only. It gets a box that is
        # square in millimeters, so that it is not stretched to the width of two.
        if lungs[:, cols[0] + width // 2].sum() > height / 2:
            row_mm, col_mm = spacing_mm or (1, 1)
            width = max(width, round(height * row_mm / col_mm))

        def make_span(indices: np.ndarray, length: int) -> slice:
            middle, half = (indices[0] + indices[-1] + 1) / 2, length * FRAME_SIZE / LUNG_SPAN / 2
            return slice(int(np.floor(middle - half)), int(np.ceil(middle + half)))

        return cls(lungs.shape, (make_span(rows, height), make_span(cols, width)))

    def crop(self, image: Image) -> Image:
        """Return the box's content, resized to `FRAME_SIZE` pixels a side."""
        return cropping.crop(image, self.window, (FRAME_SIZE, FRAME_SIZE), _resize_bicubic)

    def crop_mask(self, mask: Mask) -> Mask:
        """Return the same for a mask."""
        return self.crop(mask.astype(np.float32)) > 0.5

    def restore(self, framed: Image) -> Image:
        """Invert `crop`: return an array of `image_shape` that is 0 outside the box."""
        return cropping.restore(framed, self.window, self.image_shape, _resize_bicubic)


@dataclass(frozen=True, eq=False)
class TrainingExample:
    """A radiograph with its true bone image, cropped and normalized for a network (equation 2).

    Examples
    --------
    >>> from lungkit.data import project_chest
    >>> view = project_chest()
    >>> TrainingExample.from_pair(view.film, view.soft_tissue, view.lungs).bone.shape
    (448, 448)
    """

    radiograph: Image = field(repr=False)
    bone: Image = field(repr=False)
    lungs: Mask = field(repr=False)

    @classmethod
    def from_pair(cls, radiograph: Image, soft_tissue: Image, lungs: Mask) -> "TrainingExample":
        """Prepare a radiograph and a soft-tissue image that are registered and tone-matched."""
        frame = LungFrame.around(_as_lung_mask(lungs, radiograph.shape))
        image, bone = frame.crop(radiograph), frame.crop(radiograph - soft_tissue)
        mask = frame.crop_mask(lungs)
        contrast = _measure_contrast(image, mask)
        return cls(remove_background(image) / contrast, remove_background(bone) / contrast, mask)


def _validate_weight(weight: float) -> None:
    if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
        raise ValueError(f"weight must be a finite number, 0 or more, got {weight!r}.")


def _as_lung_mask(lungs: ArrayLike, shape: tuple[int, ...]) -> Mask:
    """Return `lungs` as a boolean mask of `shape`, or raise ValueError."""
    values = np.asarray(lungs)
    if values.shape != shape:
        raise ValueError(f"lungs has shape {values.shape}, but image has shape {shape}.")
    if values.dtype != bool and not ((values >= 0) & (values == np.round(values))).all():
        raise ValueError("lungs holds fractional or negative values. Threshold it: lungs > 0.5.")
    if not values.any():
        raise ValueError("lungs is empty: there is no region to suppress ribs in.")
    return values.astype(bool, copy=False)


def _measure_contrast(cropped: Image, lungs: Mask) -> float:
    """Return the standard deviation of rib-sized detail in the lungs: the networks' unit."""
    detail = remove_background(cropped, 21)
    return max(float(detail[lungs].std() if lungs.any() else 0), 1e-5)


def _smooth(image: Image, width: int) -> Image:
    return np.asarray(ndimage.uniform_filter(ndimage.uniform_filter(image, width), width))


def _resize_bicubic(image: Image, shape: tuple[int, ...]) -> Image:
    """A bilinear round trip would blur the bone image, and leave the ribs' edges in the result."""
    picture = Pillow.fromarray(np.ascontiguousarray(image, dtype=np.float32))
    return np.array(picture.resize((shape[1], shape[0]), Pillow.Resampling.BICUBIC, reducing_gap=2))
