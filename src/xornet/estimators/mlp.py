"""The two estimators."""

from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from xornet.errors import DataError, SettingError
from xornet.estimators.base import Perceptron
from xornet.estimators.parameters import CLASS_WEIGHT, COMMON_RULES, Rule, one_of
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.training.examples import Examples


def _weights_of(validation: Examples) -> Array | None:
    return None if validation.weights is None else validation.weights[validation.rows]


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, Perceptron):
    """scikit-learn's `MLPClassifier`, with the same parameters, attributes and results.

    Parameters
    ----------
    dropout : float, default=0.0
        The share of hidden activations that each step sets to zero.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each row's weight by that of its class.
    precision : {"float", "binary-weight", "xnor", "ternary", "int8"} or "wNaM", default="float"
    threads : int or None, default=None
        By default, the CPUs that the process may use.

    Attributes
    ----------
    validation_loss_curve_ : list of float or None
        With `early_stopping`, the loss on the validation rows after each epoch.
    model_ : xornet.Model
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    class_weight: Any = None

    loss: ClassVar[str] = "log_loss"
    _has_numeric_targets: ClassVar[bool] = False
    _rules: ClassVar[dict[str, Rule]] = {
        **COMMON_RULES,
        "class_weight": CLASS_WEIGHT,
    }
    _ruled_values = attrgetter(*_rules)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @available_if(Perceptron._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One epoch on these rows. The first call needs all the `classes`."""
        return self._fit(X, y, sample_weight, is_partial=True, classes=classes)

    def _learn_classes(self, y: Any) -> None:
        is_numbered = isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.kind in "iu"
        kind = "multiclass" if is_numbered else type_of_target(y, input_name="y")
        if "multioutput" in kind:
            raise DataError("Multioutput target data is not supported with label binarization")
        self._is_multilabel = kind.startswith("multilabel")
        self.classes_ = np.unique(y) if is_numbered else unique_labels(y)

    def _settle_classes(self, y: Array, is_first: bool, is_partial: bool, classes: Any) -> None:
        if is_first and is_partial:
            if classes is None:
                raise SettingError("classes must be passed on the first call to partial_fit.")
            self._learn_classes(y if y.ndim == 2 else classes)
        elif is_first:
            self._learn_classes(y)
        elif is_partial:
            if classes is not None and not np.array_equal(self.classes_, np.unique(classes)):
                raise SettingError(
                    f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                    f"was: {self.classes_!r}"
                )
        elif set(found := unique_labels(y)) != set(self.classes_):
            raise DataError(
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {self.classes_}, `y` has {found}"
            )

    def _targets(
        self, y: Array, row_weights: Array | None, is_first: bool, is_partial: bool, classes: Any
    ) -> tuple[Array, Array | None]:
        self._settle_classes(y, is_first, is_partial, classes)
        if self.class_weight is not None:
            if is_partial and self.class_weight == "balanced":
                raise SettingError(
                    'partial_fit sees too few rows for class_weight="balanced": give a dict.'
                )
            row_weights = self._class_weights(y) * (1 if row_weights is None else row_weights)
        if self._is_multilabel != (y.ndim == 2):
            raise DataError("y must have several columns if, and only if, it had them at first.")
        if self._is_multilabel:
            return np.ascontiguousarray(y != 0, np.float32), row_weights
        numbers = self.classes_.searchsorted(y)
        if np.count_nonzero(self.classes_.take(numbers, mode="clip") != y):
            raise DataError(
                "`y` has classes not in `self.classes_`. "
                f"`self.classes_` has {self.classes_}. 'y' has {np.unique(y)}."
            )
        if len(self.classes_) > 2:
            return numbers.astype(np.int32), row_weights
        return numbers[:, None].astype(np.float32), row_weights

    def _class_weights(self, y: Array) -> Array:
        if self.class_weight == "balanced" or self._is_multilabel:
            return compute_sample_weight(self.class_weight, y)
        if unknown := self.class_weight.keys() - set(self.classes_.tolist()):
            raise SettingError(f"class_weight has classes that y lacks: {sorted(unknown)}.")
        weights = np.array(
            [self.class_weight.get(label, 1.0) for label in self.classes_.tolist()], float
        )
        return weights.take(self.classes_.searchsorted(y), mode="clip")

    def _output(self, examples: Examples) -> tuple[str, Interface]:
        if self._is_multilabel:
            return "logistic", Interface("logic", (0, 1))
        labels = tuple(self.classes_.tolist())
        interface = Interface("classification", labels * 2 if len(labels) == 1 else labels)
        return "softmax" if len(labels) > 2 else "logistic", interface

    def _validation_score(self, validation: Examples, outputs: Array) -> float:
        return 1 - float(
            np.average(validation.wrong(validation.rows, outputs), weights=_weights_of(validation))
        )

    def predict(self, X: Any) -> Array:
        outputs, classes = self._outputs(X)
        if classes is None:
            return (outputs > 0.5).astype(int)
        return classes.take(
            outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0] > 0.5, mode="clip"
        )

    def predict_proba(self, X: Any) -> Array:
        outputs, _ = self._outputs(X)
        return outputs if outputs.shape[1] > 1 else np.concatenate((1 - outputs, outputs), axis=1)

    def predict_log_proba(self, X: Any) -> Array:
        return np.log(self.predict_proba(X))


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, Perceptron):
    """scikit-learn's `MLPRegressor`, with the same parameters, attributes and results.

    `dropout`, `precision`, `threads`, `validation_loss_curve_` and `model_` are as in `MLPClassifier`.
    """

    loss: str = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"

    _has_numeric_targets: ClassVar[bool] = True
    _rules: ClassVar[dict[str, Rule]] = {**COMMON_RULES, "loss": one_of("squared_error", "poisson")}
    _ruled_values = attrgetter(*_rules)

    @available_if(Perceptron._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One epoch on these rows."""
        return self._fit(X, y, sample_weight, is_partial=True)

    def _targets(
        self, y: Array, row_weights: Array | None, is_first: bool, is_partial: bool, classes: Any
    ) -> tuple[Array, Array | None]:
        if self.loss == "poisson" and y.min() < 0:
            raise DataError("The Poisson loss needs targets that are not negative.")
        return np.ascontiguousarray(y.reshape(len(y), -1), np.float64), row_weights

    def _output(self, examples: Examples) -> tuple[str, Interface]:
        return "exp" if self.loss == "poisson" else "identity", Interface()

    def _validation_score(self, validation: Examples, outputs: Array) -> float:
        return float(
            r2_score(validation.y[validation.rows], outputs, sample_weight=_weights_of(validation))
        )

    def predict(self, X: Any) -> Array:
        outputs, _ = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs


# For `isinstance`. To inherit from these would be to depend on their private methods.
neural_network.MLPClassifier.register(MLPClassifier)
neural_network.MLPRegressor.register(MLPRegressor)
