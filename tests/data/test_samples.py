from pydicom import dcmread

from lungkit.data import load_sample, read_scan, sample_path


def test_bundled_radiograph_has_no_spacing_or_patient():
    scan = read_scan(sample_path("film"))
    assert scan.spacing_mm is None
    assert scan.pixels[1000, 920] > scan.pixels[500, 600] + 0.2  # spine brighter than lung
    assert not dcmread(sample_path("film")).group_dataset(0x0010)


def test_only_the_dicom_sample_states_a_modality():
    assert (load_sample("film").modality, load_sample("lung1").modality) == ("radiograph", None)
