"""True probabilities for arrays and images: the rows to fit them on, and folding them into a graph.

Validation rows serve where there are any. A small data set has none to spare, so its network learns
from every row, and takes the calibration of a twin that was trained alike on two thirds of them.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xornet.errors import DivergedError
from xornet.graph.folding import fold
from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Affine, Array, Dense, Softmax
from xornet.training import recipes
from xornet.training.calibration import MOST_LOGITS, Calibration, calibrate
from xornet.training.examples import Examples

_RARE = 1 / 4
"""A class is rare if it has less than this much of an even share of the rows."""
_SMALL_MINORITY = 0.05
_LEAST_MINORITY = 5
"""Fewer rows than this cannot be shared between training and validation."""
_MOST_HELD = 20_000
_MATCHING_STEPS = 20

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
    rows = random.permutation(validation.rows)[: max(MOST_LOGITS // examples.outputs, 1)]
    z, held, trained = logits(rows), examples.y[rows], examples.y[examples.rows]
    if examples.has_classes:
        return _at_true_rates(z, held, trained).layer()
    # A sigmoid of z is a softmax of 0 and z.
    pairs = [
        _at_true_rates(np.column_stack([0 * column, column]), yes.astype(int), known.astype(int))
        for column, yes, known in zip(z.T, held.T, trained.T, strict=True)
    ]
    scales, shifts = zip(
        *((each.scale, each.shift[1] - each.shift[0]) for each in pairs), strict=True
    )
    return Affine(np.array(scales, np.float32), np.array(shifts, np.float32))


def calibrated(logits: Graph, calibration: Affine | None) -> Graph:
    """The last layer takes the calibration in, so that it costs nothing to run."""
    if calibration is None:
        return logits
    graph = fold(logits)
    *nodes, (last, inputs) = graph.nodes
    scale, shift = calibration.scale, calibration.shift
    if isinstance(last, Affine):
        last = Affine(last.scale * scale, last.shift * scale + shift)
    elif isinstance(last, Dense) and not last.is_binary and last.bias is not None:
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
    """The rest, and one in `count` rows of each class. A class's only row is never set aside."""
    classes = _strata(examples)
    order = np.lexsort([random.random(len(classes)), classes])
    place_in_class = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    is_held = np.zeros(len(order), bool)
    is_held[order] = place_in_class % count == count // 2
    rows = examples.rows
    return replace(examples, rows=rows[~is_held]), replace(examples, rows=rows[is_held])


def _at_true_rates(logits: Array, held: Array, trained: Array) -> Calibration:
    """Calibrated for the classes' shares among all the rows, and not the few that were held out."""
    classes = logits.shape[1]
    held_counts = np.bincount(held, minlength=classes)
    rates = (held_counts + np.bincount(trained, minlength=classes)) / (len(held) + len(trained))
    weights = rates[held] / held_counts[held]
    result = calibrate(logits, held, weights / weights.mean())
    # `calibrate` shifts a class little on the word of a few rows, which leaves a rare class's mean
    # probability well off its rate. With many classes, though, one or two rows would mislead.
    is_rare = (rates < _RARE / classes) & (held_counts >= (1 if classes == 2 else 3))
    shift = result.shift.copy()
    for _ in range(_MATCHING_STEPS if is_rare.any() else 0):
        chances = Softmax().forward(logits * result.scale + shift)[:, is_rare]
        shift[is_rare] += np.log(rates[is_rare] / np.maximum(weights @ chances, 1e-12))
    return result._replace(shift=shift)
