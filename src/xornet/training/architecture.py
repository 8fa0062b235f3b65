"""The shape of a dense network, and its parameters as plain arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xornet.data.arrays import as_numbers, check_finite
from xornet.errors import DataError, SettingError
from xornet.graph import layers
from xornet.graph.graph import Graph, Scaling
from xornet.graph.layers import Array
from xornet.kernels.training.normalisation import EPSILON

HIDDEN_ACTIVATIONS = ("sigmoid", "tanh", "relu", "elu", "identity", "step")
OUTPUT_ACTIVATIONS = (*HIDDEN_ACTIVATIONS, "softmax", "exp")
PRECISIONS = ("float", "binary-weight", "xnor")
MOST_LAYERS = 1_000
MOST_WEIGHTS = 500_000_000


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SettingError(f"{name} must be one of {', '.join(choices)}; not {value!r}.")


class LayerPlan(NamedTuple):
    inputs: int
    outputs: int
    is_binary: bool
    is_normalised: bool
    activation: str
    """"identity" in the last layer, whose activation belongs to the loss."""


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
        check_choice("precision", self.precision, PRECISIONS)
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

    @property
    def weight_counts(self) -> list[int]:
        return [inputs * outputs for inputs, outputs in pairwise(self.sizes)]

    @property
    def name(self) -> str:
        return "-".join(map(str, self.sizes))

    @property
    def is_linear(self) -> bool:
        return len(self.sizes) == 2 or (self.activation == "identity" and self.precision != "xnor")

    @cached_property
    def layers(self) -> list[LayerPlan]:
        counts, last = self.weight_counts, len(self.sizes) - 2
        # An end layer gains most from real weights, and may keep them if that adds few bytes.
        few = max(sum(counts) / 50, min(sum(counts) / 6, 1024))
        plans = []
        for index, (inputs, outputs) in enumerate(pairwise(self.sizes)):
            is_binary = self.precision != "float" and not (
                index in (0, last) and counts[index] <= few
            )
            hidden = "sign" if self.precision == "xnor" else self.activation
            activation = "identity" if index == last else hidden
            plans.append(
                LayerPlan(inputs, outputs, is_binary, is_binary or activation == "sign", activation)
            )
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
            matrix *= 2 * (min(bound, 1) if plan.is_binary else spread * gain * bound)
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
            if plan.is_binary:
                alpha = np.abs(weights).mean(axis=0, dtype=np.float64).astype(dtype)
                chain += (
                    layers.Dense(layers.Signs.of(weights)),
                    layers.Affine(alpha, np.zeros_like(alpha)),
                )
            else:
                chain.append(layers.Dense(weights, None if norm else bias))
            if norm:
                scale, mean, variance = (values.astype(dtype) for values in norm)
                chain.append(layers.BatchNorm(mean, variance, scale, bias, EPSILON))
            if plan.activation != "identity":
                chain.append(layers.Activation(plan.activation))
        if self.output != "identity":
            chain.append(
                layers.Softmax() if self.output == "softmax" else layers.Activation(self.output)
            )
        return Graph.chain(self.sizes[0], chain, dtype, scaling)
