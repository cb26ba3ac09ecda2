from dataclasses import astuple

import numpy as np
import pytest
import SimpleITK
from hypothesis import given, settings
from hypothesis import strategies as st

from lungkit.data import Volume, read_volume, sample_mask_path, sample_path
from lungkit.metrics import dice
from lungkit.tumors import TumorSize, central_click, measure_tumor, segment_tumor
from tests.tumors.phantoms import add_blur_and_noise, make_ellipsoid

both_methods = pytest.mark.parametrize("method", ["kmeans-watershed", "unet"])


def make_head_volume(tumor, intensity):
    brain = make_ellipsoid(tumor.shape, (12, 80, 70), (99, 70, 60))
    return add_blur_and_noise(np.where(tumor, intensity, 0.4 * brain))


def load_sample_volume(name):
    truth = read_volume(sample_mask_path(name)).values > 0
    return read_volume(sample_path(name)), truth


@pytest.mark.slow
@both_methods
@pytest.mark.parametrize("intensity", [0.8, 0.2])
@pytest.mark.parametrize("start", [8, 11])
def test_propagation_stops_at_the_end_of_the_clicked_tumor(method, intensity, start):
    truth = make_ellipsoid((24, 160, 140), (8, 60, 90), (5.5, 20, 16))
    other = make_ellipsoid(truth.shape, (19, 60, 90), (3.5, 14, 14))
    mask = segment_tumor(make_head_volume(truth | other, intensity), (start, 60, 90), method=method)
    assert dice(truth, mask) > 0.85
    assert not mask[:2].any()
    assert not mask[15:].any()


@pytest.mark.slow
@both_methods
@pytest.mark.parametrize("name", ["lung1", "lung2"])
def test_bundled_ct_is_segmented_alike_as_a_volume_and_as_an_array(name, method):
    volume, truth = load_sample_volume(name)
    index = len(truth) // 2
    point = (index, *central_click(truth[index]))
    mask = segment_tumor(volume, point, method=method)
    assert dice(truth, mask) > 0.7
    assert (
        dice(mask, segment_tumor(volume.values, point, method=method, spacing_mm=volume.spacing_mm))
        > 0.98
    )


@pytest.mark.slow
@both_methods
@pytest.mark.parametrize("axes", [(1, 0, 2), (2, 0, 1)], ids=["coronal", "sagittal"])
def test_same_voxels_give_the_same_mask_under_another_planes_header(axes, method):
    volume, truth = load_sample_volume("brain1")
    click = np.zeros_like(truth)
    click[7, *central_click(truth[7])] = True
    expected = segment_tumor(volume, np.argwhere(click)[0], method=method)

    def reorient(values):
        return Volume(values, volume.spacing_mm, volume.directions[list(axes)])

    reoriented = reorient(volume.values)
    assert reoriented.acquired_plane != "axial"
    mask = segment_tumor(reoriented, np.argwhere(reorient(click).values)[0], method=method)
    assert dice(reorient(expected).values, mask) > 0.9
    size = measure_tumor(reorient(truth).values, reoriented.spacing_mm)
    assert astuple(size) == pytest.approx(astuple(measure_tumor(truth, volume.spacing_mm)))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["kmeans-watershed", "unet", "classic"])
def test_volume_mask_agrees_with_clicks_in_other_slices(method):
    volume, truth = load_sample_volume("brain1")
    positive, negative = [(7, *central_click(truth[7])), (0, 128, 128)], [(8, 154, 181)]
    mask = segment_tumor(volume, positive[0], positive[1:], negative, method=method)
    assert [mask[point] for point in positive + negative] == [True, True, False]


@pytest.mark.parametrize("name", ["brain1", "brain2", "lung1", "lung2"])
def test_volume_of_a_bundled_tumor_matches_simpleitk(name):
    volume, truth = load_sample_volume(name)
    assert not truth[[0, -1]].any()
    shapes = SimpleITK.LabelShapeStatisticsImageFilter()
    shapes.Execute(SimpleITK.ReadImage(sample_mask_path(name)))
    size = measure_tumor(truth, volume.spacing_mm)
    assert size.milliliters == pytest.approx(shapes.GetPhysicalSize(1) / 1000, rel=1e-4)


@pytest.mark.slow
@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.tuples(*[st.floats(12, 30)] * 3), st.tuples(*[st.floats(0.6, 1.5)] * 3))
def test_size_of_an_ellipsoid_matches_its_formula(radii_mm, spacing):
    mask = make_ellipsoid((105, 105, 105), (52.2, 52.3, 51.9), np.divide(radii_mm, spacing))
    size = measure_tumor(mask, spacing)
    assert size.milliliters == pytest.approx(4 / 3 * np.pi * np.prod(radii_mm) / 1000, rel=0.02)
    assert size.diameter_mm == pytest.approx(2 * max(radii_mm[1:]), abs=1.5)


def test_size_is_none_where_the_spacing_is_unknown():
    mask = np.zeros((2, 5, 9), bool)
    assert measure_tumor(mask, (1, 1, 1)) == TumorSize(0, 0)
    mask[1, 2, :4] = mask[1, 2, 8] = True  # the diameter does not span the gap between components
    assert measure_tumor(mask, None) == measure_tumor(mask, (0, 0, 0)) == TumorSize(None, None)
    assert measure_tumor(mask, (0, 1, 2)) == measure_tumor(mask[1], (1, 2)) == TumorSize(None, 8)
    assert measure_tumor(mask, (None, 1, 2)) == TumorSize(None, 8)


@pytest.mark.parametrize(
    ("value", "spacing", "message"),
    [
        (1, (1, 1), "one spacing for each"),
        (1, (1, -1, 1), "negative"),
        (0.3, (1, 1, 1), "fractions"),
    ],
)
def test_invalid_mask_or_spacing_raises(value, spacing, message):
    with pytest.raises(ValueError, match=message):
        measure_tumor(np.full((2, 3, 3), value), spacing)
