"""experiments/tumors.py, and the shipped models against the tables that it wrote."""

from functools import partial

import numpy as np
import pytest
import tifffile

import lungkit as lk
from experiments import tumors as experiment
from lungkit.data import bundled_folder, load_model, load_results
from lungkit.metrics import dice
from lungkit.tumors import central_click, segment_tumor
from tests.tumors.phantoms import make_disk, make_ellipsoid, make_head

METHODS = {"watershed": "kmeans-watershed", "unet": "unet"}


def test_exception_counts_as_a_miss_or_a_false_positive():
    truth, methods = make_disk((96, 96), (40, 60), 9), {"watershed": lambda *_: 1 / 0}
    row = experiment.score_slice(make_head(truth, 0), truth, methods)
    assert row["click_watershed_dice"] == row["alone_watershed_dice"] == 0
    row = experiment.score_slice(make_head(truth, 0), truth & False, methods)
    assert row["alone_watershed_false_alarm"] == 1


def test_refused_search_is_recorded_and_scores_zero():
    scan = lk.load_sample("lung1")
    scores = experiment.score_search(segment_tumor, scan, scan.mask)
    assert (scores["dice"], scores["refused"]) == (0, 1)


def test_crop_keeps_the_nodule_and_moves_it_off_center():
    truth = make_ellipsoid((50, 50, 50), (24.5,) * 3, (6, 6, 6))
    cropped = truth[experiment.draw_crop(truth, np.random.default_rng(0))]
    assert cropped.sum() == truth.sum()
    offset = np.argwhere(cropped).mean(axis=0) - (np.array(cropped.shape) - 1) / 2
    assert (np.abs(offset) >= 4).all()


@pytest.mark.slow
def test_volume_gets_a_row_for_its_tumor_and_one_per_tumor_free_slice(tmp_path):
    truth = np.array([make_disk((96, 96), (40, 60), r) for r in (0, 0, 0, 0, 7, 9, 7, 0, 0, 0)])
    for name, stack in {"images": list(map(make_head, truth, range(10))), "masks": truth}.items():
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", np.uint8(stack))
    cohort = lk.load_cohort(tmp_path)
    table = experiment.score_cohort(cohort, jobs=1, volumes=True, methods=["watershed"])
    assert table["slice"].tolist() == [5, 0, 1, 9]
    assert table["5_clicks_watershed_dice"][0] > 0.85
    assert table["click_watershed_dice"][0] > 0.85
    assert abs(table["click_watershed_volume_error"][0]) < 0.25


@pytest.mark.parametrize("kind", ["tumor", "tumor_unet"])
def test_shipped_models_are_small_and_list_their_training_patients(kind):
    assert (bundled_folder("data_samples") / "models" / f"{kind}.npz").stat().st_size < 4e6
    trained_on = set(load_model(kind).card.patients)
    for cohort in map(lk.load_cohort, ["brain_t1c", "brain_healthy"]):
        assert trained_on & set(cohort.patients) == set(cohort.where(held_out=False).patients)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "mode"), [("brain_t1c", "click"), ("brain_t1c", "alone"), ("lung_ct", "click")]
)
def test_bundled_cohorts_score_as_in_the_shipped_tables(name, mode, method):
    cohort = lk.load_cohort(name).where(held_out=True)
    segment = partial(segment_tumor, method=METHODS[method])
    report = lk.evaluate(segment, cohort, click="center" if mode == "click" else None)
    stored = load_results(f"tumor_{name}").set_index("case")[f"{mode}_{method}_dice"]
    assert report.table.dice.mean() == pytest.approx(stored[report.table.case].mean(), abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_false_positives_in_healthy_heads_match_the_shipped_table(method):
    cohort = lk.load_cohort("brain_healthy").where(held_out=True)
    count = sum(segment_tumor(case.read_scan(), method=METHODS[method]).any() for case in cohort)
    table = load_results("tumor_brain_healthy")
    assert abs(count - table[table.held_out][f"alone_{method}_false_alarm"].sum()) <= 1
    assert count <= 2


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_flair_slices_score_as_in_the_shipped_table(data_dir, method):
    table = load_results("tumor_brain_flair").set_index("case")
    for case in lk.load_cohort(data_dir / "brain_flair").where(held_out=True)[::10]:
        truth = case.read_mask() > 0
        mask = segment_tumor(case.read_scan(), central_click(truth), method=METHODS[method])
        expected = table.loc[case.name, f"click_{method}_dice"]
        assert dice(truth, mask) == pytest.approx(expected, abs=0.02)
