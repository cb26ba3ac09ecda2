"""Feature selection, the SVM and non-maximum suppression."""

import numpy as np
import pytest
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression
from sklearn.svm import SVC

from lungkit.nodules import NoduleClassifier, merge_marks, select_features


@pytest.mark.parametrize("seed", range(3))
def test_selection_matches_scikit_learns_forward_search(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(200, 7)) @ rng.normal(size=(7, 7))
    labels = features @ rng.normal(size=7) + rng.normal(size=200) > 1
    search = SequentialFeatureSelector(
        LinearRegression(), n_features_to_select=3, cv=[(np.arange(200), np.arange(200))]
    )
    expected = search.fit(features, labels).get_support(indices=True)
    assert sorted(select_features(features, labels, 3)) == expected.tolist()


def test_classifier_is_scikit_learns_svm_and_survives_storage():
    rng = np.random.default_rng(0)
    features = rng.uniform(-5, 9, (300, 4))
    labels = np.hypot(features[:, 0], features[:, 1]) < 3
    ours = NoduleClassifier(4, C=2, gamma=1).fit(features, labels)
    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    theirs = SVC(C=2, gamma=1 / 4, class_weight="balanced").fit(standard, labels)
    scores = ours.decision_function(features)
    np.testing.assert_allclose(scores, theirs.decision_function(standard), atol=0.01)
    restored = NoduleClassifier.from_arrays(ours.to_arrays(), **ours.settings())
    np.testing.assert_array_equal(restored.decision_function(features), scores)


def test_contributions_of_a_linear_svm_are_its_weights_times_the_z_scores():
    features = np.random.default_rng(0).normal(2, 3, (200, 4))
    labels = features[:, 3] - 0.5 * features[:, 1] > 1
    classifier = NoduleClassifier(2, kernel="linear").fit(features, labels)
    z_scores = ((features[0] - features.mean(axis=0)) / features.std(axis=0))[[3, 1]]
    expected = classifier.machine_.coef_[0] * z_scores / 2**0.5
    contributions = classifier.compute_contributions(features[0])
    assert contributions == pytest.approx({3: expected[0], 1: expected[1]}, abs=1e-4)


def test_detections_inside_or_beside_a_better_one_are_suppressed():
    points = [(0, 0), (0, 20), (0, 30), (100, 0), (100, 8)]
    assert merge_marks(points, [50, 8, 8, 5, 5], [0.9, 0.8, 0.1, 0.3, 0.4]).tolist() == [0, 4, 2]
