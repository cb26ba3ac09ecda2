import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from lungkit.cohorts.clicks import find_next_click
from lungkit.data import (
    bundled_folder,
    load_sample,
    read_volume,
    resize,
    resize_mask,
    sample_mask_path,
    sample_path,
)
from lungkit.metrics import dice
from lungkit.tumors import central_click, load_weights, segment_by_kmeans, segment_tumor

METHODS = ["unet", "kmeans-watershed", "classic"]
all_methods = pytest.mark.parametrize("method", METHODS)


@pytest.mark.parametrize("name", ["brain1", "brain2", "lung1", "lung2"])
def test_unet_segments_the_bundled_tumors_from_a_click(name):
    scan = load_sample(name)
    assert dice(scan.mask, segment_tumor(scan, central_click(scan.mask), method="unet")) > 0.7


@pytest.mark.parametrize("method", ["unet", "kmeans-watershed"])
def test_mask_is_invariant_to_size_contrast_and_dtype(method):
    segment, scan = partial(segment_tumor, method=method), load_sample("brain1")
    point = np.array(central_click(scan.mask))
    pixels = scan.pixels.copy()
    pixels.flags.writeable = False
    expected = segment(pixels, point)
    assert dice(expected, segment(0.3 + 0.5 * pixels, point)) > 0.98
    assert dice(expected, segment(np.dstack([(pixels * 255).astype(np.uint8)] * 3), point)) > 0.95
    large = segment(resize(pixels, (1024, 1024))[:900], point * 4)
    assert dice(resize_mask(expected, (1024, 1024))[:900], large) > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("method", [*METHODS, None])
@pytest.mark.parametrize("shape", [(3, 5), (4, 200), (31, 17), (90, 300)])
def test_degenerate_image_gets_a_mask_of_its_shape(method, shape):
    segment = partial(segment_tumor, method=method) if method else segment_by_kmeans
    noise = np.random.default_rng(0).random(shape)
    points = [(0, 0), (shape[0] - 1, shape[1] - 1)]
    for image in np.full(shape, 0.5), noise, noise > 0.99, np.eye(*shape):
        for point in points if method == "classic" else [*points, None]:
            mask = segment(image, point, organ="brain")
            assert (mask.shape, mask.dtype) == (shape, bool)


@pytest.mark.parametrize("point", [(5, 5), None])
def test_blank_image_has_no_tumor(point):
    assert not segment_tumor(np.zeros((30, 30)), point).any()


@all_methods
def test_corrective_clicks_are_obeyed_and_raise_the_dice(method):
    scan = load_sample("brain2")
    point, corrections = central_click(scan.mask), {True: [], False: []}
    mask = first_mask = segment_tumor(scan, point, method=method)
    for _ in range(4):
        click, is_positive = find_next_click(scan.mask, mask)
        corrections[is_positive].append(click)
        mask = segment_tumor(scan, point, corrections[True], corrections[False], method=method)
        assert all(mask[each] for each in [point, *corrections[True]])
        assert not any(mask[each] for each in corrections[False])
    assert dice(scan.mask, mask) > dice(scan.mask, first_mask)


@pytest.mark.slow
@all_methods
def test_adjacent_and_border_clicks_are_obeyed_in_a_large_image(method):
    image = np.pad(resize(load_sample("brain1").pixels, (1024, 1024)), 40)
    positive, negative = [(656, 764), (5, 5), (400, 400)], [(656, 765), (400, 401), (6, 6)]
    mask = segment_tumor(image, None, positive, negative, method=method)
    assert [mask[point] for point in positive + negative] == [True] * 3 + [False] * 3


@all_methods
@pytest.mark.parametrize("point", [(128, 128), (60, 100)])
def test_single_click_outside_the_tumor_is_in_the_mask(method, point):
    assert segment_tumor(load_sample("brain1"), point, method=method)[point]


def test_negative_click_corrects_a_search():
    scan = load_sample("brain1")
    point = central_click(scan.mask)
    assert segment_tumor(scan)[point]
    assert not segment_tumor(scan, negative_points=[point])[point]


@pytest.mark.parametrize("kind", ["tumor", "tumor_unet"])
def test_model_file_selects_its_method(kind):
    scan, method = load_sample("brain1"), {"tumor": "kmeans-watershed", "tumor_unet": "unet"}[kind]
    path = bundled_folder("data_samples") / "models" / f"{kind}.npz"
    expected = segment_tumor(scan, (154, 181), method=method)
    np.testing.assert_array_equal(segment_tumor(scan, (154, 181), model=path), expected)


@pytest.mark.parametrize(
    "options", [{"model": load_weights()}, {"n_clusters": 8}, {"watershed": True}]
)
def test_options_of_kmeans_watershed_select_that_method(options):
    scan = load_sample("brain1")
    expected = segment_tumor(scan, (154, 181), method="kmeans-watershed")
    np.testing.assert_array_equal(segment_tumor(scan, (154, 181), **options), expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", [*METHODS, None])
@pytest.mark.parametrize("plane", ["coronal", "sagittal"])
def test_reformat_scores_as_its_isotropic_resampling(plane, method):
    segment = partial(segment_tumor, method=method) if method else segment_by_kmeans
    volume, masks = read_volume(sample_path("lung1")), read_volume(sample_mask_path("lung1"))
    index = masks.facing(masks.values, plane).sum(axis=(1, 2)).argmax()
    scan, truth = volume.scan(index, plane), masks.mask(index, plane) > 0
    shape = round(len(truth) * scan.spacing_mm[0] / scan.spacing_mm[1]), truth.shape[1]
    square_truth = resize_mask(truth, shape)
    expected = dice(square_truth, segment(resize(scan.pixels, shape), central_click(square_truth)))
    row, col = central_click(square_truth)
    point = row * len(truth) // shape[0], col
    assert dice(truth, segment(scan, point)) > expected - 0.1
    if method:
        from_array = segment(scan.pixels, point, spacing_mm=scan.spacing_mm)
        np.testing.assert_array_equal(from_array, segment(scan, point))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["kmeans-watershed", "classic"])
def test_watershed_methods_do_not_import_torch(method):
    code = (
        "import sys, lungkit as lk;"
        f"lk.segment_tumor(lk.load_sample('brain1'), (154, 181), method={method!r});"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
