"""The experiment behind the lung tables."""

import re

import pytest

from experiments import lungs as experiment
from lungkit.cohorts import load_cohort
from lungkit.data import load_results
from tests.lungs.cohorts import write_cohort, write_damaged_cohort


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("cohort"))


pytestmark = pytest.mark.slow


def score_directory(source, **options):
    return experiment.score_cohort(load_cohort(source), jobs=1, **options).set_index("case")


def test_scores_perturbed_and_unlabeled_cases(directory):
    table = score_directory(directory, changes=True)
    assert len(table.loc["a"]) == 8
    assert table.loc["a"].unet.min() > 0.95
    assert table.loc["b"].threshold_svm > 0.9 > table.loc["b"].plain_threshold
    assert table.loc["d"].unet.isna().all()
    assert table.loc["d"].agreement.mean() > 0.9


def test_summary_shows_no_score_for_cases_without_masks(directory):
    output = experiment.summarize_table(
        score_directory(directory / "images", changes=True).reset_index()
    )
    assert "Not scored: 4 cases" in output
    assert not re.search(r"agreement|Dice|0\.\d\d", output)


def test_rotated_images_are_counted_as_refused(directory):
    table = score_directory(directory, turns=True).reset_index()
    summary, table = experiment.summarize_table(table), table.set_index("change")
    refused = table[["unet_refused", "threshold_svm_refused"]]
    assert not refused.loc[["none", "mirrored"]].any(axis=None)
    assert refused.drop(["none", "mirrored"]).to_numpy().tolist() == [[1, 1]] * 20
    assert table.loc["flipped"].unet.max() == 0
    assert re.search(r"transposed +4 of 4 +4 of 4", summary)


def test_bad_cases_keep_a_row_of_the_table(tmp_path):
    table = score_directory(write_damaged_cohort(tmp_path))
    assert sorted(table.error.dropna().index) == ["a", "f"]
    assert table.loc["b"].unet > 0.95


def test_stored_hannover_table_is_reproduced():
    table = score_directory("hannover")
    stored = load_results("lungs_hannover").query("change == 'none'").set_index("case")
    assert list(table.index) == list(stored.index)
    for column in ("mean_mask", "threshold_svm", "unet"):
        assert (table[column] - stored[column]).abs().mean() < 0.002, column
