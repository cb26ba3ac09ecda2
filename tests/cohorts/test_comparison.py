"""Corrective clicks, on two squares whose Dice after each click is known."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import lungkit as lk
from lungkit.cohorts.comparison import MethodAdapter
from lungkit.cohorts.tasks import LoadedCase
from tests.cohorts.helpers import write_cohort

# The tumor has two parts, of 81 and 25 pixels. A third region, of 49 pixels, is not tumor.
IMAGE = np.zeros((40, 40), np.uint8)
IMAGE[2:11, 2:11] = IMAGE[20:25, 2:7] = IMAGE[20:27, 20:27] = 255
TRUTH = (IMAGE > 0) & (np.arange(40) < 15)
REGIONS, _ = ndimage.label(IMAGE)
EXPECTED_DICE = [162 / (106 + 130), 162 / (106 + 81), 1, 1]


@pytest.fixture
def cohort(tmp_path):
    return write_cohort(tmp_path, images={"a": IMAGE}, masks={"a": TRUTH})


def select_regions(image, positive_points, negative_points):
    """Return the third region and those with a positive point, but none with a negative point."""
    selected = {3, *(REGIONS[point] for point in positive_points)}
    return np.isin(REGIONS, list(selected - {REGIONS[point] for point in negative_points}))


def test_each_click_is_at_the_deepest_error_until_the_mask_is_correct(cohort):
    calls = []

    def segment(image, point, positive_points=(), negative_points=()):
        calls.append((point, positive_points, negative_points))
        return select_regions(image, [point, *positive_points], negative_points)

    report = lk.evaluate(segment, cohort, click_count=4)
    assert calls == [((6, 6), [], []), ((6, 6), [], [(23, 23)]), ((6, 6), [(22, 4)], [(23, 23)])]
    row = report.table.iloc[0]
    assert [row[f"dice_after_{count}"] for count in (1, 2, 3, 4)] == pytest.approx(EXPECTED_DICE)
    measures = report.summary[report.summary.method == "segment"].set_index("measure")["value"]
    assert measures["Dice after 2 clicks"] == pytest.approx(EXPECTED_DICE[1])
    assert row.dice == measures["Dice"] == 1 and np.array_equal(report.answer("a"), TRUTH)


def test_a_function_without_point_gets_the_first_click_as_a_positive_point(cohort):
    assert lk.evaluate(select_regions, cohort).table.dice[0] == pytest.approx(EXPECTED_DICE[0])


def test_a_function_without_corrections_keeps_its_first_score(cohort):
    functions = {"all": select_regions, "one": lambda image, point: REGIONS[point] == REGIONS}
    report = lk.evaluate(functions, cohort, click_count=3)
    assert report.table.one_dice_after_3[0] == pytest.approx(162 / 187)
    assert "3 for all, 1 for one" in repr(report)


def test_a_failure_after_a_correction_is_a_miss_from_that_click_on(cohort):
    def segment(image, positive_points, negative_points):
        return None if negative_points else select_regions(image, positive_points, [])

    scores = lk.evaluate(segment, cohort, click_count=3).table.filter(regex="^dice").iloc[0]
    assert scores.tolist() == pytest.approx([0, EXPECTED_DICE[0], 0, 0])


@pytest.mark.parametrize(
    ("task", "method", "expected"),
    [
        ("masks", "segment_tumor", (3, 1)),
        ("masks", "segment_lungs", (3, 1)),
        ("labels", "cluster_tissues", (3, 1)),
        ("tissues", "cluster_tissues", (3, 1)),
        ("nodules", "detect_nodules", (3, 1)),
        ("denoise", "remove_impulses", (3, 1)),
        ("ribs", "suppress_ribs", (3 * 40 / 512, 40 / 512)),  # The image is resized to 512 x 512.
    ],
)
def test_every_task_passes_the_files_spacing_to_lungkits_method(tmp_path, task, method, expected):
    write_cohort(tmp_path, masks={"a": REGIONS}, soft_tissue={"a": IMAGE * TRUTH})
    (tmp_path / "images").mkdir()
    tifffile.imwrite(
        tmp_path / "images" / "a.tif",
        IMAGE,
        imagej=True,
        resolution=(1, 1 / 3),
        metadata={"unit": "mm"},
    )
    (tmp_path / "nodules.csv").write_text("case,row,col\na,6,6\n")
    spacings = []

    def record_spacing(image):
        spacings.append(image.spacing_mm)

    record_spacing.__module__ = getattr(lk, method).__module__
    lk.evaluate(record_spacing, tmp_path, task=task)
    assert spacings == [pytest.approx(expected)]


def test_lungkits_own_methods_get_non_square_spacing_in_a_scan():
    def get_input(image):
        return image

    loaded = LoadedCase(None, IMAGE, TRUTH, spacing_mm=(1, 3))
    assert isinstance(MethodAdapter("", get_input).call(loaded), np.ndarray)
    get_input.__module__ = lk.segment_lungs.__module__
    assert MethodAdapter("", get_input).call(loaded).spacing_mm == (1, 3)
