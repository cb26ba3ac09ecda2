"""Bundled scans, result tables and CT projections; `data_samples/README.md` has the licenses."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lungkit.data.files import bundled_folder
from lungkit.data.images import Image, Mask, Scan, resize, resize_mask
from lungkit.data.reading import read_mask, read_scan

if TYPE_CHECKING:
    from pandas import DataFrame

SAMPLES = {
    "film": "chest X-ray with many nodules",
    "brain1": "contrast MR of a brain with a large tumor",
    "brain2": "contrast MR of a brain with a small tumor",
    "lung1": "chest CT with a small tumor",
    "lung2": "chest CT with a large tumor",
    "healthy_brain": "T1 MR, the average of 152 healthy brains",
}
_CHEST_HEIGHT_MM = 265  # from the top of the CT to below the lungs
# At a radiograph's low energies, calcium absorbs far more than its density in the CT suggests.
_BONE_GAIN = 3.0
_TONE_CURVE_MM = 120.0  # the water thickness over which the tone curve saturates
_SHADING_WEIGHT, _SHARPENING_GAIN, _OFFSET_MM = 0.4, 1.2, 20  # the X-ray unit's processing
_MIN_LUNG_THICKNESS_MM = 5
_MAX_LUNG_FIELD_INTENSITY = 0.41  # brighter lung lies behind the heart or the diaphragm


@dataclass(frozen=True, eq=False)
class Sample(Scan):
    """A bundled scan with its ground truth.

    `mask` is the tumor as a bool mask; for "healthy_brain" it holds the labels 1 (fluid),
    2 (gray matter) and 3 (white matter); for "film" it is None.
    """

    mask: NDArray[np.generic] | None = field(default=None, repr=False)


def sample_path(name: str) -> Path:
    """Return the file of a bundled scan. Its middle slice is the one that `load_sample` gives."""
    if name not in SAMPLES:
        raise ValueError(f"There is no sample {name!r}. Choose from: {', '.join(SAMPLES)}.")
    suffix = ".dcm" if name == "film" else ".nii.gz"
    return bundled_folder("data_samples") / "scans" / f"{name}{suffix}"


def sample_mask_path(name: str) -> Path | None:
    """Return the file of a bundled scan's mask; "film" has none."""
    return None if name == "film" else sample_path(name).with_name(f"{name}_mask.nii.gz")


def load_sample(name: str) -> Sample:
    """Return a bundled scan with its mask.

    Examples
    --------
    >>> brain = load_sample("brain1")
    >>> brain.pixels.shape, int(brain.mask.sum())
    ((256, 256), 984)
    """
    scan = read_scan(sample_path(name))
    mask: NDArray[np.generic] | None = None
    if mask_path := sample_mask_path(name):
        labels = read_mask(mask_path)
        mask = labels if name == "healthy_brain" else labels > 0
    return Sample(scan.pixels, scan.spacing_mm, scan.value_range, mask, modality=scan.modality)


def load_results(name: str) -> "DataFrame":
    """Return a bundled table of results, with a row per case."""
    import pandas

    directory = bundled_folder("data_samples") / "results"
    tables = {path.name.split(".")[0]: path for path in sorted(directory.glob("*.csv*"))}
    if name not in tables:
        raise ValueError(f"There is no table {name!r}. Choose from: {', '.join(tables)}.")
    return pandas.read_csv(tables[name])


@dataclass(frozen=True, eq=False)
class Projection:
    """A radiograph simulated from the bundled CT. `film` equals `soft_tissue + bone`."""

    film: Image = field(repr=False)
    bone: Image = field(repr=False)
    soft_tissue: Image = field(repr=False)
    lungs: Mask = field(repr=False)
    spacing_mm: tuple[float, float]
    whole_lungs: Mask = field(repr=False)


def project_chest(angle: float = 0.0) -> Projection:
    """Simulate a chest radiograph from the bundled CT, `angle` degrees from the frontal view.

    Each pixel is the integral of density along a parallel ray, equalized and sharpened as in a
    digital X-ray unit. `lungs` holds the lung fields; `whole_lungs` also includes the lung
    behind the heart and the diaphragm.

    Examples
    --------
    >>> view = project_chest(angle=10)
    >>> view.film.shape, bool(np.allclose(view.film, view.soft_tissue + view.bone))
    ((377, 512), True)
    """
    from scipy.ndimage import gaussian_filter

    if not np.isfinite(angle):
        raise ValueError(f"angle must be a number of degrees, not {angle}.")
    ct = _load_chest_ct()
    slice_mm, voxel_mm = ct["spacing_mm"]
    slice_count, (depth, width) = round(_CHEST_HEIGHT_MM / slice_mm), ct["soft_tissue"].shape[1:]
    matrix = _build_projection_matrix(depth, width, angle) * voxel_mm
    shape = (round(slice_count * slice_mm / voxel_mm * 2), width * 2)

    def integrate_rays(name: str) -> NDArray[np.float32]:
        return ct[name][:slice_count].reshape(slice_count, -1) @ matrix

    def render_radiograph(water_mm: NDArray[np.float32]) -> Image:
        shading, blurred = (
            gaussian_filter(water_mm, (mm / slice_mm, mm / voxel_mm)) for mm in (18, 2)
        )
        enhanced = water_mm - _SHADING_WEIGHT * shading + _SHARPENING_GAIN * (water_mm - blurred)
        return np.clip(1 - np.exp(-resize(enhanced - _OFFSET_MM, shape) / _TONE_CURVE_MM), 0, 1)

    soft_mm = integrate_rays("soft_tissue") * ct["density_step"]
    soft_tissue = render_radiograph(soft_mm)
    radiograph = render_radiograph(
        soft_mm + _BONE_GAIN * integrate_rays("bone") * ct["density_step"]
    )
    whole_lungs = resize_mask(integrate_rays("lungs") > _MIN_LUNG_THICKNESS_MM, shape)
    aerated = whole_lungs & (soft_tissue < _MAX_LUNG_FIELD_INTENSITY)
    lungs = gaussian_filter(aerated.astype(np.float32), 5) > 0.35
    return Projection(
        radiograph, radiograph - soft_tissue, soft_tissue, lungs, (voxel_mm / 2,) * 2, whole_lungs
    )


@cache
def _load_chest_ct() -> dict[str, Any]:
    with np.load(bundled_folder("data_samples") / "scans" / "chest_ct.npz") as file:
        return {name: file[name] if file[name].ndim == 3 else file[name].tolist() for name in file}


def _build_projection_matrix(depth: int, width: int, angle: float) -> Any:
    """Return the sparse matrix that adds each voxel to its two nearest detector pixels."""
    from scipy.sparse import csr_array

    y, x = np.indices((depth, width)).reshape(2, -1) - [[(depth - 1) / 2], [(width - 1) / 2]]
    radians = np.radians(angle)
    position = np.clip(x * np.cos(radians) + y * np.sin(radians) + (width - 1) / 2, 0, width - 1)
    lower = np.minimum(position.astype(int), width - 2)
    fraction = (position - lower).astype(np.float32)
    voxels = np.tile(np.arange(depth * width), 2)
    weights = np.concatenate([1 - fraction, fraction])
    return csr_array((weights, (voxels, np.concatenate([lower, lower + 1]))))
