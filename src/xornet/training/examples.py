"""Training rows, checked once, and what their targets ask of the output layer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from xornet.data.arrays import as_numbers, as_rows, check_finite, readable
from xornet.data.splits import at_random
from xornet.data.targets import bit_levels, numbered_classes
from xornet.errors import DataError, SettingError
from xornet.graph.graph import Scaling
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.kernels.training.losses import DONT_CARE
from xornet.training.ramps import Ramps

MOST_ROWS = 2**31 - 1
_FEW_ROWS = 32
_MOST_TABLE_INPUTS = 24


@dataclass(frozen=True, eq=False)
class Examples:
    """Arrays that kernels can read. Only `rows` of them count, so a split copies no data."""

    x: Any
    """An array or, for the trainer alone, a CSR matrix."""
    y: Array
    """Class numbers as an int32 vector, or a matrix."""
    outputs: int
    rows: Array
    weights: Array | None = None
    x_scaling: Scaling | None = None
    y_scaling: Scaling | None = None
    is_rule: bool = False
    """A truth table for certain: its targets are 0, 1 or `DONT_CARE`."""
    ramps: Ramps | None = None
    """If given, the network's inputs are these features of the scaled `x`."""

    @classmethod
    def checked(
        cls, x: ArrayLike, y: ArrayLike, inputs: int, outputs: int, weights: ArrayLike | None = None
    ) -> Self:
        x = as_rows(x, (inputs,), "X")
        if not 0 < len(x) <= MOST_ROWS:
            raise DataError(f"X has {len(x):,} rows; training takes 1 to {MOST_ROWS:,}.")
        check_finite(x, "X")
        y = _checked_targets(y, len(x), outputs)
        if weights is None:
            return cls(x, y, outputs, np.arange(len(x)))
        weights = as_numbers(weights, "sample_weight").astype(np.float64)
        if weights.shape != (len(x),):
            raise DataError(f"sample_weight has shape {weights.shape}, but X has {len(x)} rows.")
        check_finite(weights, "sample_weight")
        if weights.min() < 0 or not weights.any():
            raise DataError("sample_weight must have no negative weight, and a positive one.")
        rows = np.flatnonzero(weights)
        return cls(x, y, outputs, rows, weights / weights[rows].mean())

    def with_validation(
        self, validation: float | tuple[ArrayLike, ArrayLike] | None, random: np.random.Generator
    ) -> tuple[Self, Self | None]:
        """The rows to train on and those to validate on, given as a share of these or as (X, y)."""
        if validation is None:
            return self, None
        if isinstance(validation, tuple | list) and len(validation) == 2:
            held = self.checked(*validation, self.x.shape[1], self.outputs)
            weights = None if self.weights is None else np.ones(len(held.x))
            return self, replace(self, x=held.x, y=held.y, rows=held.rows, weights=weights)
        if not isinstance(validation, float | np.floating) or not 0 < validation < 1:
            raise SettingError(
                f"validation must be a share between 0 and 1, or (X, y); not {validation!r}."
            )
        held_rows = max(round(float(validation) * len(self.rows)), 1)
        if held_rows >= len(self.rows):
            raise DataError(
                f"Holding out {validation:.0%} of {len(self.rows)} rows leaves none to train on."
            )
        held_out, kept = at_random(self.rows, held_rows, random)
        return replace(self, rows=kept), replace(self, rows=held_out)

    @property
    def has_classes(self) -> bool:
        return self.y.ndim == 1

    @cached_property
    def target_range(self) -> tuple[float, float]:
        return (
            (0, 1)
            if self.has_classes or self.is_rule
            else (float(self.y.min()), float(self.y.max()))
        )

    @cached_property
    def has_two_levels(self) -> bool:
        low, high = self.target_range
        return self.has_classes or self.is_rule or bool(((self.y == low) | (self.y == high)).all())

    @cached_property
    def levels(self) -> tuple[int, int] | None:
        """(no, yes), if the targets are 0/1 or −1/+1."""
        return bit_levels(np.array(self.target_range)) if self.has_two_levels else None

    @cached_property
    def looks_like_rule(self) -> bool:
        """Whether this looks like a rule to be learned exactly, and not a sample with noise."""
        if self.is_rule:
            return True
        if not self.has_two_levels or (
            len(self.rows) > _FEW_ROWS and self.x.shape[1] > _MOST_TABLE_INPUTS
        ):
            return False
        sample = self.x[self.sample(4096)]
        has_two_values = ((sample == sample.min()) | (sample == sample.max())).all()
        return len(self.rows) <= _FEW_ROWS or bool(has_two_values and not self.contradiction)

    @cached_property
    def contradiction(self) -> tuple[int, int] | None:
        """Two rows with the same inputs and different targets, among a sample of the rows."""
        first_seen: dict[bytes, int] = {}
        for row in self.rows[: self._affordable(4096)].tolist():
            twin = first_seen.setdefault((self.x[row] + 0).tobytes(), row)
            if twin != row and not np.array_equal(self.y[twin], self.y[row]):
                return twin, row
        return None

    def sample(self, most: int) -> Array:
        """Rows spread evenly: `most` at most, and fewer if they are very wide."""
        stride = -(-len(self.rows) // self._affordable(most))
        if stride == 1:
            return self.rows.copy()
        # Every nth row would fall in step with a cycle in the data, such as a truth table's last bits.
        starts = np.arange(0, len(self.rows), stride)
        offsets = np.random.default_rng(0).integers(np.minimum(stride, len(self.rows) - starts))
        return self.rows[starts + offsets]

    def _affordable(self, rows: int) -> int:
        return max(min(rows, 2**22 // (self.x.shape[1] + self.outputs)), 2)

    def targets(self, rows: Array) -> Array:
        """As the network is asked to give them: a scaled matrix."""
        if self.has_classes:
            return (self.y[rows, None] == np.arange(self.outputs)).astype(np.float32)
        y, scaling = self.y[rows].astype(np.float64), self.y_scaling
        return (y - scaling.offset) * scaling.factor if scaling else y

    def wrong(self, rows: Array, outputs: Array) -> Array:
        """For targets with two levels: which of these rows the outputs get wrong."""
        if self.has_classes:
            return outputs.argmax(axis=1) != self.y[rows]
        middle = sum(self.levels or self.target_range) / 2
        return (((outputs >= middle) != (self.y[rows] >= middle)) & self.cares(rows)).any(axis=1)

    def cares(self, rows: Array) -> Array:
        return self.y[rows] != DONT_CARE if self.is_rule else np.ones((len(rows), 1), bool)

    def baseline_loss(self, rows: Array, output: str, loss: str | None) -> float:
        """Of always answering with the mean target."""
        targets = self.targets(rows).clip(0 if self.is_rule else -np.inf)
        if loss != "cross-entropy":
            return float(targets.var(axis=0).sum() / 2) or 1.0
        chances = (targets.mean(axis=0) + 1) / 2 if output == "tanh" else targets.mean(axis=0)
        chances = chances if output == "softmax" else np.concatenate([chances, 1 - chances])
        return float(-(chances * np.log(np.maximum(chances, 1e-30))).sum()) or 1.0

    def loss_for(self, output: str, wanted: str | None) -> str:
        """Check that this output can give the targets, and choose its loss if none is `wanted`."""
        low, high = self.target_range
        least = {"sigmoid": 0, "softmax": 0, "relu": 0, "exp": 0, "tanh": -1}.get(output, -np.inf)
        is_bounded = output in ("sigmoid", "softmax", "tanh")
        if low < least or (is_bounded and high > 1):
            raise DataError(
                f"The targets run from {low:g} to {high:g}, which a {output} output cannot give. "
                'Make the network with output="identity", or scale the targets.'
            )
        if (
            output == "softmax"
            and not self.has_classes
            and not np.allclose(self.y.sum(1), 1, atol=1e-3)
        ):
            raise DataError(
                "A softmax output needs class numbers, or target rows that add up to 1."
            )
        if wanted == "cross-entropy" and not is_bounded:
            raise SettingError(
                f"Cross-entropy needs a sigmoid, tanh or softmax output, not {output}."
            )
        if wanted == "poisson" and output != "exp":
            raise SettingError(f"The Poisson loss needs an exp output, not {output}.")
        return wanted or (
            "poisson" if output == "exp" else "cross-entropy" if is_bounded else "squared"
        )

    @property
    def interface(self) -> Interface:
        """The task that the form of the targets sets."""
        if self.has_classes:
            return numbered_classes(self.outputs)
        return Interface("logic", self.levels) if self.levels else Interface()


def _checked_targets(values: ArrayLike, rows: int, outputs: int) -> Array:
    y = as_numbers(values, "y")
    if rows == 1 and y.shape in ((outputs,), ()):
        y = y.reshape(1, -1)
    if y.ndim not in (1, 2) or len(y) != rows:
        raise DataError(f"y has shape {y.shape}, but X has {rows} rows.")
    y = readable(y).reshape(rows, -1)
    check_finite(y, "y")
    if y.shape[1] == outputs:
        return y.astype(np.float32) if y.dtype == np.uint8 else y
    if y.shape[1] != 1:
        raise DataError(f"y has {y.shape[1]} columns, but the network has {outputs} outputs.")
    highest = min(outputs - 1, 255) if y.dtype == np.uint8 else outputs - 1
    classes = y[:, 0].clip(0, highest).astype(np.int32)
    if (is_bad := classes != y[:, 0]).any():
        raise DataError(
            f"With {outputs} outputs, y must be a matrix, or class numbers from 0 to {outputs - 1}; "
            f"row {is_bad.argmax() + 1} has {y[is_bad.argmax(), 0]:g}."
        )
    return classes
