"""Step 5: select features, score the candidates with an SVM, and suppress duplicates."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungkit.data import Floats
from lungkit.metrics.froc import compute_distances
from lungkit.svm import GaussianMachine

MERGE_DISTANCE_MM = 12.0
_MAX_Z_SCORE = 4.0
_FITTED_ARRAYS = ("selected_", "weights_", "mean_", "spread_")


def select_features(features: ArrayLike, is_nodule: ArrayLike, count: int) -> list[int]:
    """Choose `count` columns, each time the one that most improves a linear discriminant.

    This is forward selection. A chosen column is projected out of the others, so a near copy of it
    has nothing left to add.

    Parameters
    ----------
    features : (n, columns) array
    is_nodule : (n,) bool array
    count : int

    Returns
    -------
    list of int
        The column indices, in the order of their selection.

    Examples
    --------
    >>> noise, signal = [1, -1, 1, -1], [0, 0.1, 1, 0.9]
    >>> select_features(np.transpose([noise, signal]), [False, False, True, True], 1)
    [1]
    """
    columns = np.column_stack([features, is_nodule]).astype(float)
    if not 0 <= count < columns.shape[1]:
        raise ValueError(f"count must be from 0 to {columns.shape[1] - 1}, got {count}.")
    covariance = np.cov(columns, rowvar=False)
    regularization = 1e-6 * np.diag(covariance) + 1e-12
    chosen: list[int] = []
    for _ in range(count):
        variance = np.diag(covariance) + regularization
        gain = covariance[:-1, -1] ** 2 / variance[:-1]
        gain[chosen] = -1
        best = int(gain.argmax())
        covariance = covariance - np.outer(covariance[best], covariance[best]) / variance[best]
        chosen.append(best)
    return chosen


class NoduleClassifier:
    """Standardize, select features, then fit an SVM.

    Parameters
    ----------
    n_features, n_negatives : int
        How many features to select, and how many evenly spaced non-nodules to learn from.
    C : float
        The penalty for a misclassified candidate. Both classes have the same total weight.
    gamma : float
        The kernel is ``exp(-gamma * d)``, with d the mean squared difference of the inputs.
    kernel : {"gaussian", "linear"}
    offset : float
        Added to every score, to put the operating point at 0.
    """

    def __init__(
        self,
        n_features: int = 15,
        C: float = 1.0,
        gamma: float = 0.1,
        *,
        kernel: Literal["gaussian", "linear"] = "gaussian",
        n_negatives: int = 3000,
        offset: float = 0.0,
    ) -> None:
        self.n_features, self.n_negatives = n_features, n_negatives
        self.C, self.gamma, self.kernel, self.offset = C, gamma, kernel, offset

    def fit(self, features: ArrayLike, is_nodule: ArrayLike) -> Self:
        """Fit to one row of features per candidate."""
        from sklearn.svm import SVC

        values, labels = np.asarray(features, float), np.asarray(is_nodule, bool)
        if labels.all() or not labels.any():
            raise ValueError("Training needs candidates that are nodules and others that are not.")
        if self.kernel not in ("gaussian", "linear"):
            raise ValueError(f'kernel must be "gaussian" or "linear", not {self.kernel!r}.')
        self.selected_ = np.array(select_features(values, labels, self.n_features))
        self.weights_ = np.full(self.n_features, self.n_features**-0.5)
        self.mean_ = values[:, self.selected_].mean(axis=0)
        self.spread_ = values[:, self.selected_].std(axis=0) + 1e-6

        negatives = np.flatnonzero(~labels)
        spaced = np.linspace(0, len(negatives) - 1, min(self.n_negatives, len(negatives)))
        rows = np.concatenate([np.flatnonzero(labels), negatives[spaced.astype(int)]])
        kernel = "rbf" if self.kernel == "gaussian" else "linear"
        svc = SVC(C=self.C, kernel=kernel, gamma=self.gamma, class_weight="balanced")
        svc.fit(self._standardize(values[rows]), labels[rows])
        self.machine_ = GaussianMachine.from_svc(svc) if kernel == "rbf" else svc
        return self

    def decision_function(self, features: ArrayLike) -> Floats:
        """Return each candidate's score: the higher, the more like a nodule."""
        inputs = self._standardize(np.asarray(features, float))
        return np.asarray(self.machine_.decision_function(inputs), float) + self.offset

    def compute_contributions(self, features: ArrayLike) -> dict[int, float]:
        """Return, for each selected column, how much it changes the score of one row of `features`.

        That is the score minus the score with that feature replaced by its training mean.
        """
        replaced = np.tile(np.asarray(features, float), (len(self.selected_), 1))
        replaced[np.arange(len(self.selected_)), self.selected_] = self.mean_
        changes = self.decision_function(np.atleast_2d(features)) - self.decision_function(replaced)
        return dict(zip(self.selected_.tolist(), changes.tolist(), strict=True))

    def settings(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {name: value for name, value in vars(self).items() if not name.endswith("_")}

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return a fitted Gaussian classifier as named arrays, ready for a model file."""
        arrays = {name: getattr(self, name) for name in _FITTED_ARRAYS}
        return arrays | self.machine_.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], **settings: Any) -> Self:
        """Rebuild a classifier from the result of `to_arrays` and its constructor's settings."""
        settings.pop("likelihood_weight", None)  # stored by 0.1.0; weights_ includes it
        classifier = cls(**settings)
        vars(classifier).update({name: arrays[name] for name in _FITTED_ARRAYS})
        classifier.machine_ = GaussianMachine.from_arrays(arrays)
        return classifier

    def _standardize(self, values: Floats) -> NDArray[np.float32]:
        standard = (values[:, self.selected_] - self.mean_) / self.spread_
        # Far from every support vector the kernel fades, and an obvious mass would score low.
        standard[:, : self.n_features] = standard[:, : self.n_features].clip(
            -_MAX_Z_SCORE, _MAX_Z_SCORE
        )
        return np.asarray(standard * self.weights_, np.float32)


def merge_marks(points: ArrayLike, diameters: ArrayLike, scores: ArrayLike) -> NDArray[np.intp]:
    """Apply non-maximum suppression, and return the indices of the kept detections, best first.

    A detection is dropped if it lies inside a better one, or within `MERGE_DISTANCE_MM` of it.
    `points` and `diameters` are in mm.
    """
    radii = np.maximum(np.asarray(diameters, float) / 2, MERGE_DISTANCE_MM)
    suppresses = compute_distances(points, points) < radii[:, None]
    is_suppressed, kept = np.zeros(len(radii), bool), []
    for index in np.argsort(-np.asarray(scores, float), kind="stable"):
        if not is_suppressed[index]:
            kept.append(index)
            is_suppressed |= suppresses[index]
    return np.array(kept, np.intp)
