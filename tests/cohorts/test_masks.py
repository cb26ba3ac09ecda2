"""The segmentation tasks."""

import numpy as np
import pytest

import lungkit as lk
from tests.cohorts.helpers import BRAINS, threshold, write_cohort

LABELS = np.tile(np.repeat([0, 1, 2, 3], 4), (16, 1))


def test_a_failure_on_a_healthy_case_scores_0_and_an_empty_mask_scores_1():
    functions = {"empty": lambda image: image > 1, "failing": lambda image: 1 / 0}
    table = lk.evaluate(functions, lk.load_cohort("brain_healthy")[:3]).table
    assert (table.empty_dice.mean(), table.failing_dice.mean()) == (1, 0)


def test_the_baseline_does_not_use_the_mask_that_it_is_scored_on(tmp_path):
    left = np.tile(np.arange(64) < 32, (64, 1))
    images, masks = dict.fromkeys("ab", np.eye(64) * 255), {"a": left, "b": ~left}
    table = lk.evaluate(threshold, write_cohort(tmp_path, images=images, masks=masks)).table
    assert table.baseline_dice.tolist() == [0, 0]


def test_labels_must_be_numbered_as_in_the_truth(tmp_path):
    write_cohort(tmp_path, images={"a": LABELS * 80}, masks={"a": LABELS})
    functions = {"swapped": lambda image: np.array([0, 2, 1, 3])[LABELS], "binary": threshold}
    table = lk.evaluate(functions, tmp_path, task="labels").table
    assert table.swapped_dice[0] == pytest.approx(1 / 3)
    assert "several labels" in table.binary_miss[0]


def test_tumor_masks_are_rejected_as_tissue_labels():
    with pytest.raises(ValueError, match="gray matter"):
        lk.evaluate(threshold, BRAINS[:1], task="tissues")
