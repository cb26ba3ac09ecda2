from dataclasses import replace

import numpy as np
import pytest
import SimpleITK

import lungkit as lk
from lungkit.data import Volume
from lungkit.running.scans import OpenScan, looks_inverted, open_scan
from tests.dicom_files import write_series


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_restored_point_has_the_same_value_in_the_original(quarter_turns, flip):
    values = np.linspace(0, 1, 35, dtype=np.float32).reshape(1, 5, 7)
    scan = replace(OpenScan(Volume(values)), quarter_turns=quarter_turns, flip=flip)
    for point, value in np.ndenumerate(scan.image):
        assert values[0][scan.restore_point(*point)] == value


def test_dicom_is_shown_in_its_stored_window(tmp_path):
    values = np.random.default_rng(0).integers(0, 900, (4, 12, 16)).astype(np.int16)
    write_series(tmp_path, SimpleITK.GetImageFromArray(values), WindowCenter=300, WindowWidth=200)
    scan = open_scan(tmp_path)
    black, white = scan.create_picture("").limits
    displayed = ((scan.image - black) / (white - black)).clip(0, 1)
    assert np.allclose(displayed, scan.original.window(300, 200), atol=1e-5)


@pytest.mark.slow
def test_only_an_inverted_radiograph_looks_inverted():
    for name in ("film", "brain1", "lung2", "healthy_brain"):
        assert not looks_inverted(lk.load_sample(name).pixels)
    assert looks_inverted(1 - lk.load_sample("film").pixels)
