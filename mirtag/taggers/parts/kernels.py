"""The numerical parts of multiple kernel ridge regression: each view's kernel, the view weights, and the solver.

The weights minimise the error on held-out artists. The solver works in an eigenbasis, where applying a penalty is
one element-wise division.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from mirtag.data.views import Matrix, Views, convert_to_dense, is_sparse
from mirtag.taggers.parts.preprocessing import compute_column_means, fill_missing_values

_QUANTILE_LEVELS = np.array([0.005, 0.025, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.975, 0.995])
_NORMAL_QUANTILE_STEPS = np.diff([NormalDist().inv_cdf(level) for level in _QUANTILE_LEVELS]).astype(np.float32)
_DISTANCE_OFFSET = 1e-3  # keeps the square root from amplifying the rounding error of distances near 0

_LOG_WEIGHT_PRIOR_STD = 1.0

_BLOCK_SIZE = 2048
_MAX_HELD_OUT_GROUP_SIZE = 256
_JITTER = 1e-4
_MAX_VALIDATION_LANDMARKS = 1000

Kernel = Callable[[np.ndarray], np.ndarray]
"""A function from row indices to the (rows, landmarks) kernel matrix."""


def fit_view(landmarks: Matrix) -> dict[str, Any]:
    """Fit the normalisation of one view to its (landmarks, columns) matrix `landmarks`.

    The keys of the result are stored in model files:

    knots, rises
        Each column's quantiles (None for sparse input), and the steps between the standard normal's quantiles.
    present
        The mask of the landmarks that have this view.
    offset
        The constant that is added to squared distances.
    centre, unit
        The mean and scale that give the landmarks a mean squared distance of 1 from each other.
    landmarks
        The normalised landmarks.
    """
    mask = Views(view=landmarks).get_presence_mask("view")
    view: dict[str, Any] = {"knots": None, "present": mask, "rises": _NORMAL_QUANTILE_STEPS, "offset": _DISTANCE_OFFSET}
    if not is_sparse(landmarks):
        values = np.asarray(landmarks, np.float64)[mask] if mask.any() else np.zeros((1, landmarks.shape[1]))
        view["knots"] = np.quantile(fill_missing_values(values, compute_column_means(values)), _QUANTILE_LEVELS, axis=0)
    points = _normalize_features(landmarks, view)
    view["centre"] = points[mask].sum(axis=0) / np.float32(max(mask.sum(), 1))
    points = (points - view["centre"]) * mask[:, None]
    view["unit"] = float(np.sqrt(2 * np.square(points).sum() / max(mask.sum(), 1))) or 1.0
    return view | {"landmarks": points / np.float32(view["unit"])}


def compute_view_kernel(view: dict[str, Any], songs: Matrix, gamma: float) -> np.ndarray:
    """Return exp(-`gamma` · distance) from each of `songs` to each landmark of `view`, 0 for a missing landmark."""
    points = _normalize_features(songs, view) - view["centre"]
    points /= np.float32(view["unit"])
    landmarks = view["landmarks"]
    # In place, because allocating arrays of this size costs more than the arithmetic.
    squared = (-2 * points) @ landmarks.T
    squared += np.einsum("ij,ij->i", points, points)[:, None]
    squared += np.einsum("ij,ij->i", landmarks, landmarks) + np.float32(view["offset"])
    distances = np.sqrt(np.maximum(squared, np.float32(view["offset"]), out=squared), out=squared)
    kernel = np.exp(np.multiply(distances, -np.float32(gamma), out=distances), out=distances)
    if view["present"].all():
        return kernel
    return kernel * view["present"]


def optimize_view_weights(
    kernels: np.ndarray, targets: np.ndarray, groups: list[np.ndarray], prior: np.ndarray
) -> np.ndarray:
    """Return the view weights, summing to 1, that minimise the leave-one-group-out error over `groups`.

    `kernels` is (views, songs, songs), and `targets` is (songs, tags) and centred. The ridge penalty is fixed at 1, so
    the unnormalised weights' sum sets its strength. With few songs, the weights stay near the (views,) `prior`.
    """
    from scipy.optimize import minimize

    log_prior = np.log(prior / prior.sum())

    def compute_loss(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.exp(log_weights)
        error, gradient = compute_held_out_error(kernels, weights, targets, groups)
        deviation = log_weights - log_prior - np.mean(log_weights - log_prior)
        loss = len(targets) / 2 * np.log(error) + deviation @ deviation / (2 * _LOG_WEIGHT_PRIOR_STD**2)
        return loss, len(targets) / 2 * gradient * weights / error + deviation / _LOG_WEIGHT_PRIOR_STD**2

    bounds = [(-8, 5)] * len(prior)
    result = minimize(compute_loss, log_prior, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 12})
    weights = np.exp(result.x)
    return weights / weights.sum()


def compute_held_out_error(
    kernels: np.ndarray, weights: np.ndarray, targets: np.ndarray, groups: list[np.ndarray]
) -> tuple[float, np.ndarray]:
    """Return the leave-one-group-out squared error of ridge regression, and its gradient with respect to `weights`.

    K is the weighted sum of `kernels`, y is `targets`, and each of `groups` is a contiguous range of rows.
    With B = (K + I)⁻¹, the held-out residuals of group g are B_gg⁻¹ (B y)_g.
    """
    inverse = np.linalg.inv(np.tensordot(weights, kernels, 1) + np.eye(len(targets)))
    dual = inverse @ targets
    residuals = np.empty_like(dual)
    dual_gradient = np.empty_like(dual)
    left_factor = np.empty_like(inverse)
    for rows in groups:
        block = slice(rows[0], rows[-1] + 1)
        block_inverse = np.linalg.inv(inverse[block, block])
        residuals[block] = block_inverse @ dual[block]
        dual_gradient[block] = 2 * block_inverse @ residuals[block]
        left_factor[:, block] = inverse[:, block] @ (residuals[block] @ dual_gradient[block].T)
    kernel_gradient = left_factor @ inverse - dual @ (inverse @ dual_gradient).T
    return float(np.square(residuals).sum()) + 1e-12, np.tensordot(kernels, kernel_gradient, 2)


@dataclass
class SpectralRidge:
    """A ridge problem on kernel features Φ, rotated so that ΦᵀΦ is the diagonal matrix of `eigenvalues`."""

    eigenvalues: np.ndarray
    projected_targets: np.ndarray
    """Φᵀ y."""
    features: np.ndarray
    """The rows of Φ for the validation songs."""
    solve_dual: Callable[[float], np.ndarray]
    """A function from a penalty to the (landmarks, tags) dual coefficients."""

    @classmethod
    def decompose_exact(cls, kernel: Kernel, targets: np.ndarray, valid_rows: np.ndarray) -> Self:
        """Eigendecompose the full `kernel` matrix for (songs, tags) `targets`, keeping the features of `valid_rows`."""
        gram = kernel(np.arange(len(targets))).astype(float)
        eigenvalues, eigenvectors = np.linalg.eigh((gram + gram.T) / 2)
        is_positive = eigenvalues > 1e-6 * max(eigenvalues[-1], 1)
        eigenvalues = eigenvalues[is_positive]
        eigenvectors = eigenvectors[:, is_positive]
        features = eigenvectors * np.sqrt(eigenvalues)
        rotated_targets = eigenvectors.T @ targets

        def solve_dual(penalty: float) -> np.ndarray:
            return eigenvectors @ (rotated_targets / (eigenvalues + penalty)[:, None])

        return cls(eigenvalues, features.T @ targets, features[valid_rows], solve_dual)

    @classmethod
    def decompose_nystroem(
        cls, kernel: Kernel, targets: np.ndarray, valid_rows: np.ndarray, landmarks: np.ndarray
    ) -> Self:
        """Approximate `kernel` on the rows `landmarks` for (songs, tags) `targets`, by the Nyström method.

        The features are whitened before they are multiplied, so float32 suffices. The eigenbasis and the features of
        `valid_rows` only select the penalty and fit the link, so they use the first landmarks; `solve_dual` uses all.
        """
        from scipy.linalg import blas, cho_solve, eigh, solve_triangular

        factor = _compute_cholesky(kernel(landmarks), _JITTER)
        rank = min(len(landmarks), _MAX_VALIDATION_LANDMARKS)
        gram = np.zeros_like(factor, order="F")
        moment = np.zeros((len(factor), targets.shape[1]))
        features = np.empty((len(valid_rows), rank), np.float32)
        all_rows = np.concatenate([valid_rows, np.setdiff1d(np.arange(len(targets)), valid_rows)])
        for start in range(0, len(all_rows), _BLOCK_SIZE):
            rows = all_rows[start : start + _BLOCK_SIZE]
            whitened = blas.strsm(1, factor, kernel(rows).T, lower=True, overwrite_b=True)
            gram = blas.ssyrk(1, whitened, 1, gram, lower=True, overwrite_c=True)
            moment += whitened @ targets[rows].astype(np.float32)
            feature_block = features[start : start + _BLOCK_SIZE]
            feature_block[:] = whitened[:rank, : len(feature_block)].T
        eigenvalues, rotation = eigh(gram[:rank, :rank], driver="evd")

        def solve_dual(penalty: float) -> np.ndarray:
            coefficients = cho_solve((_compute_cholesky(gram, penalty), True), moment.astype(np.float32))
            return solve_triangular(factor, coefficients, trans="T", lower=True).astype(float)

        eigenvalues = np.maximum(eigenvalues, 0).astype(float)
        return cls(eigenvalues, rotation.T @ moment[:rank], features @ rotation, solve_dual)

    def compute_coefficients(self, penalty: float) -> np.ndarray:
        """Return the (features, tags) ridge coefficients at `penalty`."""
        return self.projected_targets / (self.eigenvalues + penalty)[:, None]

    def predict_held_out(self, penalties: np.ndarray, targets: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
        """Return the (`penalties`, songs, tags) leave-one-group-out predictions, y - (I - H_gg)⁻¹ (y - ŷ).

        `targets` is y for the validation songs, each of `groups` is a contiguous range of its rows, and H is the hat
        matrix.
        """
        dtype = self.features.dtype
        fitted = self.features @ np.hstack([self.compute_coefficients(penalty) for penalty in penalties]).astype(dtype)
        residuals = targets - np.stack(np.split(fitted, len(penalties), axis=1))
        shrinkages = (1 / (self.eigenvalues + penalties[:, None])).astype(dtype)[:, None]
        for group in groups:
            for rows in np.array_split(group, math.ceil(len(group) / _MAX_HELD_OUT_GROUP_SIZE)):
                block = slice(rows[0], rows[-1] + 1)
                scaled = (self.features[block] * shrinkages).reshape(len(penalties) * len(rows), -1)
                hat_blocks = (scaled @ self.features[block].T).reshape(len(penalties), len(rows), len(rows))
                residuals[:, block] = np.linalg.solve(np.eye(len(rows)) - hat_blocks, residuals[:, block])
        return targets - residuals


def _normalize_features(songs: Matrix, view: dict[str, Any]) -> np.ndarray:
    """Quantile-transform dense columns to a normal scale, or map sparse counts to unit vectors of square roots."""
    knots = view["knots"]
    if knots is None:
        roots = np.sqrt(np.abs(convert_to_dense(songs)), dtype=np.float32)
        return roots / np.maximum(np.linalg.norm(roots, axis=1, keepdims=True), np.float32(1e-9))
    median = knots[len(knots) // 2]
    values = np.nan_to_num((songs - median).astype(np.float32), copy=False)
    edges = (knots - median).astype(np.float32)
    points = np.zeros(values.shape, np.float32)
    ramp = np.empty(values.shape, np.float32)
    for low, high, step in zip(edges[:-1], edges[1:], view["rises"], strict=True):
        np.minimum(np.maximum(values, low, out=ramp), high, out=ramp)
        ramp -= low
        ramp *= step * (high > low) / np.maximum(high - low, np.float32(1e-30))
        points += ramp
    return points


def _compute_cholesky(lower: np.ndarray, ridge: float) -> np.ndarray:
    """Return the Cholesky factor of the symmetric matrix with lower triangle `lower`, plus `ridge` on its diagonal.

    `ridge` grows tenfold until the sum is positive definite, which rounding or missing views can prevent.
    """
    from scipy.linalg import LinAlgError, cholesky

    while True:
        matrix = np.array(lower, order="F")
        np.fill_diagonal(matrix, lower.diagonal() + ridge)
        try:
            return cholesky(matrix, lower=True, overwrite_a=True)
        except LinAlgError:
            ridge *= 10
