"""Temperature scaling with a shift for each class, fitted on rows that a network has not seen."""

from typing import NamedTuple

import numpy as np

from xornet.graph.layers import Array, Softmax

MOST_LOGITS = 4_000_000
"""More rows than give this many logits add time and memory, and no accuracy."""
_SCALE_PRIOR, _SHIFT_PRIOR = 4.0, 10.0
"""How firmly the scale is held at 1 and each shift at 0, so that a few rows change little."""
_PRIOR_ROWS = 0.5
_LEAST_SCALE = 0.05
_MOST_STEPS = 30


class Calibration(NamedTuple):
    """softmax(logits × scale + shift) are the calibrated probabilities."""

    scale: float
    shift: Array


def calibrate(logits: Array, classes: Array, weights: Array | None = None) -> Calibration:
    """`logits` is (rows, classes), and `classes` has each row's true one. Weights average 1."""
    rows = np.arange(len(logits))
    weights = np.ones(len(rows), np.float32) if weights is None else weights.astype(np.float32)
    # NumPy is slow along short rows, so each class lies in one piece.
    logits = np.asfortranarray(logits, np.float32)
    logits = logits - logits.mean(axis=1, keepdims=True)
    # The logits are scaled about those of the mean probabilities, so that a network which proves
    # to know nothing is left with each class's rate.
    rates = weights @ Softmax().forward(logits) + _PRIOR_ROWS
    means = (np.log(rates) - np.log(rates).mean()).astype(np.float32)
    logits -= means
    counts = np.bincount(classes, weights, logits.shape[1])

    def judged(scale: float, shift: Array) -> tuple[Calibration, float, Array]:
        logs = Softmax(log=True).forward(
            logits * np.float32(scale) + (means + shift).astype(np.float32)
        )
        loss = -float(weights @ logs[rows, classes].astype(np.float64))
        prior = float(_SCALE_PRIOR * (scale - 1) ** 2 + _SHIFT_PRIOR * shift @ shift) / 2
        return Calibration(scale, shift), loss + prior, np.exp(logs)

    best, cost, chances = judged(1.0, np.zeros(logits.shape[1]))
    for _ in range(_MOST_STEPS):
        # Newton's step. Twice the diagonal bounds the shifts' curvature, which spares a matrix
        # of classes by classes.
        centred = logits - (chances * logits).sum(axis=1, keepdims=True)
        scale_slope = _SCALE_PRIOR * (best.scale - 1) - weights @ centred[rows, classes]
        shift_slopes = _SHIFT_PRIOR * best.shift + weights @ chances - counts
        scale_curve = _SCALE_PRIOR + (weights @ (chances * centred**2)).sum()
        shift_curves = _SHIFT_PRIOR + 2 * weights @ (chances * (1 - chances))
        coupling = weights @ (chances * centred)
        scale_step = (scale_slope - coupling @ (shift_slopes / shift_curves)) / (
            scale_curve - coupling @ (coupling / shift_curves)
        )
        shift_steps = (shift_slopes - coupling * scale_step) / shift_curves
        for share in 4.0 ** -np.arange(8):
            scale = max(float(best.scale - share * scale_step), _LEAST_SCALE)
            tried, tried_cost, chances = judged(scale, best.shift - share * shift_steps)
            if tried_cost < cost:
                break
        else:
            break
        best, gain, cost = tried, cost - tried_cost, tried_cost
        if gain < 0.01:
            break
    return best._replace(shift=best.shift + (1 - best.scale) * means)


class Judged(NamedTuple):
    """Some rows' logits, true classes and weights."""

    logits: Array
    classes: Array
    weights: Array

    def own_chances(self, shift: Array | float = 0) -> tuple[Array, Array]:
        """The probabilities, and each row's for its true class."""
        chances = Softmax().forward(np.asfortranarray(self.logits + shift))
        return chances, chances[np.arange(len(chances)), self.classes]

    def by_class(self, values: Array | float) -> Array:
        return np.bincount(self.classes, self.weights * values, self.logits.shape[1])


def are_rare(counts: Array) -> Array:
    """Whether each class has less than a quarter of an even share of the rows."""
    return counts < counts.mean() / 4


def rare_shifts(trained: Judged, held: Judged) -> Array:
    """What to add to the logits so that each rare class's mean probability is its true rate.

    A few held-out rows cannot show that rate, so it is matched on the rows that the network trained
    on. It is surer of a class's own rows there than it will be of new ones, and `held`, from
    networks like it, says by how much at least. That excess does not count.
    """
    counts, kinds = trained.by_class(1), trained.logits.shape[1]
    has_rows = np.bincount(trained.classes, minlength=kinds) >= (1 if kinds == 2 else 5)
    is_rare, shift = has_rows & are_rare(counts), np.zeros(kinds)
    own, total = held.own_chances()[1], np.maximum(held.by_class(1), 1e-30)
    mean, rows = held.by_class(own) / total, np.bincount(held.classes, minlength=kinds)
    # This is the standard error of a mean of numbers from 0 to 1, at its largest.
    surest = np.where(rows, mean + np.sqrt(mean * (1 - mean).clip(0) / np.maximum(rows, 1)), 1)
    for _ in range(_MOST_STEPS if is_rare.any() else 0):
        chances, own = trained.own_chances(shift)
        wanted = counts + np.maximum(trained.by_class(own) - surest * counts, 0)
        steps = np.log(wanted[is_rare] / np.maximum(trained.weights @ chances, 1e-12)[is_rare])
        shift[is_rare] += steps
        if np.abs(steps).max() < 0.005:
            break
    return shift
