"""True probabilities for arrays and images: the rows to fit them on, and folding them into a graph.

Validation rows serve where there are any. A small data set has none to spare, so its network learns
from every row, and takes the calibration of a twin that was trained alike on two thirds of them.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xornet.data import splits
from xornet.errors import DivergedError
from xornet.graph.folding import fold
from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Affine, Array, Dense
from xornet.training import recipes
from xornet.training.calibration import MOST_LOGITS
from xornet.training.examples import Examples
from xornet.training.objectives import Classes, YesOrNo

_SMALL_MINORITY = 0.05
_LEAST_MINORITY = 5
"""Fewer rows than this cannot be shared between training and validation."""
_MOST_HELD = 20_000

Logits = Callable[[Array], Array]
"""A trained network's, for the rows with these numbers."""


def is_lopsided(examples: Examples, task: str) -> bool:
    """Whether one class has nearly all rows. The error then says little, and the loss must be used."""
    if task == "regression":
        return False
    minority = len(examples.rows) - np.bincount(_strata(examples)).max()
    return bool(_LEAST_MINORITY <= minority < len(examples.rows) * _SMALL_MINORITY)


def with_validation(
    examples: Examples, by_class: bool, random: np.random.Generator
) -> tuple[Examples, Examples | None]:
    """The rows to train on, and any to validate on. `by_class` is for lopsided ones."""
    if by_class:
        return _one_in(max(len(examples.rows) // _MOST_HELD, 5), examples, random)
    return examples.with_validation(recipes.validation_share(len(examples.rows)), random)


def fit_calibration(
    examples: Examples,
    validation: Examples | None,
    logits: Logits,
    train_twin: Callable[[Examples], Logits],
    random: np.random.Generator,
) -> Affine | None:
    """The layer that calibrates `logits`, which were trained on `examples`."""
    all_examples, trained_logits = examples, logits
    if validation is None:
        examples, validation = _one_in(3, examples, random)
        if not len(validation.rows):
            return None
        try:
            logits = train_twin(examples)
        except DivergedError:
            logging.getLogger("xornet").warning(
                "The probabilities are not calibrated: the network that was to check them diverged."
            )
            return None
    most = max(min(MOST_LOGITS // examples.outputs, _MOST_HELD), 1)
    held, trained = (random.permutation(each.rows)[:most] for each in (validation, all_examples))
    kind, y = Classes if examples.has_classes else YesOrNo, examples.y[[*held, *trained]]
    objective = kind(y, examples.outputs, np.ones(len(y)))
    z, (held_rows, trained_rows) = logits(held), np.split(np.arange(len(y)), [len(held)])
    correction = objective.last_correction(z, held_rows)
    if objective.has_rare_class:
        own = correction.apply(trained_logits(trained))
        shift = objective.rate_correction(own, trained_rows, correction.apply(z), held_rows)
        correction = correction.then(shift)
    return Affine(*(np.full(examples.outputs, each, np.float32) for each in correction))


def calibrated(logits: Graph, calibration: Affine | None) -> Graph:
    """The last layer takes the calibration in, so that it costs nothing to run."""
    if calibration is None:
        return logits
    graph = fold(logits)
    *nodes, (last, inputs) = graph.nodes
    scale, shift = calibration.scale, calibration.shift
    if isinstance(last, Affine):
        last = Affine(last.scale * scale, last.shift * scale + shift)
    elif isinstance(last, Dense) and isinstance(last.weights, np.ndarray) and last.bias is not None:
        last = Dense(last.plain_weights() * scale, last.bias * scale + shift)
    else:
        return graph.then(Graph.chain(graph.sizes[-1], [calibration]))
    return replace(graph, nodes=(*nodes, Node(last, inputs)))


def _strata(examples: Examples) -> Array:
    """Each row's class or, of several yes-or-no targets, the one with the smallest minority."""
    y = examples.y[examples.rows]
    if examples.has_classes:
        return y
    minorities = np.minimum(y.sum(axis=0), (1 - y).sum(axis=0))
    return y[:, np.where(minorities < _LEAST_MINORITY, np.inf, minorities).argmin()].astype(int)


def _one_in(
    count: int, examples: Examples, random: np.random.Generator
) -> tuple[Examples, Examples]:
    """The rest, and one in `count` rows of each class."""
    is_held = splits.one_in(count, _strata(examples), random)
    rows = examples.rows
    return replace(examples, rows=rows[~is_held]), replace(examples, rows=rows[is_held])
