import numpy as np
import SimpleITK
from pydicom import Dataset, FileMetaDataset, uid


def make_dicom(values, **attributes):
    """Return a grayscale DICOM image, or several frames, with a name in its header."""
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.SOPClassUID = uid.SecondaryCaptureImageStorage
    file.SeriesInstanceUID = "1.2.3"
    file.PatientName = "Doe^Jane"
    file.set_pixel_data(values, "MONOCHROME2", values.itemsize * 8)
    file.update(attributes)
    return file


def save(path, file):
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def iterate_slices(image):
    """Yield each slice's pixels and DICOM geometry, in a shuffled order."""
    axes = np.reshape(image.GetDirection(), (3, 3)).T
    for k in np.random.default_rng(1).permutation(image.GetDepth()).tolist():
        geometry = {
            "ImagePositionPatient": list(image.TransformIndexToPhysicalPoint((0, 0, k))),
            "ImageOrientationPatient": axes[:2].ravel().tolist(),
            "PixelSpacing": list(image.GetSpacing()[1::-1]),
        }
        yield SimpleITK.GetArrayFromImage(image)[k], geometry


def write_series(directory, image, **attributes):
    """Write a SimpleITK image as a CT series; return its files from the feet up."""
    study = dict.fromkeys(("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"), "")
    study |= {"PatientID": "1", "StudyID": "1", "AccessionNumber": "1", "SliceThickness": 2}
    study |= {"StudyInstanceUID": "1.2", "FrameOfReferenceUID": "1.3", "Modality": "CT"}
    files = []
    for number, (values, geometry) in enumerate(iterate_slices(image)):
        tags = {"SOPClassUID": uid.CTImageStorage, "InstanceNumber": number, **study, **geometry}
        files.append(make_dicom(values, **tags | attributes))
        save(directory / f"IM{number}", files[-1])
    return sorted(files, key=lambda file: file.ImagePositionPatient[2])


def make_seg(files, labels, kind="BINARY"):
    """Return a DICOM SEG of labels 1 and 2 as highdicom writes it, without its empty frames."""
    from highdicom import UID, seg
    from pydicom.sr.codedict import codes

    tissue = codes.SCT.Tissue
    segments = [seg.SegmentDescription(n, f"part {n}", tissue, tissue, "MANUAL") for n in (1, 2)]
    return seg.Segmentation(files, labels, kind, segments, UID(), 9, UID(), 1, "m", "m", "1", "1")
