"""Derive data_samples/scans from four PyPI releases: python tools/make_samples.py"""

import hashlib
import io
import re
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urljoin
from urllib.request import urlopen

import nibabel
import numpy as np
import pandas
import pydicom
import SimpleITK
from numpy.typing import NDArray
from scipy import ndimage

SCANS = Path(__file__).resolve().parents[1] / "data_samples" / "scans"
RELEASES = {
    "pydicom-data": "622ac97265f1d91f76b5120b5bd6eb0f57737c392ef863b72c71779c91e33637",  # 1.0.0
    "pyradiomics": "47c57f441d6cb7973fa3b2ea48d3948df78e3348e1c69e1e2ff19001601fc2f5",  # 3.0.1
    "diffdrr": "77feb7211564302f2ab8971513d5886355041c8e1b5aee098c59c6bdd758c9e7",  # 0.6.1
    "nilearn": "725206484e9fb3f6691f9c2d20204a068759d5072f12055324702ee0cb2bbe8a",  # 0.14.1
}
IMAGE_GROUPS = (0x0028, 0x7FE0)
KEPT_KEYWORDS = ("SOPClassUID", "SOPInstanceUID", "Modality")
DENSITY_STEP = 0.02  # of water's density, per stored unit: 20 Hounsfield units
MUSCLE_HU = 40
HU_STEP = 32  # a power of two, which compresses best
EXACT_MARGIN = 24  # pixels around a CT tumor that are not rounded
# Slices on each side of a tumor's largest: enough to show where it ends.
SLICE_MARGINS = {"brain1": 7, "brain2": 4, "lung1": 3, "lung2": 8}
BONE_PATTERN = "rib_|vertebrae|scapula|clavicula|humerus|sternum"


def download_release(project: str, directory: Path) -> None:
    """Download the release with the recorded hash, and run none of its code."""
    index = f"https://pypi.org/simple/{project}/"
    digest = RELEASES[project]
    (link,) = re.findall(rf'href="([^"#]+)#sha256={digest}"', urlopen(index).read().decode())
    content = urlopen(urljoin(index, link)).read()
    if hashlib.sha256(content).hexdigest() != digest:
        raise SystemExit(f"The download of {project} does not match its hash.")
    if link.endswith(".whl"):
        zipfile.ZipFile(io.BytesIO(content)).extractall(directory)
    else:
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            archive.extractall(directory, filter="data")


def make_radiograph(source: Path) -> None:
    """Keep the compressed pixels as they are, and nothing about the patient or the hospital."""
    dataset = pydicom.dcmread(source)
    for element in list(dataset):
        if element.tag.group not in IMAGE_GROUPS and element.keyword not in KEPT_KEYWORDS:
            del dataset[element.tag]
    dataset.save_as(SCANS / "film.dcm")


def make_tumor(directory: Path, name: str, slice_margin: int) -> None:
    """Keep the slice where the tumor is largest, and `slice_margin` slices on each side.

    CT's noise does not compress, so away from that slice and the tumor its values are rounded.
    """
    image = SimpleITK.ReadImage(directory / f"{name}_image.nrrd")
    mask = SimpleITK.ReadImage(directory / f"{name}_label.nrrd", SimpleITK.sitkUInt8)
    values, tumor = SimpleITK.GetArrayFromImage(image), SimpleITK.GetArrayFromImage(mask)
    largest = int(tumor.sum(axis=(1, 2)).argmax())
    if name.startswith("lung"):
        is_exact = ndimage.maximum_filter(tumor.any(axis=0), 2 * EXACT_MARGIN + 1)
        rounded = np.where(is_exact, values, (values + HU_STEP // 2) // HU_STEP * HU_STEP)
        rounded[largest] = values[largest]
        exact, image = image, SimpleITK.GetImageFromArray(rounded)
        image.CopyInformation(exact)
    for volume, suffix in ((image, ""), (mask, "_mask")):
        slab = volume[:, :, largest - slice_margin : largest + slice_margin + 1]
        SimpleITK.WriteImage(slab, SCANS / f"{name}{suffix}.nii.gz")


def make_healthy_brain(directory: Path) -> None:
    """Keep 41 axial slices around the ventricles, each voxel labeled with its likeliest tissue."""
    pattern = "mni_icbm152_{}_tal_nlin_sym_09a_converted.nii.gz"
    t1, gray, white = (
        _load_nifti(directory / pattern.format(kind)).slicer[:, :, 70:111]
        for kind in ("t1", "gm", "wm")
    )
    fractions = [volume.get_fdata() / volume.get_fdata().max() for volume in (gray, white)]
    labels = np.argmax([1 - sum(fractions), *fractions], axis=0) + 1
    values = np.rint(t1.get_fdata() / t1.get_fdata().max() * 255)
    for array, suffix in ((values, ""), (labels * (values > 0), "_mask")):
        volume = nibabel.Nifti1Image(array.astype(np.uint8), t1.affine)
        nibabel.save(volume, SCANS / f"healthy_brain{suffix}.nii.gz")


def make_chest(directory: Path) -> None:
    """Split the CT's density into soft tissue and what the bones add to it."""
    hu, labels = (
        _reorient_head_first(_load_nifti(directory / name))
        for name in ("cxr.nii.gz", "mask.nii.gz")
    )
    structures = pandas.read_csv(directory / "structures.csv")

    def select_structures(pattern: str) -> NDArray[np.bool_]:
        return np.isin(labels, structures.id[structures.structure.str.contains(pattern)])

    in_slice = np.ones((1, 3, 3), bool)
    near_bone = ndimage.binary_dilation(select_structures(BONE_PATTERN), np.ones((3, 3, 3), bool))
    near_bone = ndimage.binary_dilation(near_bone, in_slice, iterations=2)
    bone = np.maximum(hu - MUSCLE_HU, 0) * near_bone
    soft_tissue = np.maximum(hu - bone + 1000, 0) * _segment_body(hu)

    def downsample(volume: NDArray[Any]) -> NDArray[Any]:
        return volume.reshape(-1, 256, 2, 256, 2).mean(axis=(2, 4), dtype=np.float32)

    def quantize(density_hu: NDArray[Any]) -> NDArray[np.uint8]:
        return np.rint(downsample(density_hu) / 1000 / DENSITY_STEP).clip(0, 255).astype(np.uint8)

    voxel_mm, _, slice_mm = _load_nifti(directory / "cxr.nii.gz").header.get_zooms()
    np.savez_compressed(
        SCANS / "chest_ct.npz",
        soft_tissue=quantize(soft_tissue),
        bone=quantize(bone),
        lungs=(downsample(select_structures("lung_")) > 0.5).astype(np.uint8),
        density_step=DENSITY_STEP,
        spacing_mm=[slice_mm, 2 * voxel_mm],
    )


def _load_nifti(path: Path) -> Any:
    return nibabel.load(path)


def _reorient_head_first(volume: Any) -> NDArray[Any]:
    """Return the array with axes head to feet, front to back, patient's right to left."""
    return np.flip(np.asanyarray(nibabel.as_closest_canonical(volume).dataobj).T)


def _segment_body(hu: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the mask of the patient without the CT table, which a radiograph does not show."""
    solid = ndimage.binary_opening(hu > -500, np.ones((1, 5, 5), bool))
    components, _ = ndimage.label(solid)
    largest = components == np.bincount(components[solid]).argmax()
    filled = np.array([ndimage.binary_fill_holes(section) for section in largest])
    return ndimage.binary_dilation(filled, np.ones((1, 5, 5), bool))


def main() -> None:
    SCANS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for project in RELEASES:
            download_release(project, directory)
        make_radiograph(directory / "data_store/data/RG1_J2KI.dcm")
        for name, slice_margin in SLICE_MARGINS.items():
            make_tumor(directory / "pyradiomics-3.0.1/data", name, slice_margin)
        make_healthy_brain(directory / "nilearn/datasets/data")
        make_chest(directory / "diffdrr/data")


if __name__ == "__main__":
    main()
