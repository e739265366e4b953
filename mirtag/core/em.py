"""The expectation-maximization (EM) loop and its convergence criterion, for references and taggers."""

import warnings
from typing import Any

from mirtag.core.component import Estimator
from mirtag.errors import NotConvergedWarning, require


class EM(Estimator):
    """Base class of estimators fitted by expectation-maximization. Subclasses implement `_e_step` and `_m_step`.

    Parameters
    ----------
    tol
        Fitting stops once an iteration changes the log-likelihood by at most this fraction of its magnitude. The
        default is the LMSA paper's 0.0001, interpreted as relative.
    max_iter
        The maximum number of iterations.

    Attributes
    ----------
    log_likelihoods_
        The mean log-likelihood before each M-step.
    n_iter_
        The number of iterations that were run.
    converged_
        Whether `tol` was reached.
    """

    tol: float = 1e-4
    max_iter: int = 500

    def _e_step(self, data: Any) -> tuple[float, Any]:
        """Return the mean log-likelihood of `data` under the current parameters, and the sufficient statistics."""
        raise NotImplementedError

    def _m_step(self, statistics: Any) -> None:
        """Update the parameters from the E-step's `statistics`."""
        raise NotImplementedError

    def _run_em(self, data: Any) -> None:
        """Iterate until the log-likelihood's relative change is at most `tol`; at `max_iter`, warn unless `tol` is 0.

        Set `converged_`, `n_iter_` and `log_likelihoods_`.
        """
        require(self.max_iter >= 1, f"max_iter must be an integer >= 1, got {self.max_iter!r}")
        require(self.tol >= 0, f"tol must be a number >= 0, got {self.tol!r}")
        history: list[float] = []
        self.converged_ = False
        while len(history) < self.max_iter and not self.converged_:
            log_likelihood, statistics = self._e_step(data)
            self._m_step(statistics)
            self.converged_ = bool(history and abs(log_likelihood - history[-1]) <= self.tol * abs(history[-1]))
            history.append(float(log_likelihood))
        self.log_likelihoods_ = history
        self.n_iter_ = len(history)
        if self.tol and not self.converged_:  # tol=0 requests exactly max_iter iterations
            message = f"{type(self).__name__} stopped at max_iter={self.max_iter} before it converged"
            warnings.warn(message, NotConvergedWarning, stacklevel=3)
