"""Preprocess song vectors, dense or sparse: dimensionality reduction, interaction terms and mean imputation."""

from typing import Self

import numpy as np

from mirtag.core.component import Estimator
from mirtag.data.views import Matrix, convert_to_dense


class FewerColumns(Estimator):
    """Principal component analysis that applies only if the input has more columns than a limit.

    Parameters
    ----------
    at_most
        The maximum number of output columns.
    per_song
        The maximum number of output columns per training song. This limit is never below 2 columns.
    """

    at_most: int | None = None
    per_song: float | None = None

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Fit the principal axes of the (songs, columns) matrix `X`, if it exceeds a limit. `y` is ignored."""
        from sklearn.decomposition import PCA

        song_count, column_count = X.shape
        limit = int(self.at_most or column_count)
        if self.per_song:
            limit = min(limit, int(max(2, self.per_song * song_count)))
        self.axes_ = None
        if limit < column_count:
            # scikit-learn's default, a randomised SVD, is slower when a large fraction of the components is needed.
            solver = "covariance_eigh" if song_count >= column_count and 8 * limit > column_count else "auto"
            pca = PCA(min(limit, song_count), svd_solver=solver, random_state=0)
            self.axes_ = pca.fit(convert_to_dense(X)).components_.T
        return self

    def transform(self, X: Matrix) -> np.ndarray:
        """Project `X` onto the principal axes without centring, or return it dense if no limit applied."""
        if self.axes_ is None:
            return convert_to_dense(X)
        return X @ self.axes_


class Interactions(Estimator):
    """A transformer that appends the product of every distinct pair of columns.

    The products are scaled so that their total variance equals that of the columns. Shrinkage then acts on the
    thousands of products, which would otherwise dominate the columns.
    """

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Fit the scale of the products to the column variances of `X`. `y` is ignored."""
        variances = convert_to_dense(X).var(axis=0)
        self.weight_ = float(np.sqrt(2 / max(variances.sum(), 1e-12)))
        return self

    def transform(self, X: Matrix) -> np.ndarray:
        """Return the columns of `X`, followed by their scaled pairwise products."""
        X = convert_to_dense(X)
        return np.hstack([X, *(X[:, column + 1 :] * (self.weight_ * X[:, [column]]) for column in range(X.shape[1]))])


def compute_column_means(X: Matrix) -> np.ndarray:
    """Return the mean of each column of `X`, ignoring NaN, or 0 for a column that is all NaN."""
    if not isinstance(X, np.ndarray):
        entries = X.tocoo()
        value_counts = X.shape[0] - np.bincount(entries.col, np.isnan(entries.data), X.shape[1])
        return np.bincount(entries.col, np.nan_to_num(entries.data), X.shape[1]) / np.maximum(value_counts, 1)
    X = X.astype(np.float64, copy=False)
    return np.nansum(X, axis=0) / np.maximum((~np.isnan(X)).sum(axis=0), 1)


def fill_missing_values(X: Matrix, values: np.ndarray) -> Matrix:
    """Return a copy of `X` with each NaN replaced by its column's entry in `values`."""
    if not isinstance(X, np.ndarray):
        X = X.tocsr(copy=True)
        X.data = np.where(np.isnan(X.data), values[X.indices], X.data)
        return X
    X = X.astype(np.float64, copy=False)
    return np.where(np.isnan(X), values, X)
