"""Matching detections with nodules."""

import numpy as np
import pytest

from lungkit.cohorts.marks import convert_detections, judge_marks, marks_curve
from lungkit.data.nodule_lists import TrueNodule


def test_a_hit_is_in_the_box_or_within_15_mm_and_only_normal_images_have_false_positives():
    detections, shape = np.array([[50, 69, 0.4], [50, 71, 0.9]]), (100, 100)
    boxed = judge_marks([TrueNodule(50, 50, box=(10, 40))], detections, shape, (1, 1))
    near, far = (judge_marks([TrueNodule(50, 50)], detections, shape, (1, mm)) for mm in (0.7, 1))
    assert [outcome.nodule_scores[0] for outcome in (boxed, near, far)] == [0.4, 0.9, -np.inf]
    normal = judge_marks([], np.array([[1, 1, 0.5]]), shape, None)
    curve = marks_curve([boxed, near, far, normal])
    assert (curve.sensitivity_at(0.5), curve.sensitivity_at(1)) == pytest.approx((1 / 3, 2 / 3))


def test_detections_without_a_score_get_0_and_other_outputs_are_rejected():
    assert convert_detections([(1, 2), (3, 4, 5)]).tolist() == [[1, 2, 0], [3, 4, 5]]
    for output in (None, (1, 2), np.zeros((8, 8)), [(1, 2, np.nan)]):
        with pytest.raises(ValueError, match="detection"):
            convert_detections(output)
