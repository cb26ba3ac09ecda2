"""The experiment behind the rib tables."""

import pytest

from experiments import ribs as experiment
from lungkit.cohorts import load_cohort
from lungkit.data import load_model, load_results
from lungkit.ribs.pairs import list_paired_cases
from tests.ribs.images import write_pairs


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.mark.slow
def test_cross_validation_never_trains_on_the_scored_patient(directory, monkeypatch):
    def get_case_names(pairs, **_):
        return " ".join(pair.case.name for pair in pairs)

    monkeypatch.setattr(experiment, "fit_rib_network", get_case_names)
    monkeypatch.setattr(
        experiment, "score_case", lambda case, model, nodules: {"trained_on": model}
    )
    table = experiment.score_cohort(load_cohort(directory), jobs=1, folds=2)
    assert table.trained_on.tolist() == ["bob_1", "bob_1", "ann_1 ann_2"]


@pytest.mark.slow
def test_the_shipped_table_comes_from_the_shipped_model(data_dir):
    row = load_results("ribs_jsrt").iloc[0]
    case = next(
        case for case in list_paired_cases(load_cohort(data_dir / "jsrt")) if case.name == row.case
    )
    assert case.patient not in load_model("ribs").card.patients
    score = experiment.score_case(case, nodules=1)["rib_removal"]
    assert score == pytest.approx(row.rib_removal, abs=0.01)
