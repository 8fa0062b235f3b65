"""scikit-learn's three solvers: its order of rows, its schedules and its rules for stopping."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from xornet.errors import DataError, DivergedError
from xornet.graph.layers import Array
from xornet.kernels.rows import LOOK_AHEAD
from xornet.training.architecture import Parameters
from xornet.training.examples import Examples
from xornet.training.state import State
from xornet.training.trainer import MOST_EPOCHS_AT_ONCE, Trainer

_ORDER_ENTRIES = 2**20
Scorer = Callable[[Examples, Array], float]


def is_finite(array: Array) -> bool:
    are_finite = np.isfinite(array)
    # This runs in every `partial_fit`, and `argmin` has far less overhead than `all`.
    return are_finite.item(are_finite.argmin())


def check_weights(state: State) -> None:
    if not is_finite(state.values):
        raise DivergedError(
            "Solver produced non-finite parameter weights. The input data may contain large values and need "
            "to be preprocessed. Diverged: if the data is scaled, lower learning_rate_init."
        )


def minimise(mlp: Any, trainer: Trainer) -> str | None:
    """SciPy's L-BFGS, on the trainer's loss and gradient. Returns why, if it did not converge."""
    from scipy.optimize import minimize

    state = trainer.state
    matrices, norms = state.parameters()
    ends = np.cumsum([matrix.size for matrix in matrices])

    def flat(arrays: list[Array]) -> Array:
        return np.concatenate([array.ravel() for array in arrays])

    def load(vector: Array) -> None:
        parts = zip(np.split(vector, ends[:-1]), matrices, strict=True)
        state.write(Parameters([part.reshape(like.shape) for part, like in parts], norms))

    def objective(vector: Array) -> tuple[float, Array]:
        load(vector)
        return trainer.train(np.zeros(1))[0], flat(state.parameters(1).weights)

    options = {"maxfun": mlp.max_fun, "maxiter": mlp.max_iter, "gtol": mlp.tol}
    result = minimize(objective, flat(matrices), method="L-BFGS-B", jac=True, options=options)
    load(result.x)
    mlp.n_iter_, mlp.loss_ = min(result.nit, mlp.max_iter), result.fun
    if not result.status:
        return None
    return (
        f"lbfgs failed to converge after {mlp.n_iter_} iteration(s): "
        f"{result.message}. Raise max_iter, or scale the data."
    )


class Descent:
    """The part of an optimiser's state that is not in the trainer."""

    def __init__(self, rate: float) -> None:
        self.learning_rate = self._first_rate = float(rate)

    def copy(self) -> "Descent":
        copy = Descent(self._first_rate)
        copy.learning_rate = self.learning_rate
        return copy

    def run(
        self,
        mlp: Any,
        trainer: Trainer,
        random: Any,
        is_partial: bool,
        validation: Examples | None,
        score: Scorer,
    ) -> str | None:
        """Returns why, if it did not converge. `random` may be a seed, to be used only if needed."""
        rows = len(trainer.examples.rows)
        epochs = 1 if is_partial else mlp.max_iter
        # The order within a single batch changes nothing, unless the caller can see the generator.
        shuffles = mlp.shuffle and (
            rows > trainer.batch_size or isinstance(mlp.random_state, np.random.RandomState)
        )
        shuffle = check_random_state(random).shuffle if shuffles else None
        order = trainer.examples.rows.copy() if shuffles else trainer.examples.rows
        first = trainer.state.values.copy() if validation else None
        # A warm start that never beats the earlier score keeps its last weights, as scikit-learn's does.
        best, mlp.n_iter_ = None, 0
        try:
            while mlp.n_iter_ < epochs:
                # No epoch among these can be the one after which training has to stop.
                safe = (
                    1
                    if validation or mlp.verbose
                    else max(mlp.n_iter_no_change + 1 - mlp._no_improvement_count, 1)
                )
                count = int(
                    min(safe, epochs - mlp.n_iter_, MOST_EPOCHS_AT_ONCE, _ORDER_ENTRIES // rows + 1)
                )
                orders = _shuffled(shuffle, order, count) if shuffle else None
                losses = trainer.train(self._rates(mlp, rows, count), orders=orders).tolist()
                if not math.isfinite(losses[-1]) and validation is None:
                    check_weights(trainer.state)
                mlp._new_losses += losses
                mlp.n_iter_ += len(losses)
                mlp.t_ += rows * len(losses)
                mlp.loss_ = losses[-1]
                if mlp.verbose:
                    _say(mlp, f"Iteration {mlp.n_iter_}, loss = {mlp.loss_:.8f}")
                if validation is None:
                    _judge_losses(mlp, losses)
                elif _judge_score(mlp, trainer, validation, score):
                    best = trainer.state.values.copy()
                if validation and not is_finite(trainer.state.values):
                    best = first if best is None else best
                    return (
                        f"Diverged at learning rate {self.learning_rate:g}; "
                        "keeping the best weights before that."
                    )
                if mlp._no_improvement_count > mlp.n_iter_no_change and self._stops(mlp):
                    return None
        finally:
            trainer.calibrate()
            if best is not None:
                trainer.state.values[:] = best
        if is_partial:
            return None
        return (
            f"Stochastic Optimizer: Maximum iterations ({epochs}) reached "
            "and the optimization hasn't converged yet."
        )

    def _rates(self, mlp: Any, rows: int, count: int) -> Array:
        rates = np.array([self.learning_rate] * count)
        if mlp.solver == "sgd" and mlp.learning_rate == "invscaling":
            seen = mlp.t_ + rows * np.arange(1, count + 1)
            later = self._first_rate / (seen + 1.0) ** mlp.power_t
            rates[1:], self.learning_rate = later[:-1], float(later[-1])
        return rates

    def _stops(self, mlp: Any) -> bool:
        watched = "Validation score" if mlp.early_stopping else "Training loss"
        stall = (
            f"{watched} did not improve more than tol={mlp.tol:f} "
            f"for {mlp.n_iter_no_change} consecutive epochs."
        )
        if mlp.solver != "sgd" or mlp.learning_rate != "adaptive" or self.learning_rate <= 1e-6:
            _say(mlp, f"{stall} Stopping.")
            return True
        self.learning_rate, mlp._no_improvement_count = self.learning_rate / 5, 0
        _say(mlp, f"{stall} Setting learning rate to {self.learning_rate:f}")
        return False


def _say(mlp: Any, text: str) -> None:
    if mlp.verbose:
        print(text)  # noqa: T201 - scikit-learn's `verbose` prints.


def _shuffled(shuffle: Callable[[Array], None], order: Array, epochs: int) -> Array:
    orders = np.zeros((epochs, len(order) + LOOK_AHEAD), np.int64)
    for epoch in orders[:, : len(order)]:
        shuffle(order)
        epoch[:] = order
    return orders


def _judge_losses(mlp: Any, losses: list[float]) -> None:
    best = math.inf if mlp.best_loss_ is None else mlp.best_loss_
    stalled, tolerance = mlp._no_improvement_count, mlp.tol
    for loss in losses:
        stalled = stalled + 1 if loss > best - tolerance else 0
        best = loss if loss < best else best
    mlp.best_loss_, mlp._no_improvement_count = best, stalled


def _judge_score(mlp: Any, trainer: Trainer, validation: Examples, scorer: Scorer) -> bool:
    """Returns whether this epoch is the best yet."""
    loss, outputs = trainer.assess(validation, validation.rows)
    score = scorer(validation, outputs) if np.isfinite(outputs).all() else math.nan
    mlp.validation_scores_.append(score)
    mlp.validation_loss_curve_.append(loss)
    _say(mlp, f"Validation score: {score:f}")
    is_stalled = score < mlp.best_validation_score_ + mlp.tol
    mlp._no_improvement_count = mlp._no_improvement_count + 1 if is_stalled else 0
    is_best = score > mlp.best_validation_score_
    mlp.best_validation_score_ = score if is_best else mlp.best_validation_score_
    return is_best


def hold_out(
    examples: Examples, share: float, strata: Array | None, random: Any
) -> tuple[Examples, Examples]:
    from sklearn.model_selection import train_test_split

    kept, held = train_test_split(
        examples.rows, random_state=random, test_size=share, stratify=strata
    )
    if len(held) < 2:
        raise DataError(
            "The validation set is too small. Increase 'validation_fraction' or the size of your dataset."
        )
    weights = (
        None
        if examples.weights is None
        else examples.weights / (examples.weights[held].mean() or 1)
    )
    return replace(examples, rows=kept), replace(examples, rows=held, weights=weights)
