"""What the classifier and the regressor share."""

import dataclasses
import math
import operator
import warnings
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from xornet.errors import DataError, SettingError
from xornet.estimators import solvers
from xornet.estimators.arrays import checked_row_weights, safe_to_read
from xornet.estimators.parameters import Rule, check_parameters, hidden_sizes
from xornet.estimators.weights import Runner, Weights
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.model import Model
from xornet.training.architecture import Architecture, Parameters
from xornet.training.examples import Examples
from xornet.training.settings import ScikitLearn, Settings, check_batch
from xornet.training.sharing import Locks
from xornet.training.state import State
from xornet.training.trainer import Trainer

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_LOSSES = {"log_loss": "cross-entropy", "squared_error": "squared", "poisson": "poisson"}
_FITTED = (
    "_weights", "_optimizer", "_no_improvement_count", "_is_multilabel", "classes_",
    "n_features_in_", "feature_names_in_", "n_layers_", "n_outputs_", "out_activation_",
    "n_iter_", "t_", "loss_", "best_loss_", "loss_curve_",
    "validation_scores_", "validation_loss_curve_", "best_validation_score_",
)  # fmt: skip
"""The attributes that a fit sets."""


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Perceptron(BaseEstimator):
    """The parameters, and the attributes in `_FITTED`.

    A fit works on a draft, which is a shallow copy of the estimator, and the estimator adopts the
    draft's attributes at the end. So a refused call changes nothing, and other threads see only
    whole fits. A draft replaces what it shares with the estimator, and never changes it in place.
    """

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
    _rules: ClassVar[dict[str, Rule]]
    _ruled_values: ClassVar["operator.attrgetter[tuple[Any, ...]]"]

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        # A subclass need not call `__init__`, and unpickling does not.
        self = super().__new__(cls)
        self._locks = Locks()
        return self

    def __getstate__(self) -> dict[str, Any]:
        """With copies of what a later fit changes, since pickle reads them after the lock is free."""
        with self._locks.access:
            state = dict(super().__getstate__())
            for name in state.keys() & {"_weights", "loss_curve_"}:
                state[name] = state[name].copy()
        del state["_locks"]
        state.pop("_last_checked", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The oldest pickle protocols do not call `__new__`.
        super().__setstate__({**state, "_locks": Locks()})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_weights" in vars(self)

    def _fitted(self) -> Weights:
        if "_weights" not in self.__dict__:
            check_is_fitted(self)
        return self._weights

    @property
    def coefs_(self) -> list[Array]:
        with self._locks.access:
            return self._fitted().lend()[0]

    @coefs_.setter
    def coefs_(self, arrays: list[Array]) -> None:
        with self._locks.training, self._locks.access:
            self._fitted().assign(0, arrays)

    @property
    def intercepts_(self) -> list[Array]:
        with self._locks.access:
            return self._fitted().lend()[1]

    @intercepts_.setter
    def intercepts_(self, arrays: list[Array]) -> None:
        with self._locks.training, self._locks.access:
            self._fitted().assign(1, arrays)

    @property
    def model_(self) -> Model:
        """The fitted network as a `xornet.Model`, to save and export."""
        with self._locks.access:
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

    def _is_plain(self, X: Any, weights: Weights) -> bool:
        """An array that scikit-learn's checks would pass as it is, if its values are finite."""
        is_array = type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS and len(X) > 0
        return (
            is_array and X.shape[1] == weights.inputs and "feature_names_in_" not in self.__dict__
        )

    def _outputs(self, X: Any) -> tuple[Array, Array | None]:
        """The last layer's activations, and the classes of the same fit if a row has just one."""
        with self._locks.access:
            attributes = self.__dict__
            weights = attributes.get("_weights") or self._fitted()
            classes = None if attributes.get("_is_multilabel") else attributes.get("classes_")
            runner: Runner | None
            if self._is_plain(X, weights):
                runner = weights.ready_model
            else:
                X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False)
                X, runner = safe_to_read(X), None
                weights.check_width(X)
            if runner is None:
                if (outputs := weights.outputs_from_trainer(X)) is not None:
                    return outputs, classes
                runner = weights.runner(X)
        try:
            return runner.run(X), classes
        except DataError as error:
            refusal = error
        # For a missing value, scikit-learn has the message that its users know.
        assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")
        raise refusal

    def _checked_data(self, X: Any, y: Any, is_first: bool) -> tuple[Any, Array]:
        if not is_first and self._is_plain(X, self._weights) and solvers.is_finite(X):
            plain = np.asarray(y)
            if plain.shape == X.shape[:1] and (
                plain.dtype.kind in "iub" or self._takes_as_is(plain)
            ):
                return np.ascontiguousarray(X), plain
        options = {"accept_sparse": "csr", "dtype": _FLOATS, "order": "C", "multi_output": True}
        X, y = validate_data(
            self, X, y, y_numeric=self._has_numeric_targets, reset=is_first, **options
        )
        if not is_first:
            self._weights.check_width(X)
        y = y.toarray() if hasattr(y, "toarray") else y
        return safe_to_read(X), column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y

    def _takes_as_is(self, y: Array) -> bool:
        return (
            solvers.is_finite(y)
            if y.dtype.kind == "f"
            else y.dtype.kind == "U" and not self._has_numeric_targets
        )

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, is_partial: bool, classes: Any = None
    ) -> Self:
        with self._locks.training:
            draft = object.__new__(type(self))
            draft.__dict__ = self.__dict__.copy()
            # Checking the parameters takes longer than learning one row, so it is done only after a change.
            values, checked = self._ruled_values(draft), draft.__dict__.get("_last_checked")
            if checked is None or not all(map(operator.is_, values, checked)):
                check_parameters(draft, self._rules)
            random = draft.random_state
            random_before = (
                random.get_state(legacy=False)
                if isinstance(random, np.random.RandomState)
                else None
            )
            try:
                warning = draft._learn(X, y, sample_weight, is_partial, classes)
            except KeyboardInterrupt:
                if draft._has_learned_since(self):
                    self._adopt(draft, is_partial)
                raise
            except Exception:
                if random_before:
                    random.set_state(random_before)
                raise
            self._adopt(draft, is_partial)
            self._last_checked = values
        if warning:
            warnings.warn(warning, ConvergenceWarning, stacklevel=3)
        return self

    def _has_learned_since(self, original: Self) -> bool:
        weights = vars(self).get("_weights")
        if weights is None or weights is vars(original).get("_weights") or not weights.trainer:
            return False
        return weights.trainer.has_stepped and solvers.is_finite(weights.state.values)

    def _adopt(self, draft: Self, is_partial: bool) -> None:
        if not is_partial:
            draft._weights.trainer = None
        own, drafted = self.__dict__, draft.__dict__
        with self._locks.access:
            for name in _FITTED:
                if name in drafted:
                    own[name] = drafted[name]
                elif name in own:
                    del own[name]
            if draft._new_losses:
                self.loss_curve_ += draft._new_losses

    def _learn(
        self, X: Any, y: Any, sample_weight: Any, is_partial: bool, classes: Any
    ) -> str | None:
        """Fit this draft. Returns why, if it did not converge."""
        if is_partial and self.early_stopping:
            raise SettingError("partial_fit does not support early_stopping=True")
        if self.solver == "lbfgs" and (self.dropout or self.precision != "float"):
            raise SettingError(
                "lbfgs needs a smooth, repeatable loss: use adam for dropout or few bits."
            )
        is_first = "_weights" not in self.__dict__ or not (self.warm_start or is_partial)
        if is_first:
            for name in _FITTED:
                self.__dict__.pop(name, None)
        # Copying `loss_curve_` would make each `partial_fit` slower than the last.
        self._new_losses: list[float] = []
        X, y = self._checked_data(X, y, is_first)
        rows = X.shape[0]
        row_weights = checked_row_weights(sample_weight, rows)
        targets, row_weights = self._targets(y, row_weights, is_first, is_partial, classes)
        outputs = targets.shape[1] if targets.ndim == 2 else len(self.classes_)
        examples = Examples(X, targets, outputs, np.arange(rows), row_weights)
        random = (
            self.random_state
            if is_partial and not is_first
            else check_random_state(self.random_state)
        )
        if is_first:
            self._start(examples, random)
        else:
            self._check_continuation(outputs)
        if self.solver == "lbfgs":
            warning = self._minimise(examples)
        else:
            warning = self._descend(examples, random, is_partial)
        solvers.check_weights(self._weights.state)
        return warning

    def _check_continuation(self, outputs: int) -> None:
        architecture = self._weights.state.architecture
        if outputs != architecture.sizes[-1]:
            raise DataError(
                f"y has {outputs} outputs, but the network was fitted with {architecture.sizes[-1]}."
            )
        if (
            self.activation.replace("logistic", "sigmoid") != architecture.activation
            or self.precision != architecture.precision
            or (self.loss == "poisson") != (architecture.output == "exp")
        ):
            raise SettingError(
                "activation, precision and loss must stay as they were when the network was made. "
                "To change one, call fit with warm_start=False."
            )

    def _start(self, examples: Examples, random: np.random.RandomState) -> None:
        sizes = (examples.x.shape[1], *hidden_sizes(self.hidden_layer_sizes), examples.outputs)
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

    def _minimise(self, examples: Examples) -> str | None:
        with self._locks.access:
            self._weights = weights = self._weights.with_new_optimiser("gradient", self.threads)
        weights.trainer = Trainer(weights.state, examples, self._settings(len(examples.rows)), 0)
        return solvers.minimise(self, weights.trainer)

    def _descend(self, examples: Examples, random: Any, is_partial: bool) -> str | None:
        self._begin_curves()
        validation = None
        if self.early_stopping:
            is_binary = not self._has_numeric_targets and examples.outputs == 1
            examples, validation = solvers.hold_out(
                examples, self.validation_fraction, examples.y > 0 if is_binary else None, random
            )
        batch_size = self._batch_size(len(examples.rows))
        with_momentum = "nesterov" if self.nesterovs_momentum else "momentum"
        rule = "adam" if self.solver == "adam" else with_momentum
        with self._locks.access:
            if is_partial and self._optimizer and self._weights.state.rule == rule:
                self._weights = self._weights.hand_over(self.threads)
                self._optimizer = self._optimizer.copy()
            else:
                self._weights = self._weights.with_new_optimiser(rule, self.threads)
                self._optimizer = solvers.Descent(self.learning_rate_init)
        trainer = self._trainer(examples, batch_size, random)
        return self._optimizer.run(
            self, trainer, random, is_partial, validation, self._validation_score
        )

    def _begin_curves(self) -> None:
        if "loss_curve_" not in self.__dict__:
            self.loss_curve_: list[float] = []
            self.validation_scores_: Any = None
            self.validation_loss_curve_: Any = None
            self.best_validation_score_: Any = None
            self.best_loss_ = None
        if self.early_stopping:
            if self.validation_scores_ is None:
                self.best_validation_score_ = -math.inf
            self.validation_scores_ = list(self.validation_scores_ or ())
            self.validation_loss_curve_ = list(self.validation_loss_curve_ or ())

    def _batch_size(self, rows: int) -> int:
        batch_size = 200 if self.batch_size == "auto" else int(self.batch_size)
        if self.batch_size != "auto" and batch_size > rows:
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped",
                stacklevel=6,
            )
        batch_size = min(batch_size, rows)
        check_batch(self.precision, batch_size)
        return batch_size

    def _trainer(self, examples: Examples, batch_size: int, random: Any) -> Trainer:
        """`partial_fit` goes on with the last trainer if that fits the new rows."""
        weights, x = self._weights, examples.x
        index_type = None if isinstance(x, np.ndarray) else x.indices.dtype
        options = (
            self.batch_size, self.alpha, self.momentum, self.beta_1, self.beta_2, self.epsilon,
            self.dropout, self.threads,
        )  # fmt: skip
        key = options, x.dtype, index_type, examples.y.dtype, examples.weights is None
        if (
            weights.trainer
            and weights.trainer_key == key
            and weights.trainer.batch_size >= batch_size
        ):
            weights.trainer.use(examples)
        else:
            seed = int(check_random_state(random).randint(2**31)) + self.t_ if self.dropout else 0
            weights.trainer = Trainer(weights.state, examples, self._settings(batch_size), seed)
            weights.trainer_key = key
        return weights.trainer

    def _targets(
        self, y: Array, row_weights: Array | None, is_first: bool, is_partial: bool, classes: Any
    ) -> tuple[Array, Array | None]:
        """As the trainer takes them, with the rows' weights."""
        raise NotImplementedError

    def _output(self, examples: Examples) -> tuple[str, Interface]:
        raise NotImplementedError

    def _validation_score(self, validation: Examples, outputs: Array) -> float:
        raise NotImplementedError
