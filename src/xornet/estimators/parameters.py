"""The values that each of the estimators' parameters may have."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from xornet.errors import SettingError
from xornet.precision import CHOICES, PRECISIONS


class Rule(NamedTuple):
    description: str
    allows: Callable[[Any], bool]


def one_of(*choices: str) -> Rule:
    return Rule(
        " or ".join(map(repr, choices)), lambda value: isinstance(value, str) and value in choices
    )


def either(*rules: Rule) -> Rule:
    return Rule(
        " or ".join(rule.description for rule in rules),
        lambda value: any(rule.allows(value) for rule in rules),
    )


def instance(description: str, *types: type) -> Rule:
    return Rule(description, lambda value: isinstance(value, types))


def _real(description: str, is_within: Callable[[Any], bool]) -> Rule:
    return Rule(description, lambda value: isinstance(value, float | Real) and is_within(value))


def _whole(description: str, is_within: Callable[[Any], bool]) -> Rule:
    return Rule(description, lambda value: isinstance(value, int | Integral) and is_within(value))


NONE = instance("None", type(None))
_BOOLEAN = instance("a bool", bool, np.bool_)
_COUNT = _whole("a whole number from 1 up", lambda value: value >= 1)
_POSITIVE = _real("a number above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE = _real("a number from 0 up", lambda value: 0 <= value < math.inf)
_SHARE = _real("a number from 0 to below 1", lambda value: 0 <= value < 1)

COMMON_RULES = {
    "hidden_layer_sizes": either(_COUNT, Rule("a sequence of them", np.iterable)),
    "activation": one_of("identity", "logistic", "tanh", "relu"),
    "solver": one_of("lbfgs", "sgd", "adam"),
    "alpha": _NOT_NEGATIVE,
    "batch_size": either(one_of("auto"), _COUNT),
    "learning_rate": one_of("constant", "invscaling", "adaptive"),
    "learning_rate_init": _POSITIVE,
    "power_t": _NOT_NEGATIVE,
    "max_iter": _COUNT,
    "shuffle": _BOOLEAN,
    "random_state": either(
        NONE,
        _whole("a whole number from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32),
        instance("a RandomState", np.random.RandomState),
    ),
    "tol": _NOT_NEGATIVE,
    "verbose": either(_BOOLEAN, _whole("a whole number from 0 up", lambda value: value >= 0)),
    "warm_start": _BOOLEAN,
    "momentum": _real("a number from 0 to 1", lambda value: 0 <= value <= 1),
    "nesterovs_momentum": _BOOLEAN,
    "early_stopping": _BOOLEAN,
    "validation_fraction": _SHARE,
    "beta_1": _SHARE,
    "beta_2": _SHARE,
    "epsilon": _POSITIVE,
    "n_iter_no_change": either(_COUNT, _real("infinity", lambda value: value == math.inf)),
    "max_fun": _COUNT,
    "dropout": _SHARE,
    "precision": one_of(*PRECISIONS)._replace(description=CHOICES),
    "threads": either(NONE, _COUNT),
}
CLASS_WEIGHT = either(NONE, instance("a dict", dict), one_of("balanced"))


def _is_column(value: Any) -> bool:
    return isinstance(value, str | Integral) and not isinstance(value, bool)


def _are_columns(value: Any) -> bool:
    return isinstance(value, Collection) and all(map(_is_column, value))


TABLE_RULES = {
    "hidden_layer_sizes": either(NONE, COMMON_RULES["hidden_layer_sizes"]),
    "categories": either(
        NONE, Rule("a column's name or index", _is_column), Rule("a list of them", _are_columns)
    ),
    "dates": either(NONE, one_of("dmy", "mdy")),
    "precision": COMMON_RULES["precision"],
    "epochs": either(NONE, _COUNT),
    "batch_size": either(NONE, _COUNT),
    "learning_rate": either(NONE, _POSITIVE),
    "random_state": COMMON_RULES["random_state"],
    "n_jobs": either(NONE, _whole("a whole number other than 0", lambda value: value != 0)),
}


def check_parameters(estimator: object, rules: dict[str, Rule]) -> None:
    for name, rule in rules.items():
        value = getattr(estimator, name)
        if not rule.allows(value):
            raise SettingError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {rule.description}; "
                f"not {value!r}."
            )


def hidden_sizes(given: Any) -> list[int]:
    sizes = list(given) if np.iterable(given) else [given]
    if not all(_POSITIVE.allows(size) and size == int(size) for size in sizes):
        raise SettingError(f"hidden_layer_sizes must be > 0 and whole, got {given!r}.")
    return [int(size) for size in sizes]
