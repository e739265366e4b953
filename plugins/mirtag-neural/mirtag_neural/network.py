"""The base class of the neural taggers: each task's loss, the training loop, early stopping and saved weights."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from mirtag.core.threads import get_thread_budget
from mirtag.data.frames import Frames
from mirtag.errors import DataError, UsageError, require
from mirtag.taggers import Tagger
from mirtag.taggers.adapter import ValidationSet
from mirtag.tasks import Task, get_task

_MAX_SCALER_SONGS = 500


class Network(Tagger):
    """A tagger trained with AdamW and early stopping. A subclass implements `build` and `margins`.

    The weights that are validated and saved are an exponential moving average of the trained ones.

    Parameters
    ----------
    learning_rate, weight_decay
        AdamW's hyperparameters.
    dropout
        The dropout probability, in [0, 1).
    batch_size
        The maximum number of songs per batch.
    max_epochs
        The maximum number of epochs.
    patience
        The number of epochs without a lower validation loss after which training stops. The best epoch is saved.
    device
        The training device: `cpu`, or a PyTorch device such as `cuda` or `mps`. A saved model uses the CPU.
    random_state
        The seed of the initial weights, the batches and the dropout.
    """

    tasks: ClassVar[tuple[str, ...]] = ("tags", "classes", "ratings")
    learns_from: ClassVar[str] = "shares"
    libraries: ClassVar[tuple[str, ...]] = ("torch",)

    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    dropout: float = 0.2
    batch_size: int = 16
    max_epochs: int = 200
    patience: int = 15
    device: str = "cpu"
    random_state: int = 0

    _device = "cpu"  # `fit` overrides it on the instance, and it is not saved

    def build(self) -> nn.Module:
        """Create an untrained network with `columns_` as inputs and `n_tags_` outputs."""
        raise NotImplementedError

    def margins(self, network: nn.Module, X: Any, rows: np.ndarray, rng: np.random.Generator | None) -> torch.Tensor:
        """Return the (songs, tags) logits of `network` for the songs of `X` at `rows`.

        `rng` is for cropping or augmenting songs during training, and is None otherwise.
        """
        raise NotImplementedError

    def prepare(self, X: Any) -> Any:
        """Convert the songs `X` to the input of `margins`."""
        return X

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: np.ndarray,
        *,
        columns: list[str],
        task: Task,
        known: np.ndarray,
        valid: ValidationSet,
        threads: int,
        log: Callable[[str, float], None],
    ) -> Self:
        """Train on the songs `X` and the labels `y` of `task` where `known`, with early stopping on `valid`.

        `columns` names the input columns, `threads` limits PyTorch's threads, and `log` receives each epoch's losses.
        """
        self._check_counts("batch_size", "max_epochs", "patience")
        require(self.learning_rate > 0, f"tagger.learning_rate must be > 0, got {self.learning_rate}")
        require(0 <= self.dropout < 1, f"tagger.dropout must be in [0, 1), got {self.dropout}")
        self._device = _validate_device(self.device)
        self.columns_ = columns
        self.task_ = task.name
        self.n_tags_ = y.shape[1]
        X = self.prepare(X)
        valid = valid._replace(X=self.prepare(valid.X))
        rng = np.random.default_rng(self.random_state)
        self._fit_scalers(X, y, known, rng)
        with _use_deterministic_state(self.random_state, threads):
            self.weights_ = self._train_network(X, y, known, valid, rng, log)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the (songs, tags) ratings of the songs `X`."""
        outputs = self._predict_logits(self.restore_network(), self.prepare(X))
        return outputs.numpy() * self.rating_scale_ + self.rating_mean_

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the (songs, tags) probabilities of the songs `X`: a softmax for classes, a sigmoid for tags."""
        logits = self._predict_logits(self.restore_network(), self.prepare(X))
        if get_task(self.task_).exclusive:
            return logits.softmax(dim=1).numpy()
        return logits.sigmoid().numpy()

    def restore_network(self) -> nn.Module:
        """Build the network with the fitted weights, in evaluation mode."""
        self._check_fitted()
        with _use_deterministic_state(0, get_thread_budget()):
            network = self.build()
        network.load_state_dict(self.weights_)
        return network.to(self._device).eval()

    def make_input_tensor(self, values: np.ndarray) -> torch.Tensor:
        """Return the (..., columns) `values`, standardised with the training statistics, as a tensor on the device."""
        return torch.as_tensor((values - self.mean_) / self.scale_, dtype=torch.float32, device=self._device)

    def _check_counts(self, *names: str) -> None:
        """Raise `UsageError` unless each of the settings `names` is at least 1."""
        for name in names:
            require(getattr(self, name) >= 1, f"tagger.{name} must be an integer >= 1, got {getattr(self, name)}")

    def _fit_scalers(self, X: Any, y: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> None:
        """Fit the standardisation of the input, on a sample of `X`, and of `y` if it holds ratings."""
        rows = rng.permutation(len(X))[:_MAX_SCALER_SONGS]
        if isinstance(X, Frames):
            sample = np.vstack([frames[:: math.ceil(len(frames) / 50)].copy() for frames in map(X.__getitem__, rows)])
        else:
            sample = X[rows]
        std = sample.std(axis=0, dtype=float)
        self.mean_ = sample.mean(axis=0, dtype=float).astype(np.float32)
        self.scale_ = (std + 0.01 * np.median(std) + 1e-9).astype(np.float32)  # bounds the gain of a constant column
        self.rating_mean_ = np.zeros(self.n_tags_)
        self.rating_scale_ = np.ones(self.n_tags_)
        if not get_task(self.task_).is_classification:
            ratings = np.ma.array(y, mask=~known)
            self.rating_mean_ = ratings.mean(axis=0).filled(0)
            self.rating_scale_ = ratings.std(axis=0).filled(1) + 1e-9

    def _train_network(
        self,
        X: Any,
        y: np.ndarray,
        known: np.ndarray,
        valid: ValidationSet,
        rng: np.random.Generator,
        log: Callable[[str, float], None],
    ) -> dict[str, torch.Tensor]:
        """Return the `state_dict` of the averaged network at the epoch with the lowest validation loss."""
        network = self.build().to(self._device)
        optimizer = torch.optim.AdamW(network.parameters(), self.learning_rate, weight_decay=self.weight_decay)
        batch_count = math.ceil(len(X) / self.batch_size)
        decay = 1 - 1 / min(2 * batch_count, 500)  # averages over about two epochs
        averaged = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True).eval()
        best_loss = math.inf
        best_epoch = 0
        best_weights = {}
        for epoch in range(self.max_epochs):
            losses = []
            for rows in np.array_split(rng.permutation(len(X)), batch_count):
                loss = self._compute_loss(self.margins(network, X, rows, rng), y[rows], known[rows])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                averaged.update_parameters(network)
                losses.append(loss.item())
            valid_loss = self._compute_loss(self._predict_logits(averaged.module, valid.X), valid.y, valid.known).item()
            log("loss", float(np.mean(losses)))
            log("valid_loss", valid_loss)
            if valid_loss < best_loss:
                best_loss = valid_loss
                best_epoch = epoch
                best_weights = {name: value.cpu().clone() for name, value in averaged.module.state_dict().items()}
            elif epoch - best_epoch >= self.patience:
                break
        if not best_weights:
            name = type(self).__name__
            raise DataError(f"{name}'s loss is not finite; lower tagger.learning_rate from {self.learning_rate}")
        return best_weights

    def _compute_loss(self, logits: torch.Tensor, y: np.ndarray, known: np.ndarray) -> torch.Tensor:
        """Return the mean loss over the `known` labels, or over the songs if the classes are exclusive."""
        task = get_task(self.task_)
        standardised = (y - self.rating_mean_) / self.rating_scale_
        targets = torch.as_tensor(standardised, dtype=torch.float32, device=logits.device)
        mask = torch.tensor(known, device=logits.device)
        if task.exclusive:  # a class whose label is unknown is excluded from the song's softmax
            distributions = targets / targets.sum(dim=1, keepdim=True).clamp(min=1e-9)
            return functional.cross_entropy(logits.masked_fill(~mask, -1e4), distributions)
        criterion = functional.binary_cross_entropy_with_logits if task.is_classification else functional.mse_loss
        return (criterion(logits, targets, reduction="none") * mask).sum() / mask.sum().clamp(min=1)

    @torch.no_grad()
    def _predict_logits(self, network: nn.Module, X: Any) -> torch.Tensor:
        batches = np.array_split(np.arange(len(X)), math.ceil(len(X) / self.batch_size))
        with _limit_threads(get_thread_budget()):
            return torch.cat([self.margins(network, X, rows, None).cpu() for rows in batches])


def _validate_device(name: str) -> str:
    try:
        torch.zeros(1, device=name).cpu()
    except Exception as error:  # the exception type depends on the backend
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"tagger.device={name} cannot be used: {reason}") from error
    return name


@contextmanager
def _use_deterministic_state(seed: int, thread_count: int) -> Iterator[None]:
    """Set PyTorch's global seed, cuDNN flags and thread count, and restore the caller's on exit."""
    with (
        torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)),
        torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True),
        _limit_threads(thread_count),
    ):
        torch.manual_seed(seed)
        yield


@contextmanager
def _limit_threads(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
