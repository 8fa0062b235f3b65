"""The table recipe of `xornet.train`, as scikit-learn's estimators."""

import copy
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from xornet.data.tables.names import as_names
from xornet.data.tables.sheet import Sheet
from xornet.data.tables.training import Table, make_table
from xornet.data.tables.typed import from_memory
from xornet.errors import DataError
from xornet.estimators import table_inputs
from xornet.estimators.parameters import CLASS_WEIGHT, TABLE_RULES, Rule, check_parameters
from xornet.graph.interface import Label
from xornet.graph.layers import Array
from xornet.kernels.jit.threads import thread_count
from xornet.workflow.job import Options
from xornet.workflow.splitting import split
from xornet.workflow.table_fit import TableFit


class _Targets(NamedTuple):
    y: Array
    """Numbers, or indices into `labels`."""
    labels: tuple[Label, ...]
    weights: Array
    """The rows' own."""
    factors: Array
    """The weights of the rows' classes."""


@dataclass(eq=False, repr=False)
class _TableEstimator(BaseEstimator):
    """The recipe's options and, once fitted, its `model_`, which does all the predicting."""

    hidden_layer_sizes: Any = None
    _: KW_ONLY
    categories: Any = None
    dates: str | None = None
    precision: str = "float"
    activation: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    random_state: Any = 0
    n_jobs: int | None = None

    _rules: ClassVar[dict[str, Rule]] = TABLE_RULES

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the settings on some rows, and then train on all.

        Parameters
        ----------
        X : data frame or array of shape (n_samples, n_features)
            Numbers, text, categories and dates, of which any may be missing.
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array of shape (n_samples,), default=None
            Rows of weight 0 are left out before anything is learned.
        groups : array of shape (n_samples,), default=None
            Rows that share a value, such as a patient's ID, stay together when some are set aside.
        """
        check_parameters(self, self._rules)
        # A fit that fails must not leave its columns or classes beside the last fit's model.
        draft = copy.copy(self)
        table = draft._table(X, y, sample_weight, groups)
        rows, kept, held, together = split(table)
        fit = TableFit(table, self._options())
        fit.explore(kept, held, together)
        fit.finish(rows)
        draft.model_ = fit.model()
        draft.unused_features_ = {
            column.name if table.has_header else at: column.note
            for at, (column, _) in enumerate(table.columns)
            if column.kind == "unused"
        }
        self.__dict__ = draft.__dict__
        return self

    def _table(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Table:
        X = table_inputs.checked_features(X)
        validate_data(self, X, y, skip_check_array=True)
        values, labels, weights, factors = self._targets(y, sample_weight)
        table = make_table(
            X,
            values,
            labels,
            weights * factors,
            groups=groups,
            categories=as_names(self.categories),
            dates=self.dates,
            target_names=table_inputs.target_names(y),
        )
        is_used = weights * factors > 0
        table = table_inputs.with_repeats(table, weights[is_used], factors[is_used])
        if len(table.y) < 2:
            raise DataError("Training needs two rows at least, and there is only one sample.")
        return table

    def _targets(self, y: Any, sample_weight: Any) -> _Targets:
        raise NotImplementedError

    def _options(self) -> Options:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        threads = None if self.n_jobs == -1 else self.n_jobs
        if threads is not None and threads < 0:
            threads = max(thread_count(None) + 1 + threads, 1)
        return Options(
            hidden=self.hidden_layer_sizes,
            precision=self.precision,
            activation=self.activation,
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            seed=int(seed),
            threads=threads,
        )

    def _sheet(self, X: Any) -> Sheet:
        """Given a sheet, the model answers every row, even a last one that looks like totals."""
        check_is_fitted(self)
        X = table_inputs.checked_features(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return from_memory(X, with_index=False)


@dataclass(eq=False, repr=False, kw_only=True)
class TableClassifier(ClassifierMixin, _TableEstimator):
    """The recipe of `xornet.train` for a raw data frame or an array, with calibrated probabilities.

    A 2-D `y` of two values gives several yes-or-no targets. Settings left at None are chosen from
    the data.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=None
        If given, the model is this one network, and not an average of several.
    categories : list of str or int, default=None
        Columns to read as categories even if they look like numbers or IDs, by name or index from 0.
    dates : {"dmy", "mdy"}, default=None
        For dates in text that do not show whether the day or the month comes first.
    precision : {"float", "binary-weight", "xnor", "ternary", "int8"} or "wNaM", default="float"
    activation, epochs, batch_size, learning_rate : default=None
        As for `xornet.train`.
    random_state : int, RandomState or None, default=0
        A whole number is the `seed` of `xornet.train`.
    n_jobs : int, default=None
        The threads of a fit and of its model. None and -1 mean the CPUs that the process may use.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each row's weight by that of its class. The probabilities follow those weights.

    Attributes
    ----------
    model_ : xornet.Model
        To save, export or explain.
    classes_ : ndarray
        The labels or, with several targets, those targets' indices.
    unused_features_ : dict
        Why each column that was left out, such as an ID, is of no use; by name, or else by index.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had names.
    """

    class_weight: Any = None

    _rules: ClassVar[dict[str, Rule]] = {**TABLE_RULES, "class_weight": CLASS_WEIGHT}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(self, y: Any, sample_weight: Any) -> _Targets:
        y = table_inputs.checked_classes(y)
        weights = table_inputs.checked_weights(sample_weight, len(y))
        self._labels = labels = np.unique(y[weights > 0])
        if len(labels) < 2:
            raise DataError(f"y has only one class to learn from, {labels[0]}.")
        if y.ndim == 2 and len(labels) > 2:
            raise DataError(
                f"Several targets must share two values, but y has {len(labels):,}. "
                "MultiOutputClassifier fits a model for each column."
            )
        self.classes_ = labels if y.ndim == 1 else np.arange(y.shape[1])
        # A row of weight 0 may have a label that is no class. It is left out, so any code will do.
        codes = np.minimum(labels.searchsorted(y), len(labels) - 1)
        factors = table_inputs.class_factors(self.class_weight, labels, codes, weights)
        saved = labels.tolist() if labels.dtype.kind in "biuf" else map(str, labels)
        return _Targets(codes, tuple(saved), weights, factors)

    def predict(self, X: Any) -> Array:
        chances = self.predict_proba(X)
        is_multilabel = self.model_.interface.task == "logic"
        return self._labels.take(chances >= 0.5 if is_multilabel else chances.argmax(axis=1))

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`. With several targets, each one's chance of a yes."""
        sheet = self._sheet(X)
        return self.model_.predict_proba(sheet)

    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class TableRegressor(RegressorMixin, _TableEstimator):
    """The recipe of `xornet.train` for a raw data frame or an array. A 2-D `y` gives several targets.

    It has the parameters and attributes of `TableClassifier`, but for `class_weight` and `classes_`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Any, sample_weight: Any) -> _Targets:
        y = table_inputs.checked_values(y)
        return _Targets(y, (), table_inputs.checked_weights(sample_weight, len(y)), np.ones(len(y)))

    def predict(self, X: Any) -> Array:
        sheet = self._sheet(X)
        return self.model_.predict(sheet).astype(np.float64, copy=False)
