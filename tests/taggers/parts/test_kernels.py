import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from mirtag.taggers.parts.kernels import SpectralRidge, compute_held_out_error


@pytest.fixture
def ridge_problem():
    rng = np.random.default_rng(0)
    kernels = np.array([rbf_kernel(rng.normal(size=(20, 3))) for _ in range(2)])
    return kernels, np.array([0.5, 2]), rng.normal(size=(20, 2)), np.split(np.arange(20), [1, 7, 15])


def test_closed_form_held_out_predictions_equal_refitting():
    rng = np.random.default_rng(0)
    features = np.linalg.svd(rng.normal(size=(30, 8)), full_matrices=False)[0] * 3
    targets = rng.normal(size=(30, 2))
    groups = np.split(np.arange(30), [1, 7, 20])
    ridge = SpectralRidge(np.full(8, 9.0), features.T @ targets, features, None)
    _, actual = ridge.predict_held_out(np.array([1, 2]), targets, groups)
    for rows in groups:
        refitted = Ridge(2, fit_intercept=False).fit(np.delete(features, rows, 0), np.delete(targets, rows, 0))
        np.testing.assert_allclose(actual[rows], refitted.predict(features[rows]))


def test_nystroem_in_float32_solves_normal_equations(monkeypatch):
    monkeypatch.setattr("mirtag.taggers.parts.kernels._MAX_VALIDATION_LANDMARKS", 20)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(300, 4))
    targets = rng.normal(size=(300, 2))
    landmarks = rng.permutation(300)[:60]
    kernel = np.exp(-np.linalg.norm(points[:, None] - points[landmarks], axis=2))
    ridge = SpectralRidge.decompose_nystroem(
        lambda rows: kernel[rows].astype(np.float32), targets, np.arange(50, 150), landmarks
    )
    expected = np.linalg.solve(kernel.T @ kernel + 0.5 * kernel[landmarks], kernel.T @ targets)
    np.testing.assert_allclose(kernel @ ridge.solve_dual(0.5), kernel @ expected, atol=1e-3)


def test_held_out_error_equals_refitting(ridge_problem):
    kernels, weights, targets, groups = ridge_problem
    kernel = np.tensordot(weights, kernels, 1)
    expected = 0
    for rows in groups:
        train = np.delete(np.arange(20), rows)
        model = KernelRidge(alpha=1, kernel="precomputed").fit(kernel[np.ix_(train, train)], targets[train])
        expected += np.square(model.predict(kernel[np.ix_(rows, train)]) - targets[rows]).sum()
    error, _ = compute_held_out_error(kernels, weights, targets, groups)
    assert error == pytest.approx(expected)


def test_held_out_error_gradient_matches_finite_differences(ridge_problem):
    kernels, weights, targets, groups = ridge_problem
    error, gradient = compute_held_out_error(kernels, weights, targets, groups)
    perturbed = [compute_held_out_error(kernels, weights + step, targets, groups)[0] for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(gradient, (np.array(perturbed) - error) / 1e-6, rtol=1e-3)
