import numpy as np
import pytest
from pydicom import Dataset, uid

from lungkit.data import ScanError, read_mask, read_scan, read_volume
from lungkit.data.formats import dicom
from tests.data.helpers import (
    AXIAL,
    BODY,
    RAMP_12_BIT,
    SIGNED_BODY,
    WHITE,
    assert_planes_match,
    assert_reads,
    orient_body,
)
from tests.dicom_files import iterate_slices, make_dicom, save


def test_rtstruct_error_names_the_format(tmp_path):
    file = make_dicom(WHITE, SOPClassUID=uid.RTStructureSetStorage, Modality="RTSTRUCT")
    del file.PixelData, file.Rows
    for path in (save(tmp_path / "rt/a.dcm", file), tmp_path / "rt"):
        with pytest.raises(ScanError, match="RTSTRUCT"):
            read_mask(path)


def test_dicom_needs_no_suffix_or_preamble(tmp_path):
    make_dicom(RAMP_12_BIT).save_as(tmp_path / "1.2.840.17", enforce_file_format=True)
    assert_reads(tmp_path / "1.2.840.17")
    Dataset(dict(make_dicom(RAMP_12_BIT).items())).save_as(tmp_path / "IM1", implicit_vr=True)
    assert_reads(tmp_path / "IM1")


def test_enhanced_frames_use_their_functional_groups(tmp_path):
    def make_item(**attributes):
        item = Dataset()
        item.update(attributes)
        return item

    frames, geometries = zip(*iterate_slices(orient_body("RAI")), strict=True)
    groups = [
        make_item(
            PlanePositionSequence=[make_item(**geometry)],
            PlaneOrientationSequence=[make_item(**geometry)],
            PixelMeasuresSequence=[make_item(**geometry)],
            PixelValueTransformationSequence=[make_item(RescaleSlope=1, RescaleIntercept=-1000)],
        )
        for geometry in geometries
    ]
    file = make_dicom(np.array(frames) + 1000, PerFrameFunctionalGroupsSequence=groups)
    file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert_planes_match(tmp_path / "a.dcm")


def test_multi_frame_is_a_stack_and_a_bad_index_raises(tmp_path):
    make_dicom(SIGNED_BODY).save_as(path := tmp_path / "a.dcm", enforce_file_format=True)
    np.testing.assert_allclose(read_scan(path).values, SIGNED_BODY[2], atol=0.01)
    with pytest.raises(ScanError, match="slices 0 to 4"):
        read_scan(path, 5)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"),
        ({"PixelAspectRatio": [2, 1]}, "PixelAspectRatio"),
        ({"DoseGridScaling": 0.5}, "DoseGridScaling"),
        ({"PresentationLUTSequence": [Dataset()]}, "PresentationLUTSequence"),
    ],
)
def test_unsupported_attribute_raises(tmp_path, tags, cause):
    with pytest.raises(ScanError, match=cause):
        read_scan(save(tmp_path / "a.dcm", make_dicom(RAMP_12_BIT, **tags)))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("sequence", "keyword"),
    [
        ("MREchoSequence", "EffectiveEchoTime"),
        ("FrameContentSequence", "TemporalPositionIndex"),
        ("FrameContentSequence", "DimensionIndexValues"),
        ("MRDiffusionSequence", "DiffusionBValue"),
        ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    ],
)
def test_shuffled_enhanced_frames_are_sorted_into_volumes(tmp_path, sequence, keyword, seed):
    volumes, frames, groups = [BODY, BODY + 300], [], []
    for number in np.random.default_rng(seed).permutation(12).tolist():
        volume_index, z = divmod(number, 6)
        frames.append(volumes[volume_index][z])
        groups.append(group := Dataset())
        group.PlanePositionSequence = [Dataset()]
        group.PlanePositionSequence[0].ImagePositionPatient = [0, 0, z]
        setattr(group, sequence, [item := Dataset()])
        setattr(item, keyword, 9 + volume_index)
    dataset = make_dicom(
        np.array(frames), ImageOrientationPatient=AXIAL, PerFrameFunctionalGroupsSequence=groups
    )
    for index, expected in enumerate(volumes):
        assert np.array_equal(
            read_volume(save(tmp_path / "a.dcm", dataset), volume=index).values, expected
        )


@pytest.mark.parametrize("preamble_offset", [0, 132])
def test_deflated_file_is_read_up_to_the_size_limit(tmp_path, monkeypatch, preamble_offset):
    values = np.tile(RAMP_12_BIT, (4, 4))  # large enough for pydicom to defer reading it
    dataset = make_dicom(values)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    path = save(tmp_path / "a.dcm", dataset)
    path.write_bytes(path.read_bytes()[preamble_offset:])
    for source in (path, tmp_path):
        assert np.array_equal(read_volume(source).values[0], values)
    monkeypatch.setattr(dicom, "MAX_INFLATED_BYTES", values.nbytes)
    for source in (path, tmp_path):
        with pytest.raises(ScanError, match=r"over the (size )?limit"):
            read_volume(source)
