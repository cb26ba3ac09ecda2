"""FROC against worked examples, scikit-learn's ROC and a simulation of chance."""

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from lungkit.metrics.froc import (
    ImageOutcome,
    chance_sensitivity,
    froc,
    match_detections,
    sensitivity_interval,
)


def test_a_detection_hits_within_the_radius_and_a_second_hit_is_no_false_positive():
    detections, scores = [(0, 25), (10, 0), (0, 25.1)], [0.9, 0.5, 0.7]
    lenient = match_detections([(0, 0), (200, 200)], detections, scores)
    assert lenient.nodule_scores.tolist() == [0.9, -np.inf]
    assert lenient.false_scores.tolist() == [0.7]
    strict = match_detections([(0, 0)], detections, scores, radius=10)
    assert (strict.nodule_scores.tolist(), strict.false_scores.tolist()) == ([0.5], [0.9, 0.7])


def test_one_detection_cannot_hit_two_nodules():
    assert match_detections([(0, 0), (0, 30)], [(0, 20)], [1]).nodule_scores.tolist() == [
        -np.inf,
        1,
    ]


def test_worked_curve_with_a_tie_a_miss_and_an_empty_image():
    outcomes = [
        ImageOutcome(np.array([0.9, 0.5]), np.array([0.7, 0.5])),
        ImageOutcome(np.array([-np.inf, 0.2]), np.array([0.4])),
        match_detections([], [], []),
    ]
    curve = froc(outcomes)
    assert [curve.sensitivity_at(rate) for rate in (0, 0.5, 0.7, 1, 99)] == [
        *(0.25, 0.25, 0.5, 0.75, 0.75)
    ]
    assert curve.threshold_at(0.7) == 0.5


@pytest.mark.parametrize("seed", range(5))
def test_curve_is_the_roc_curve_rescaled(seed):
    rng = np.random.default_rng(seed)
    outcomes = [
        ImageOutcome(rng.normal(1, size=rng.integers(3)).round(1), rng.normal(size=9).round(1))
        for _ in range(20)
    ]
    true = np.concatenate([outcome.nodule_scores for outcome in outcomes])
    scores = np.concatenate([true, *(outcome.false_scores for outcome in outcomes)])
    false_rate, true_rate, _ = roc_curve(
        np.arange(len(scores)) < len(true), scores, drop_intermediate=False
    )
    curve = froc(outcomes)
    np.testing.assert_allclose(curve.false_positives, false_rate * 9)
    np.testing.assert_allclose(curve.sensitivity, true_rate)


def test_interval_is_the_binomial_one_without_false_positives():
    outcomes = [
        ImageOutcome(np.array([1 if i < 80 else -np.inf]), np.array([])) for i in range(100)
    ]
    assert sensitivity_interval(outcomes, 1) == pytest.approx((0.72, 0.88), abs=0.015)


def test_chance_matches_random_detections():
    rng = np.random.default_rng(0)
    outcomes = [
        match_detections([(100, 100)], rng.uniform(0, 200, (5, 2)), np.ones(5)) for _ in range(3000)
    ]
    expected = chance_sensitivity([np.pi * 25**2 / 200**2], 5)
    assert froc(outcomes).sensitivity_at(5) == pytest.approx(expected, abs=0.02)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="one score"):
        match_detections([], [(1, 1)], [np.nan])
    with pytest.raises(ValueError, match="at least one radiograph"):
        froc([])
    with pytest.raises(ValueError, match="rate"):
        froc([match_detections([], [], [])]).sensitivity_at(-1)


def test_normal_only_counts_false_positives_per_normal_image():
    abnormal = ImageOutcome(np.array([0.5]), np.array([0.9, 0.9, 0.9]))
    normal = ImageOutcome(np.array([]), np.array([0.7]))
    assert froc([abnormal, normal]).point_at(0.5) == (1, 2)
    assert froc([abnormal, normal], normal_only=True).point_at(0.5) == (1, 1)
    assert froc([abnormal], normal_only=True).point_at(0.5) == (1, 3)
