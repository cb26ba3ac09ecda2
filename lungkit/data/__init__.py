"""Reading and writing scans, their geometry, labeled directories, samples and model files."""

from lungkit.data.alignment import align_mask
from lungkit.data.cases import Case, list_cases, normalize_patient_id
from lungkit.data.files import bundled_folder, find_file, write_atomically
from lungkit.data.formats import ScanError, SeveralScans
from lungkit.data.formats.nifti import write_nifti
from lungkit.data.images import (
    Floats,
    Image,
    ImageLike,
    Mask,
    Scan,
    Seed,
    as_image,
    fit_shape,
    resize,
    resize_mask,
)
from lungkit.data.intensity import get_intensity_range
from lungkit.data.listing import is_dicom_folder, list_scans
from lungkit.data.models import (
    Model,
    ModelCard,
    ModelError,
    load_model,
    read_model_kind,
    recall_model,
    save_model,
)
from lungkit.data.pairing import get_case_name
from lungkit.data.reading import read_mask, read_scan, read_volume
from lungkit.data.samples import (
    SAMPLES,
    Projection,
    Sample,
    load_results,
    load_sample,
    project_chest,
    sample_mask_path,
    sample_path,
)
from lungkit.data.tables import read_table, write_table
from lungkit.data.volumes import Plane, Volume

__all__ = [
    "SAMPLES",
    "Case",
    "Floats",
    "Image",
    "ImageLike",
    "Mask",
    "Model",
    "ModelCard",
    "ModelError",
    "Plane",
    "Projection",
    "Sample",
    "Scan",
    "ScanError",
    "Seed",
    "SeveralScans",
    "Volume",
    "align_mask",
    "as_image",
    "bundled_folder",
    "find_file",
    "fit_shape",
    "get_case_name",
    "get_intensity_range",
    "is_dicom_folder",
    "list_cases",
    "list_scans",
    "load_model",
    "load_results",
    "load_sample",
    "normalize_patient_id",
    "project_chest",
    "read_mask",
    "read_model_kind",
    "read_scan",
    "read_table",
    "read_volume",
    "recall_model",
    "resize",
    "resize_mask",
    "sample_mask_path",
    "sample_path",
    "save_model",
    "write_atomically",
    "write_nifti",
    "write_table",
]
