"""The shape of a dense network, and its parameters as plain arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from xornet.data.arrays import as_numbers, check_finite
from xornet.errors import DataError, SettingError
from xornet.graph import layers
from xornet.graph.graph import Graph, Scaling
from xornet.graph.layers import Array
from xornet.graph.quantisers import Quantise
from xornet.kernels.training.normalisation import EPSILON
from xornet.kernels.training.rounding import LEAST_STEP
from xornet.precision import SIGNS, Precision, Span, step_in_mean_sizes

HIDDEN_ACTIVATIONS = ("sigmoid", "tanh", "relu", "elu", "identity", "step")
OUTPUT_ACTIVATIONS = (*HIDDEN_ACTIVATIONS, "softmax", "exp")
MOST_LAYERS = 1_000
MOST_WEIGHTS = 500_000_000


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SettingError(f"{name} must be one of {', '.join(choices)}; not {value!r}.")


class Levels(NamedTuple):
    """What a layer's activations are rounded to: whole multiples of `step`."""

    grid: Span
    step: float

    @classmethod
    def of(cls, activation: str, bits: int) -> Self:
        """Batch norm's learned scale decides how many deviations of each neuron's sums these span."""
        if activation in ("sigmoid", "step"):
            return cls(grid := Span.unsigned(bits), 1 / grid.high)
        if activation == "relu":
            return cls(grid := Span.unsigned(bits), bits / grid.high)
        grid = Span.signed(bits)
        if activation == "tanh":
            return cls(Span(-grid.high, grid.high), 1 / grid.high)
        return cls(grid, bits / -grid.low)

    def layers(self, channels: int) -> list[layers.Layer]:
        zeros = np.zeros(channels, np.float32)
        quantiser = Quantise(zeros + 1 / self.step, zeros, self.grid.low, self.grid.high)
        return [quantiser, layers.Affine(zeros + self.step, zeros)]


class LayerPlan(NamedTuple):
    inputs: int
    outputs: int
    grid: Span | None
    """Of the weights, unless they are real."""
    is_normalised: bool
    activation: str
    """"identity" in the last layer, whose activation belongs to the loss."""
    levels: Levels | None = None


def on_grid(weights: Array, grid: Span) -> tuple[layers.Bits, Array]:
    """A matrix as whole numbers, and the step of each column. The kernel `round_weights` does the same."""
    sizes = np.abs(weights)
    mean = sizes.mean(axis=0, dtype=np.float64).astype(weights.dtype)
    if grid == SIGNS:
        return layers.Signs.of(weights), mean
    steps = np.minimum(mean * step_in_mean_sizes(grid), sizes.max(axis=0) / grid.high)
    steps = np.maximum(steps, LEAST_STEP)
    return layers.Bits.of(np.round((weights * (1 / steps)).clip(grid.low, grid.high))), steps


class Norm(NamedTuple):
    """A layer's batch norm. Its shift is the bias row of the layer's weights."""

    scale: Array
    mean: Array
    variance: Array


class Parameters(NamedTuple):
    weights: list[Array]
    norms: list[Norm | None]

    def astype(self, dtype: str) -> "Parameters":
        weights = [matrix.astype(dtype, copy=False) for matrix in self.weights]
        return Parameters(weights, [norm and Norm(*np.array(norm, dtype)) for norm in self.norms])


@dataclass(frozen=True)
class Architecture:
    """A dense network without its weights. A `State` holds those, and a `Trainer` changes them."""

    sizes: tuple[int, ...]
    activation: str
    output: str
    precision: str
    dtype: str

    def __post_init__(self) -> None:
        check_choice("activation", self.activation, HIDDEN_ACTIVATIONS)
        check_choice("output", self.output, OUTPUT_ACTIVATIONS)
        Precision.named(self.precision)
        check_choice("dtype", self.dtype, ("float32", "float64"))
        if len(self.sizes) < 2 or min(self.sizes) < 1:
            raise SettingError(
                f"A network needs inputs, outputs and at least one neuron a layer, not {list(self.sizes)}."
            )
        if len(self.sizes) > MOST_LAYERS or sum(self.weight_counts) > MOST_WEIGHTS:
            raise SettingError(
                f"A network may have {MOST_LAYERS:,} layers and {MOST_WEIGHTS:,} weights; "
                f"this one has {len(self.sizes):,} and {sum(self.weight_counts):,}."
            )
        if self.output == "softmax" and self.sizes[-1] == 1:
            raise SettingError("Softmax over one output is always 1. Use sigmoid, or two outputs.")

    def __getstate__(self) -> dict[str, object]:
        """Without the cached plans, which a later release may lay out another way."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def weight_counts(self) -> list[int]:
        return [inputs * outputs for inputs, outputs in pairwise(self.sizes)]

    @property
    def name(self) -> str:
        return "-".join(map(str, self.sizes))

    @property
    def is_linear(self) -> bool:
        return all(plan.activation == "identity" for plan in self.layers)

    @property
    def layers(self) -> list[LayerPlan]:
        return self._plans

    @cached_property
    def _plans(self) -> list[LayerPlan]:
        counts, last = self.weight_counts, len(self.sizes) - 2
        # An end layer gains most from real weights, and may keep them if that adds few bytes.
        few = max(sum(counts) / 50, min(sum(counts) / 6, 1024))
        precision, plans = Precision.named(self.precision), []
        for index, (inputs, outputs) in enumerate(pairwise(self.sizes)):
            is_small_end = index in (0, last) and counts[index] <= few
            grid = None if is_small_end else precision.weights
            activation, levels = "identity", None
            if index < last:
                activation = "sign" if precision.has_signs else self.activation
            if index < last and precision.activation_bits and not precision.has_signs:
                levels = Levels.of(activation, precision.activation_bits)
            is_normalised = bool(grid or levels or activation == "sign")
            if index == last > 0 and precision.has_integers and grid in (None, Span.signed(8)):
                # Eight bits do as well as reals, and keep the product one of integers.
                grid, is_normalised = Span.signed(8), False
            plans.append(LayerPlan(inputs, outputs, grid, is_normalised, activation, levels))
        return plans

    def initial(self, random: np.random.Generator, spread: float = 1) -> Parameters:
        """Glorot's uniform weights, with his gain of 4 for sigmoid and He's of √2 for ReLU."""
        weights: list[Array] = []
        norms: list[Norm | None] = []
        for plan in self.layers:
            bound = math.sqrt(6 / (plan.inputs + plan.outputs))
            gain = (
                1 if plan.is_normalised else {"sigmoid": 4, "relu": 2**0.5}.get(plan.activation, 1)
            )
            matrix = random.random((plan.inputs + 1, plan.outputs), np.float32).astype(
                self.dtype, copy=False
            )
            matrix -= 0.5
            matrix *= 2 * (min(bound, 1) if plan.grid else spread * gain * bound)
            if plan.activation == "sign" and plan.outputs > 8 * plan.inputs:
                # Signs of planes through the centre tell only a row's direction, and stay there.
                matrix[0] = random.uniform(-2, 2, plan.outputs)
            weights.append(matrix)
            norms.append(None)
            if plan.is_normalised:
                norms[-1] = Norm(
                    *np.array([[1], [0], [1]], self.dtype).repeat(plan.outputs, axis=1)
                )
        return Parameters(weights, norms)

    def checked(self, matrices: Sequence[ArrayLike]) -> list[Array]:
        """Copies of weights that a user gave."""
        plans, checked = self.layers, []
        if len(matrices) != len(plans):
            raise SettingError(
                f"weights must have {len(plans)} matrices, one a layer, not {len(matrices)}."
            )
        for index, (plan, matrix) in enumerate(zip(plans, matrices, strict=True)):
            name, shape = f"weights[{index}]", (plan.inputs + 1, plan.outputs)
            with np.errstate(over="ignore"):
                given = as_numbers(matrix, name)
                array = given.astype(self.dtype, order="C")
            if array.shape != shape and (*array.shape, 1) != shape:
                raise DataError(
                    f"{name} must have shape {shape}, with the bias row first, not {array.shape}."
                )
            check_finite(array, name)
            given, array = given.reshape(shape), array.reshape(shape)
            reach = np.maximum(np.abs(given[1:]).sum(axis=0), 2**-4)
            if ((given[0] != array[0]) & (np.abs(given[0]) > 2**20 * reach)).any():
                raise DataError(
                    f"{name} has a bias so large that float32 would lose what the weights add to "
                    'it. Make the network with dtype="float64".'
                )
            checked.append(array)
        return checked

    def graph(self, parameters: Parameters, scaling: Scaling | None = None) -> Graph:
        dtype = self.dtype if self.precision == "float" else "float32"
        chain: list[layers.Layer] = []
        for plan, matrix, norm in zip(self.layers, *parameters, strict=True):
            bias, weights = matrix[0].astype(dtype), matrix[1:].astype(dtype)
            if plan.grid:
                numbers, steps = on_grid(weights, plan.grid)
                shift = np.zeros_like(steps) if norm else bias
                chain += layers.Dense(numbers), layers.Affine(steps, shift)
            else:
                chain.append(layers.Dense(weights, None if norm else bias))
            if norm:
                scale, mean, variance = (values.astype(dtype) for values in norm)
                chain.append(layers.BatchNorm(mean, variance, scale, bias, EPSILON))
            if plan.activation != "identity":
                chain.append(layers.Activation(plan.activation))
            if plan.levels:
                chain += plan.levels.layers(plan.outputs)
        if self.output != "identity":
            chain.append(
                layers.Softmax() if self.output == "softmax" else layers.Activation(self.output)
            )
        return Graph.chain(self.sizes[0], chain, dtype, scaling)
