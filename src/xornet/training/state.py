"""A network's parameters and its optimiser's moments, in flat vectors laid out for the kernels."""

from typing import Any, NamedTuple, Self

import numpy as np

from xornet.graph.layers import Array
from xornet.kernels.jit.memory import allocate, copied, fill_panels, from_panels, lanes_of, round_up
from xornet.kernels.tiles import tiling_for
from xornet.kernels.training import descent
from xornet.training.architecture import Architecture, Norm, Parameters


class LayerViews(NamedTuple):
    """Panels, each with the parameters first and then one array for each moment."""

    weights: Array
    """Bias row first, and rows of zeros up to whole vectors."""
    learned: Array
    statistics: Array


class State:
    """The weights, batch norms and moments of one network, which a `Trainer` changes in place."""

    def __init__(self, architecture: Architecture, rule: str) -> None:
        self.architecture, self.rule = architecture, rule
        dtype = np.dtype(architecture.dtype)
        shapes, size = [], 0
        for plan in architecture.layers:
            columns = tiling_for(dtype, plan.outputs).tall.columns
            panels, norm_rows = -(-plan.outputs // columns), 5 * plan.is_normalised
            rows = 1 + round_up(plan.inputs, lanes_of(dtype)) + norm_rows
            shapes.append((size, panels, rows, columns, rows - norm_rows))
            size += panels * rows * columns
        # The odd length keeps a weight and its moments out of each other's cache sets.
        self._vectors = allocate((1 + descent.MOMENTS[rule], round_up(size, 1024) + 336), dtype)
        self.values = self._vectors[0]
        self.powers = copied([1, 1], np.float64)
        self.layers = []
        for start, panels, rows, columns, cut in shapes:
            block = self._vectors[:, start : start + panels * rows * columns]
            block = block.reshape(-1, panels, rows, columns)
            self.layers.append(
                LayerViews(block[:, :, :cut], block[:, :, cut : cut + 2], block[:, :, cut + 2 :])
            )

    @classmethod
    def of(cls, architecture: Architecture, rule: str, parameters: Parameters) -> Self:
        state = cls(architecture, rule)
        state.write(parameters)
        return state

    def copy(self, spare: "State | None" = None) -> "State":
        """With the optimiser's moments. A `spare` of the same architecture and rule is overwritten."""
        copy = spare or State(self.architecture, self.rule)
        copy._vectors[...] = self._vectors
        copy.powers[...] = self.powers
        return copy

    def load(self, parameters: Parameters) -> None:
        """Start from these parameters, with an optimiser that has no past."""
        self._vectors[1:], self.powers[:] = 0, 1
        self.write(parameters)

    def write(self, parameters: Parameters, vector: int = 0) -> None:
        for views, matrix, norm in zip(self.layers, *parameters, strict=True):
            fill_panels(views.weights[vector, :, : len(matrix)], matrix)
            if norm:
                fill_panels(views.learned[vector], np.stack([norm.scale, matrix[0]]))
                fill_panels(views.statistics[vector, :, :2], np.stack([norm.mean, norm.variance]))

    def __reduce__(self) -> tuple[Any, ...]:
        # The layout is this CPU's, so a pickle holds plain arrays.
        vectors = [self.parameters(vector) for vector in range(len(self._vectors))]
        return State, (self.architecture, self.rule), (vectors, self.powers)

    def __setstate__(self, saved: tuple[list[Parameters], Array]) -> None:
        vectors, self.powers[:] = saved
        for vector, parameters in enumerate(vectors):
            self.write(parameters, vector)

    def parameters(self, vector: int = 0) -> Parameters:
        """A copy of the parameters or, for `vector` 1 and 2, of their moments."""
        result = Parameters([], [])
        for views, plan in zip(self.layers, self.architecture.layers, strict=True):
            matrix = from_panels(views.weights[vector, :, : plan.inputs + 1], plan.outputs)
            norm = None
            if plan.is_normalised:
                scale, matrix[0] = from_panels(views.learned[vector], plan.outputs)
                norm = Norm(scale, *from_panels(views.statistics[vector, :, :2], plan.outputs))
            result.weights.append(matrix)
            result.norms.append(norm)
        return result

    def largest(self) -> float:
        """The largest size of a weight; NaN if one is."""
        return float(
            np.max([(view.weights[0].max(), -view.weights[0].min()) for view in self.layers])
        )
