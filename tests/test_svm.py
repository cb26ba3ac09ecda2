import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC

from lungkit.svm import GaussianMachine


def make_radial_dataset(seed, n=300, offset=0.0):
    points = np.random.default_rng(seed).normal(size=(n, 4))
    return points + offset, np.linalg.norm(points, axis=1) > 1.8


@pytest.mark.parametrize("gamma", ["scale", "auto", 0.05, 30.0])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-3)])
def test_agrees_with_scikit_learn(gamma, dtype, tolerance):
    svc = SVC(gamma=gamma, C=5).fit(*make_radial_dataset(0, offset=100))
    points = make_radial_dataset(1, n=2001, offset=100)[0].astype(dtype)
    decisions = GaussianMachine.from_svc(svc).decision_function(points)
    assert decisions.dtype == dtype
    np.testing.assert_allclose(decisions, svc.decision_function(points), atol=tolerance)


@pytest.mark.parametrize("gamma", [None, 0.7])
def test_agrees_with_kernel_ridge(gamma):
    ridge = KernelRidge(kernel="rbf", gamma=gamma).fit(*make_radial_dataset(0))
    points = make_radial_dataset(1)[0]
    decisions = GaussianMachine.from_kernel_ridge(ridge).decision_function(points)
    np.testing.assert_allclose(decisions, ridge.predict(points), atol=1e-9)


def test_round_trip_through_arrays_preserves_predictions():
    points, labels = make_radial_dataset(0)
    svc = SVC().fit(points, labels)
    machine = GaussianMachine.from_arrays(GaussianMachine.from_svc(svc).to_arrays())
    np.testing.assert_array_equal(machine.predict(points), svc.predict(points))
    assert machine.predict(np.empty((0, 4))).shape == (0,)


def test_unsupported_models_and_features_are_rejected():
    points, labels = make_radial_dataset(0)
    with pytest.raises(ValueError, match="rbf"):
        GaussianMachine.from_svc(SVC(kernel="linear").fit(points, labels))
    with pytest.raises(ValueError, match="two classes"):
        GaussianMachine.from_svc(SVC().fit(points, np.arange(len(points)) % 3))
    with pytest.raises(ValueError, match="rbf"):
        GaussianMachine.from_kernel_ridge(KernelRidge().fit(points, labels))
    with pytest.raises(ValueError, match=r"\(n, 4\)"):
        GaussianMachine.from_svc(SVC().fit(points, labels)).predict(points[:, :3])
