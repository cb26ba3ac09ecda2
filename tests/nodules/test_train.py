"""Training and scoring the nodule detector: no patient on both sides, and the commands work."""

import shutil

import numpy as np
import pytest
from PIL import Image

import lungkit as lk
from experiments.nodules import score_cohort, summarize_table
from lungkit.data import list_cases, load_model, load_results
from lungkit.data.nodule_lists import TrueNodule
from lungkit.nodules import train as training
from lungkit.nodules.network import NoduleNet
from lungkit.nodules.tables import film_outcomes, read_films, table_curve, table_outcomes

FAST = {"steps": 2, "rib_weight": 0}


@pytest.mark.slow
def test_each_fold_is_left_out_of_its_network_and_its_svm(cohort_directory, monkeypatch):
    cohort = lk.load_cohort(cohort_directory).where(lambda case: case.name != "broken")
    listed = {
        case: [TrueNodule(120 + 12 * i, 150, kind=case.name)] for i, case in enumerate(cohort)
    }
    examples, svm_patients = training.examples, []

    def record_network(copies, steps, seed):
        network = NoduleNet().eval()
        network.patients = {copy.nodules[0].kind for copy in copies}
        return network

    def record_examples(radiographs):
        svm_patients.append({each.patient for each in radiographs})
        return examples(radiographs)

    monkeypatch.setattr(training, "fit_network", record_network)
    monkeypatch.setattr(training, "examples", record_examples)
    settings = training.Settings(**FAST)
    detector, _ = training.fit_detector(*training.prepare_cases(listed, settings, 1), settings, 1)
    svms = [detector.feature_classifier, *detector.fold_classifiers]
    for case in cohort:
        blind = detector.blind_to(case.patient)
        (network,) = blind.networks
        assert network.patients == svm_patients[svms.index(blind.feature_classifier)]
        assert (len(network.patients), case.name in network.patients) == (4, False)
    assert detector.blind_to("a new patient") is detector


@pytest.mark.slow
def test_a_retrained_model_detects_and_excludes_the_held_out_third(cohort_directory, tmp_path):
    model, cohort = tmp_path / "nodules.npz", lk.load_cohort(cohort_directory)
    options = FAST | {"folds": 2, "hold_out": [cohort.name], "jobs": 1}
    training.train([cohort], out=model, **options)
    used = set(cohort.where(held_out=False).patients) - {"broken"}
    assert set(load_model("nodules", model).card.patients) == used
    assert len(used) < 6
    scan = lk.read_scan(cohort_directory / "film0.png")
    best = lk.detect_nodules(scan, threshold=-np.inf, method="features", model=model)[0]
    assert np.hypot(best.row - 120, best.col - 150) < 15
    table = score_cohort(cohort, jobs=1, model=model).dropna(subset="split")
    assert ((table["split"] == "cross-validated") == table["patient"].isin(used)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 6}, "at least 6 patients with a nodule, got 5"),
        ({"steps": -1}, "steps must be at least 0"),
        ({"hold_out": ["other"]}, "--hold-out"),
    ],
)
def test_invalid_options_are_refused_before_any_radiograph_is_prepared(
    cohort_directory, tmp_path, monkeypatch, options, message
):
    monkeypatch.setattr(training, "prepare_case", None)
    with pytest.raises(ValueError, match=message):
        training.train([lk.load_cohort(cohort_directory)], out=tmp_path / "a.npz", **FAST | options)


@pytest.mark.slow
def test_a_refused_radiograph_is_a_miss_and_an_unreadable_one_is_reported(
    cohort_directory, tmp_path
):
    for name in ("film0.png", "broken.png"):
        shutil.copy(cohort_directory / name, tmp_path)
    Image.new("L", (300, 300), 128).save(tmp_path / "blank.png")
    (tmp_path / "nodules.csv").write_text("case,row,col\nfilm0,120,150\nblank,99,99")
    table = score_cohort(lk.load_cohort(tmp_path), jobs=1)
    assert table.loc[table["error"].notna(), "case"].tolist() == ["broken"]
    assert table_curve(table).sensitivity[-1] == 0.5
    assert "2 nodules.\nRefused radiographs, whose nodules count as missed: 1" in summarize_table(
        table[table["error"].isna()]
    )


@pytest.mark.slow
def test_a_table_holds_the_detections_of_detect_nodules(cohort_directory):
    cohort = lk.load_cohort(cohort_directory).where(patient="film5")
    table = score_cohort(cohort, jobs=1)
    for method, column in (("network", "score"), ("features", "feature_score")):
        detections = lk.detect_nodules(cohort[0].read_scan(), threshold=-np.inf, method=method)
        (outcome,) = film_outcomes(table, column)
        np.testing.assert_allclose(outcome.false_scores, [m.score for m in detections], atol=0.001)


@pytest.mark.slow
def test_the_shipped_model_scores_on_its_held_out_patients_as_its_table_says():
    held_out = lk.load_cohort("nih").where(held_out=True)
    assert not set(held_out.patients) & set(load_model("nodules").card.patients)
    cases = held_out.where(lambda case: case.info["finding"] != "none" or case in held_out[::3])
    report = lk.evaluate(lambda image: lk.detect_nodules(image, threshold=-np.inf), cases, jobs=1)
    table = load_results("nodules_nih")
    table = table[table["case"].isin([case.name for case in cases])]
    figures = report.summary[report.summary["method"] == "yours"].set_index("measure")["value"]
    for rate in (0.5, 2):
        expected = table_curve(table).sensitivity_at(rate)
        assert figures[f"sensitivity at {rate} FP per image"] == pytest.approx(expected, abs=0.04)
    best = [report.answer(name)[0, 2] for name in table["case"].unique()]
    stored = [scores.max() for scores in read_films(table, "score")[1]]
    assert np.abs(np.subtract(best, stored)).mean() < 0.1


@pytest.mark.slow
def test_jsrt_as_published_gives_the_same_detections(data_dir, tmp_path):
    case = list_cases(data_dir / "jsrt")[0]
    large = lk.data.resize(case.read_scan().pixels, (2048, 2048))
    ((1 - large) * 4095).round().astype(">u2").tofile(tmp_path / f"{case.name}.IMG")
    (tmp_path / "CLNDAT_EN.txt").write_bytes((data_dir / "jsrt" / "CLNDAT_EN.txt").read_bytes())
    (outcome,) = table_outcomes(score_cohort(lk.load_cohort(tmp_path), jobs=1), radius=10)
    (expected,) = film_outcomes(score_cohort(lk.load_cohort(data_dir / "jsrt")[:1], jobs=1))
    assert outcome.nodule_scores == pytest.approx(expected.nodule_scores, abs=0.7)
