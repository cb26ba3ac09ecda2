"""The decision function of an SVM with a Gaussian (RBF) kernel, as batched matrix products."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.svm import SVC

# Kernel values per batch: few enough to fit in the CPU cache.
_BATCH_VALUES = 2**16
# Below this exponent the kernel is negligible, and float32 would use slow denormal numbers.
_MIN_EXPONENT = -60.0


@dataclass(frozen=True, eq=False)
class GaussianMachine:
    """A fitted model ``f(x) = sum_i c_i exp(-gamma |x - s_i|^2) + b``.

    scikit-learn fits the model; this class stores it as plain arrays and evaluates it quickly.

    Attributes
    ----------
    support_vectors : (n, features) array
        The points ``s_i``.
    coefficients : (n,) array
        The signed weights ``c_i``.
    intercept : float
        The offset ``b``.
    gamma : float
        The kernel's inverse squared width.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> machine = GaussianMachine.from_svc(SVC(gamma=1).fit([[0.0], [1.0]], [False, True]))
    >>> machine.predict([[0.2], [0.9]])
    array([False,  True])
    """

    support_vectors: NDArray[Any]
    coefficients: NDArray[Any]
    intercept: float
    gamma: float

    @classmethod
    def from_svc(cls, svc: SVC) -> Self:
        """Copy a fitted two-class ``SVC``; positive decisions mean ``svc.classes_[1]``."""
        if svc.kernel != "rbf" or len(svc.classes_) != 2:
            raise ValueError(
                f"svc must have kernel='rbf' and exactly two classes, "
                f"got {svc.kernel!r} and {len(svc.classes_)}."
            )
        # Only _gamma has the numeric value of gamma="scale" or "auto".
        return cls(svc.support_vectors_, svc.dual_coef_[0], float(svc.intercept_[0]), svc._gamma)

    @classmethod
    def from_kernel_ridge(cls, ridge: KernelRidge) -> Self:
        """Copy a ``KernelRidge`` fitted to one target."""
        if ridge.kernel != "rbf" or ridge.dual_coef_.ndim != 1:
            raise ValueError(
                f"ridge must have kernel='rbf' and a 1-D target, "
                f"got {ridge.kernel!r} and shape {ridge.dual_coef_.shape}."
            )
        gamma = 1 / ridge.n_features_in_ if ridge.gamma is None else ridge.gamma
        return cls(ridge.X_fit_, ridge.dual_coef_, 0.0, float(gamma))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Rebuild a machine from the result of `to_arrays`; other entries are ignored."""
        return cls(
            arrays["support_vectors"],
            arrays["coefficients"],
            float(arrays["intercept"]),
            float(arrays["gamma"]),
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the machine as named arrays, ready for a model file."""
        return {name: np.asarray(value) for name, value in vars(self).items()}

    def decision_function(self, features: ArrayLike) -> NDArray[Any]:
        """Return ``f(x)`` for each row of `features`.

        float32 features are evaluated in float32, which is several times faster than float64.
        """
        points = np.asarray(features)
        n_vectors, n_features = self.support_vectors.shape
        if points.ndim != 2 or points.shape[1] != n_features:
            raise ValueError(f"features must have shape (n, {n_features}), got {points.shape}.")
        dtype = np.float32 if points.dtype == np.float32 else np.float64

        # -gamma |x - s|^2 = [x, |x|^2, 1] . gamma [2 s, -1, -|s|^2], which is one matrix product.
        # Centering first avoids catastrophic cancellation between the three terms.
        center = self.support_vectors.mean(axis=0, dtype=np.float64).astype(dtype)
        s = self.support_vectors - center
        right = self.gamma * np.vstack([2 * s.T, -np.ones(n_vectors), -(s * s).sum(axis=1)])
        right, coefficients = right.astype(dtype), self.coefficients.astype(dtype)

        decisions: NDArray[Any] = np.empty(len(points), dtype)
        batch_size = max(128, _BATCH_VALUES // n_vectors)
        for start in range(0, len(points), batch_size):
            x = points[start : start + batch_size] - center
            left = np.column_stack([x, np.einsum("ij,ij->i", x, x), np.ones(len(x), dtype)])
            exponent = left @ right
            np.clip(exponent, _MIN_EXPONENT, 0.0, out=exponent)
            decisions[start : start + batch_size] = np.exp(exponent, out=exponent) @ coefficients
        decisions += self.intercept
        return decisions

    def predict(self, features: ArrayLike) -> NDArray[np.bool_]:
        """Return True for each row of `features` on the positive side of the boundary."""
        return self.decision_function(features) > 0
