"""What the classifier and the regressor share."""

import dataclasses
import math
import warnings
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import (
    _check_sample_weight,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from xornet.errors import DataError, SettingError
from xornet.estimators import solvers
from xornet.estimators.weights import Weights
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.model import Model
from xornet.training.architecture import PRECISIONS, Architecture, Parameters
from xornet.training.examples import Examples
from xornet.training.settings import ScikitLearn, Settings, check_batch
from xornet.training.state import State
from xornet.training.trainer import Trainer

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_LOSSES = {"log_loss": "cross-entropy", "squared_error": "squared", "poisson": "poisson"}
OWN_CONSTRAINTS = {
    "dropout": [Interval(Real, 0, 1, closed="left")],
    "precision": [StrOptions(set(PRECISIONS))],
    "threads": [Interval(Integral, 1, None, closed="left"), None],
}


def _safe_to_read(X: Any) -> Any:
    """Kernels check no bounds, and SciPy lets a sparse matrix hold any indices."""
    if isinstance(X, np.ndarray):
        return X
    X.check_format()
    return type(X)(tuple(map(np.ascontiguousarray, (X.data, X.indices, X.indptr))), X.shape)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Perceptron(BaseEstimator):
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    precision: str = "float"
    threads: int | None = None

    _has_numeric_targets: ClassVar[bool]

    def __setattr__(self, name: str, value: Any) -> None:
        # Checking the parameters takes longer than learning one row, so it is done only after a change.
        if name[0] != "_" and name[-1] != "_":
            self.__dict__.pop("_checked", None)
        object.__setattr__(self, name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_weights" in vars(self)

    def _fitted(self) -> Weights:
        if "_weights" not in vars(self):
            check_is_fitted(self)
        return self._weights

    @property
    def coefs_(self) -> list[Array]:
        return self._fitted().lend()[0]

    @coefs_.setter
    def coefs_(self, arrays: list[Array]) -> None:
        self._fitted().lend()[0][:] = arrays

    @property
    def intercepts_(self) -> list[Array]:
        return self._fitted().lend()[1]

    @intercepts_.setter
    def intercepts_(self, arrays: list[Array]) -> None:
        self._fitted().lend()[1][:] = arrays

    @property
    def model_(self) -> Model:
        """The fitted network as a `xornet.Model`, to save and export."""
        return self._fitted().model()

    def __dir__(self) -> list[str]:
        hidden = () if "_weights" in vars(self) else ("coefs_", "intercepts_", "model_")
        return [name for name in super().__dir__() if name not in hidden]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from new weights or, with `warm_start`, from the present ones."""
        return self._fit(X, y, sample_weight, is_partial=False)

    def _is_stochastic(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError(
                "partial_fit is only available for stochastic optimizers. lbfgs is not stochastic."
            )
        return True

    def _is_plain(self, X: Any) -> bool:
        """An array that scikit-learn's checks would pass as it is, if its values are finite."""
        is_array = type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS and len(X) > 0
        return (
            is_array and X.shape[1] == self.n_features_in_ and "feature_names_in_" not in vars(self)
        )

    def _outputs(self, X: Any) -> Array:
        weights = self._fitted()
        if self._is_plain(X):
            try:
                return weights.outputs(X)
            except DataError:
                pass  # scikit-learn's check has the message that its users know.
        X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False)
        return weights.outputs(_safe_to_read(X))

    def _checked_data(self, X: Any, y: Any, is_first: bool) -> tuple[Any, Array]:
        if not is_first and self._is_plain(X) and math.isfinite(X.sum()):
            plain = np.asarray(y)
            if plain.shape == X.shape[:1] and (
                plain.dtype.kind in "iub" or self._takes_as_is(plain)
            ):
                return np.ascontiguousarray(X), plain
        options = {"accept_sparse": "csr", "dtype": _FLOATS, "order": "C", "multi_output": True}
        X, y = validate_data(
            self, X, y, y_numeric=self._has_numeric_targets, reset=is_first, **options
        )
        y = y.toarray() if hasattr(y, "toarray") else y
        return _safe_to_read(X), column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y

    def _takes_as_is(self, y: Array) -> bool:
        return (
            math.isfinite(y.sum())
            if y.dtype.kind == "f"
            else y.dtype.kind == "U" and not self._has_numeric_targets
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any, is_partial: bool) -> Self:
        if "_checked" not in vars(self):
            self._validate_params()
            self._checked = object()
        if is_partial and self.early_stopping:
            raise SettingError("partial_fit does not support early_stopping=True")
        is_first = "_weights" not in vars(self) or not (self.warm_start or is_partial)
        X, y = self._checked_data(X, y, is_first)
        row_weights = (
            None
            if sample_weight is None
            else _check_sample_weight(sample_weight, X, dtype=np.float64)
        )
        targets, row_weights = self._targets(y, row_weights, is_first, is_partial)
        outputs = targets.shape[1] if targets.ndim == 2 else len(self.classes_)
        row_weights = None if row_weights is None else np.ascontiguousarray(row_weights)
        examples = Examples(X, targets, outputs, np.arange(X.shape[0]), row_weights)
        random = (
            self.random_state
            if is_partial and not is_first
            else check_random_state(self.random_state)
        )
        if is_first:
            self._start(examples, random)
        elif outputs != self.n_outputs_:
            raise DataError(
                f"y has {outputs} outputs, but the network was fitted with {self.n_outputs_}."
            )
        weights = self._weights
        weights.take_edits()
        try:
            self._solve(examples, random, is_partial)
        finally:
            weights.changed()
            weights.trainer = weights.trainer if is_partial else None
        return self

    def _start(self, examples: Examples, random: np.random.RandomState) -> None:
        hidden = (
            list(self.hidden_layer_sizes)
            if np.iterable(self.hidden_layer_sizes)
            else [self.hidden_layer_sizes]
        )
        if min(hidden, default=1) <= 0:
            raise SettingError(f"hidden_layer_sizes must be > 0, got {hidden}.")
        sizes = (examples.x.shape[1], *map(int, hidden), examples.outputs)
        self.out_activation_, interface = self._output(examples)
        names = (
            name.replace("logistic", "sigmoid") for name in (self.activation, self.out_activation_)
        )
        dtype = "float64" if self.solver == "lbfgs" else examples.x.dtype.name
        architecture = Architecture(sizes, *names, self.precision, dtype)  # type: ignore[call-arg]
        if self.precision == "float":
            matrices = [self._first_weights(*pair, random, dtype) for pair in pairwise(sizes)]
            parameters = Parameters(matrices, [None] * len(matrices))
        else:
            parameters = architecture.initial(np.random.default_rng(random.randint(2**31)))
        interface = dataclasses.replace(
            interface, input_names=tuple(getattr(self, "feature_names_in_", ()))
        )
        self._weights = Weights(State.of(architecture, "sgd", parameters), interface, self.threads)
        self._optimizer: Any = None
        self.n_layers_ = len(sizes)
        self.n_outputs_ = examples.outputs
        self.n_iter_ = 0
        self.t_ = 0
        self._no_improvement_count = 0
        self.__dict__.pop("loss_curve_", None)

    def _first_weights(
        self, inputs: int, outputs: int, random: np.random.RandomState, dtype: str
    ) -> Array:
        """Drawn as scikit-learn draws them: the weights, and then the biases."""
        bound = math.sqrt((2 if self.activation == "logistic" else 6) / (inputs + outputs))
        return np.roll(
            random.uniform(-bound, bound, (inputs + 1, outputs)).astype(dtype), 1, axis=0
        )

    def _settings(self, batch_size: int) -> Settings:
        beta1 = self.beta_1 if self.solver == "adam" else self.momentum
        return Settings(
            batch_size=batch_size,
            loss=_LOSSES[self.loss],
            dropout=self.dropout,
            shuffle=False,
            threads=self.threads,
            scikit_learn=ScikitLearn(self.alpha, beta1, self.beta_2, self.epsilon),
        )

    def _solve(self, examples: Examples, random: Any, is_partial: bool) -> None:
        weights = self._weights
        if self.solver == "lbfgs":
            if self.dropout or self.precision != "float":
                raise SettingError(
                    "lbfgs needs a smooth, repeatable loss: use adam for dropout or binary precisions."
                )
            weights.use_rule("gradient")
            solvers.minimise(self, weights.state, examples, self._settings(len(examples.rows)))
            solvers.check_weights(weights.state)
            return
        with_momentum = "nesterov" if self.nesterovs_momentum else "momentum"
        rule = "adam" if self.solver == "adam" else with_momentum
        if not is_partial or self._optimizer is None or weights.state.rule != rule:
            weights.use_rule(rule)
            self._optimizer = solvers.Descent(self.learning_rate_init)
        self._begin_curves()
        validation = None
        if self.early_stopping:
            is_binary = not self._has_numeric_targets and examples.outputs == 1
            examples, validation = solvers.hold_out(
                examples, self.validation_fraction, examples.y > 0 if is_binary else None, random
            )
        trainer = self._trainer(examples, random)
        has_stopped = self._optimizer.run(
            self,
            trainer,
            random,
            1 if is_partial else self.max_iter,
            validation,
            self._validation_score,
        )
        if not is_partial or not math.isfinite(self.loss_):
            solvers.check_weights(weights.state)
        if not has_stopped and not is_partial:
            message = (
                f"Maximum iterations ({self.max_iter}) reached "
                "and the optimization hasn't converged yet."
            )
            warnings.warn(f"Stochastic Optimizer: {message}", ConvergenceWarning, stacklevel=4)

    def _begin_curves(self) -> None:
        if "loss_curve_" not in vars(self):
            self.loss_curve_: list[float] = []
            self.validation_scores_: Any = None
            self.validation_loss_curve_: Any = None
            self.best_validation_score_: Any = None
            self.best_loss_ = None
        if self.early_stopping and self.validation_scores_ is None:
            self.validation_scores_, self.validation_loss_curve_ = [], []
            self.best_validation_score_ = -math.inf

    def _trainer(self, examples: Examples, random: Any) -> Trainer:
        """`partial_fit` goes on with the last trainer if that fits the new rows."""
        weights, rows, x = self._weights, len(examples.rows), examples.x
        batch_size = 200 if self.batch_size == "auto" else int(self.batch_size)
        if self.batch_size != "auto" and batch_size > rows:
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped",
                stacklevel=5,
            )
        check_batch(self.precision, min(batch_size, rows))
        index_type = None if isinstance(x, np.ndarray) else x.indices.dtype
        key = self._checked, x.dtype, index_type, examples.y.dtype, examples.weights is None
        if (
            weights.trainer
            and weights.trainer_key == key
            and weights.trainer.batch_size >= min(batch_size, rows)
        ):
            weights.trainer.use(examples)
        else:
            seed = int(check_random_state(random).randint(2**31)) + self.t_ if self.dropout else 0
            weights.trainer = Trainer(weights.state, examples, self._settings(batch_size), seed)
            weights.trainer_key = key
        return weights.trainer

    def _targets(
        self, y: Array, row_weights: Array | None, is_first: bool, is_partial: bool
    ) -> tuple[Array, Array | None]:
        """As the trainer takes them, with the rows' weights."""
        raise NotImplementedError

    def _output(self, examples: Examples) -> tuple[str, Interface]:
        raise NotImplementedError

    def _validation_score(self, validation: Examples, outputs: Array) -> float:
        raise NotImplementedError
