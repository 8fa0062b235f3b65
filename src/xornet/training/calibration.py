"""Temperature scaling with a shift for each class, fitted on rows that a network has not seen."""

from typing import NamedTuple

import numpy as np

from xornet.graph.layers import Array, Softmax

MOST_LOGITS = 4_000_000
"""More rows than give this many logits add time and memory, and no accuracy."""
_SCALE_PRIOR, _SHIFT_PRIOR = 4.0, 10.0
"""How firmly the scale is held at 1 and each shift at 0, so that a few rows change little."""
_LEAST_SCALE = 0.05
_MOST_STEPS = 30
_RARE = 1 / 4
"""A class is rare if it has less than this much of an even share of the rows."""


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
    logits = logits - logits.max(axis=1, keepdims=True)
    counts = np.bincount(classes, weights, logits.shape[1])

    def judged(scale: float, shift: Array) -> tuple[Calibration, float, Array]:
        logs = Softmax(log=True).forward(logits * np.float32(scale) + shift.astype(np.float32))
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
    return best


def calibrate_to_rates(
    logits: Array, classes: Array, counts: Array, weights: Array | None = None
) -> Calibration:
    """For the classes' `counts` among all the rows, and not among the few that are given."""
    weights = np.ones(len(classes)) if weights is None else weights
    rates, kinds = counts / counts.sum(), len(counts)
    weights = weights * rates[classes] / np.bincount(classes, weights)[classes]
    weights /= weights.sum()
    result = calibrate(logits, classes, weights * len(weights))
    # `calibrate` shifts a class little on the word of a few rows, which leaves a rare class's mean
    # probability well off its rate. With many classes, though, one or two rows would mislead.
    has_rows = np.bincount(classes, minlength=kinds) >= (1 if kinds == 2 else 3)
    is_rare, shift = (rates < _RARE / kinds) & has_rows, result.shift.copy()
    for _ in range(_MOST_STEPS if is_rare.any() else 0):
        chances = Softmax().forward(np.asfortranarray(logits * result.scale + shift))[:, is_rare]
        shift[is_rare] += np.log(rates[is_rare] / np.maximum(weights @ chances, 1e-12))
    return result._replace(shift=shift)
