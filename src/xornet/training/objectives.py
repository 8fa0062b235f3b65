"""What a table's networks are asked to give, and how their sums become the model's answers.

A network's last layer gives scores: logits, values, or the logarithms of values. An ensemble takes
the mean of those, and its last layers turn that into probabilities or values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from xornet.graph.graph import Scaling
from xornet.graph.layers import Activation, Affine, Array, Clip, Layer, Softmax
from xornet.training.calibration import Judged, are_rare, calibrate, rare_shifts
from xornet.training.scaling import standardiser

LEAST_WEIGHT = 1e-6
"""Of the mean weight. Lighter rows would only mislead what does not weigh them, such as a scaling."""
_MOST_SKETCHED = 10
_HEADROOM = 7.0
"""How far a logarithm may rise above the highest that was seen: about a thousand times."""


class Correction(NamedTuple):
    """Scores times `scale`, plus `shift`."""

    scale: Array | float = 1.0
    shift: Array | float = 0.0

    def apply(self, scores: Array) -> Array:
        return (scores * self.scale + self.shift).astype(np.float32)

    def then(self, other: "Correction") -> "Correction":
        return Correction(self.scale * other.scale, self.shift * other.scale + other.shift)


@dataclass(frozen=True, eq=False)
class Objective:
    """The targets of all of a table's rows, as the trainer takes them, and their weights."""

    y: Array
    outputs: int
    weights: Array

    output = "identity"
    """The activation that the networks are trained with."""

    def sketch(self, rows: Array, random: np.random.Generator) -> Array:
        """A few centred numbers for each of these rows, which stand for its targets."""
        values = self._as_numbers(rows, random)
        if values.shape[1] > _MOST_SKETCHED:
            values = values @ random.normal(size=(values.shape[1], _MOST_SKETCHED))
        return values - np.average(values, axis=0, weights=self.weights[rows])

    def _as_numbers(self, rows: Array, random: np.random.Generator) -> Array:
        return self.y[rows].astype(float)

    def first_biases(self, rows: Array) -> Array:
        """Of the last layer, so that a network starts with the best constant answer."""
        return np.zeros(self.outputs)

    def loss(self, scores: Array, rows: Array) -> float:
        """The negative log-likelihood of these rows together, but for a constant."""
        raise NotImplementedError

    def correction(self, scores: Array, rows: Array) -> Correction:
        """What puts one network's scores on the same footing as another's."""
        return Correction()

    def last_correction(self, scores: Array, rows: Array) -> Correction:
        """What makes an ensemble's answers right on average."""
        return self.correction(scores, rows)

    @property
    def evenness(self) -> float:
        """The rarest class's share of the rows, over an even share."""
        return 1.0

    @property
    def has_rare_class(self) -> bool:
        return False

    def rate_correction(
        self, trained: Array, trained_rows: Array, held: Array, held_rows: Array
    ) -> Correction:
        """For rare classes, from a model's scores on its own rows and calibrated ones on others."""
        return Correction()

    def unscaling(self) -> Scaling | None:
        """The scaling of the targets, if scores are in its terms."""
        return None

    def last_layers(self) -> list[Layer]:
        return []


class Classes(Objective):
    """`y` has class numbers."""

    output = "softmax"

    def _as_numbers(self, rows: Array, random: np.random.Generator) -> Array:
        if self.outputs > _MOST_SKETCHED:
            return random.normal(size=(self.outputs, _MOST_SKETCHED))[self.y[rows]]
        # A rare class counts for more than its share, or no threshold would be spent on it.
        shares = self._shares(rows)
        codes = np.diag((shares * (1 - shares)) ** -0.25)
        return codes[self.y[rows], 1:] if self.outputs == 2 else codes[self.y[rows]]

    @cached_property
    def evenness(self) -> float:
        return float(self._shares(np.arange(len(self.y))).min() * self.outputs)

    @property
    def has_rare_class(self) -> bool:
        return bool(are_rare(np.bincount(self.y, self.weights, self.outputs)).any())

    def _shares(self, rows: Array) -> Array:
        counts = np.bincount(self.y[rows], self.weights[rows], self.outputs) + 1
        return counts / counts.sum()

    def first_biases(self, rows: Array) -> Array:
        return np.log(self._shares(rows) * self.outputs)

    def loss(self, scores: Array, rows: Array) -> float:
        logs = Softmax(log=True).forward(np.asfortranarray(scores))
        return -float(self.weights[rows] @ logs[np.arange(len(rows)), self.y[rows]])

    def correction(self, scores: Array, rows: Array) -> Correction:
        return Correction(*calibrate(scores, self.y[rows], self.weights[rows]))

    def rate_correction(
        self, trained: Array, trained_rows: Array, held: Array, held_rows: Array
    ) -> Correction:
        return Correction(
            shift=rare_shifts(
                Judged(trained, self.y[trained_rows], self.weights[trained_rows]),
                Judged(held, self.y[held_rows], self.weights[held_rows]),
            )
        )

    def last_layers(self) -> list[Layer]:
        return [Softmax()]


class YesOrNo(Objective):
    """`y` has a 0 or 1 for each output, which is a choice between two classes of its own."""

    output = "sigmoid"

    @cached_property
    def _choices(self) -> list[Classes]:
        return [Classes(column.astype(np.int32), 2, self.weights) for column in self.y.T]

    @property
    def evenness(self) -> float:
        return min(choice.evenness for choice in self._choices)

    @property
    def has_rare_class(self) -> bool:
        return any(choice.has_rare_class for choice in self._choices)

    def _each(self, scores: Array) -> list[tuple[Classes, Array]]:
        """A sigmoid of z is a softmax of 0 and z."""
        pairs = (np.column_stack([0 * column, column]) for column in scores.T)
        return list(zip(self._choices, pairs, strict=True))

    def first_biases(self, rows: Array) -> Array:
        return np.diff([choice.first_biases(rows) for choice in self._choices])[:, 0]

    def loss(self, scores: Array, rows: Array) -> float:
        return sum(choice.loss(pair, rows) for choice, pair in self._each(scores))

    def last_correction(self, scores: Array, rows: Array) -> Correction:
        scales, shifts = zip(
            *(choice.last_correction(pair, rows) for choice, pair in self._each(scores)),
            strict=True,
        )
        return Correction(np.array(scales), np.diff(shifts)[:, 0])

    def rate_correction(
        self, trained: Array, trained_rows: Array, held: Array, held_rows: Array
    ) -> Correction:
        shifts = [
            choice.rate_correction(own, trained_rows, others, held_rows).shift
            for (choice, own), (_, others) in zip(
                self._each(trained), self._each(held), strict=True
            )
        ]
        return Correction(shift=np.diff(np.array(shifts))[:, 0])

    def last_layers(self) -> list[Layer]:
        return [Activation("sigmoid")]


@dataclass(frozen=True, eq=False)
class Values(Objective):
    """`y` has standardised values or, with `floor`, logarithms of the values less that."""

    scaling: Scaling
    floor: Array | None = None

    @classmethod
    def of(cls, values: Array, weights: Array, floor: Array | None = None) -> Self:
        values = values if floor is None else np.log(values - floor)
        scaling = standardiser(values[weights > LEAST_WEIGHT])
        y = ((values - scaling.offset) * scaling.factor).astype(np.float32)
        return cls(y, y.shape[1], weights, scaling, floor)

    @classmethod
    def as_logarithms(cls, values: Array, weights: Array) -> Self | None:
        """If the values are skewed, and span orders of magnitude."""
        if values.min() < 0 or not values.any(axis=0).all():
            return None
        small = np.array([np.quantile(column[column > 0], 0.05) for column in values.T])
        middle, large = np.quantile(values, [0.5, 0.99], axis=0)
        if (large < 10 * small).any() or (values.mean(axis=0) < 1.1 * middle).any():
            return None
        return cls.of(values, weights, np.where(values.all(axis=0), 0, -small))

    def loss(self, scores: Array, rows: Array) -> float:
        weights = self.weights[rows]
        squares = weights @ (scores - self.y[rows]).astype(float) ** 2 / weights.sum()
        return float(weights.sum() / 2 * np.log(squares + 1e-12).sum())

    def last_correction(self, scores: Array, rows: Array) -> Correction:
        if self.floor is None:
            return Correction()
        # The exponential of a mean logarithm is below the mean value. This is Duan's smearing.
        logs = (self.y[rows] - scores) / self.scaling.factor
        # The few largest ratios are held near the next ones, or a single row would scale them all.
        ratios = np.exp(logs.clip(max=np.quantile(logs, 0.995, axis=0, method="lower") + 1))
        smear = np.log(np.average(ratios, axis=0, weights=self.weights[rows]))
        return Correction(shift=smear * self.scaling.factor)

    def values(self, scores: Array) -> Array:
        values = scores / self.scaling.factor + self.scaling.offset
        for layer in self.last_layers():
            values = layer.forward(values)
        return values

    def unscaling(self) -> Scaling | None:
        return self.scaling

    def last_layers(self) -> list[Layer]:
        if self.floor is None:
            return []
        highest = self.y.max(axis=0) / self.scaling.factor + self.scaling.offset + _HEADROOM
        ones = np.ones(self.outputs, np.float32)
        return [
            Clip(-np.inf * ones, highest.clip(max=88).astype(np.float32)),
            Activation("exp"),
            Affine(ones, self.floor.astype(np.float32)),
        ]


def prefers_logarithms(truth: Array, plain: Array, logarithmic: Array, weights: Array) -> bool:
    """From the values that networks of each kind gave for the same rows.

    The squared error decides. But a few large values make it noisy, so where it shows no clear
    difference, a far smaller relative error decides.
    """
    excess = weights * ((logarithmic - truth) ** 2 - (plain - truth) ** 2).sum(axis=1)
    if excess.mean() <= 0:
        return True
    plain_error, log_error = (
        np.mean(np.abs(values - truth) / (np.abs(values) + np.abs(truth) + 1e-300))
        for values in (plain, logarithmic)
    )
    is_unclear = excess.mean() < 2 * excess.std() / np.sqrt(len(excess))
    return bool(is_unclear and log_error < 0.8 * plain_error)
