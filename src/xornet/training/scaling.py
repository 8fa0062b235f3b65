"""The ways to scale inputs and targets for training, and folding a scaling back into the weights."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from xornet.graph.graph import Graph, Scaling
from xornet.graph.layers import Array
from xornet.training.architecture import Architecture, Parameters
from xornet.training.examples import Examples

SAMPLE_ROWS = 16_384


def standardiser(values: Array) -> Scaling:
    """To mean 0 and deviation about 1, without blowing up a column that is seldom anything but 0."""
    values = values.astype(np.float64)
    spread = np.maximum(values.std(axis=0), np.ptp(values, axis=0) / 8)
    is_constant = spread <= 1e-14 * np.abs(values[0])
    return Scaling(
        values.mean(axis=0), 1 / np.where(is_constant, np.maximum(np.abs(values[0]), 1), spread)
    )


def by_quartiles(x: Array, is_number: Array) -> Scaling:
    """For a table, whose outliers would swamp a deviation. Codes of categories stay as they are."""
    low, median, high = np.percentile(x, [25, 50, 75], axis=0)
    spread = np.where(high > low, high - low, np.minimum(np.ptp(x, axis=0) / 2, 4 * x.std(axis=0)))
    return Scaling(median * is_number, 1 / np.where(is_number & (spread > 1e-300), spread, 1))


def by_range(values: Array) -> Scaling:
    """To −1 to 1, for points that must all fit in a picture."""
    low, high = values.min(axis=0), values.max(axis=0)
    return Scaling((low + high) / 2, 2 / np.where(high > low, high - low, 2))


def pixel_scaling(images: Array) -> Scaling:
    """One scale for all pixels. A whole offset and a power of two keep sums of whole pixels exact."""
    spread = 2.0 ** np.round(np.log2(images.std(dtype=np.float64) or 1))
    grain = max(spread / 64, 1 if images.dtype == np.uint8 else 2.0**-10)
    offset = np.round(images.mean(dtype=np.float64) / grain) * grain
    return Scaling(np.array([offset]), np.array([1 / spread]))


def _if_needed(values: Array) -> Scaling | None:
    scaling = standardiser(values)
    is_off_centre = np.abs(scaling.offset) * scaling.factor > 5
    is_awkward = is_off_centre | (scaling.factor < 0.2) | (scaling.factor > 20)
    return scaling if is_awkward.any() else None


def _if_uneven(values: Array) -> Scaling | None:
    """For a first layer of few bits. Batch norm takes off a scale that the columns share."""
    scaling = standardiser(values)
    is_uneven = np.percentile(scaling.factor, 75, method="higher") > 8 * scaling.factor.min()
    return scaling if is_uneven or scaling.is_far else None


def conditioned(examples: Examples, architecture: Architecture) -> Examples:
    """Standardise what is far from ±1."""
    rows, first = examples.sample(SAMPLE_ROWS), architecture.layers[0]
    # A table is always centred: parity, for one, is learned at once from −1/+1 and hardly from 0/1.
    choose = standardiser if examples.looks_like_rule else _if_needed
    x_scaling = (_if_uneven if first.grid else choose)(examples.x[rows])
    y_scaling = None
    if architecture.output == "identity" and not examples.levels:
        y_scaling = _if_needed(examples.y[rows])
    if y_scaling:
        # One factor for all outputs keeps their shares of the loss.
        y_scaling = Scaling(
            y_scaling.offset, np.full_like(y_scaling.factor, y_scaling.factor.min())
        )
    return dataclasses.replace(examples, x_scaling=x_scaling, y_scaling=y_scaling)


def inverse(scaling: Scaling | None) -> Scaling | None:
    return scaling and Scaling(-scaling.offset * scaling.factor, 1 / scaling.factor)


def absorbed(
    parameters: Parameters, x_scaling: Scaling | None, y_scaling: Scaling | None
) -> Parameters:
    """From parameters that map scaled inputs to scaled targets, those that map raw to raw.

    The arrays that change are float64, so that a large offset in them can be taken out again.
    """
    weights, norms = list(parameters.weights), list(parameters.norms)
    if x_scaling:
        matrix = weights[0].astype(np.float64)
        matrix[1:] *= x_scaling.factor[:, None]
        shift = x_scaling.offset @ matrix[1:]
        if norm := norms[0]:
            norms[0] = norm._replace(mean=norm.mean + shift)
        else:
            matrix[0] -= shift
        weights[0] = matrix
    if y_scaling:
        matrix = weights[-1].astype(np.float64)
        matrix[0] = matrix[0] / y_scaling.factor + y_scaling.offset
        if norm := norms[-1]:
            norms[-1] = norm._replace(scale=norm.scale / y_scaling.factor)
        else:
            matrix[1:] /= y_scaling.factor
        weights[-1] = matrix
    return Parameters(weights, norms)


class Centres(NamedTuple):
    """The means of the inputs and of the targets, each only if it is too far off for float32.

    A model keeps those apart from its weights, and subtracts or adds them in float64. Weights of few
    bits cannot absorb a scale either, so for those `x` is the inputs' whole scaling.
    """

    x: Scaling | None = None
    y: Scaling | None = None

    @classmethod
    def of(
        cls, architecture: Architecture, x_scaling: Scaling | None, y_scaling: Scaling | None
    ) -> Self:
        def centre(scaling: Scaling | None) -> Scaling | None:
            if scaling is None or not scaling.is_far:
                return None
            return Scaling(scaling.offset, np.ones_like(scaling.factor))

        return cls(
            x_scaling if architecture.layers[0].grid else centre(x_scaling), centre(y_scaling)
        )

    def taken_from(self, raw: Parameters) -> Parameters:
        return absorbed(raw, inverse(self.x), inverse(self.y))

    def suited_to(self, raw: Parameters) -> Self:
        """Without a centre that these parameters, which a user may have replaced, do not hold."""

        def offsets(parameters: Parameters) -> list[float]:
            norm, matrices = parameters.norms[0], parameters.weights
            return [
                np.abs(each).max()
                for each in (norm.mean if norm else matrices[0][0], matrices[-1][0])
            ]

        x = self.x if offsets(self._replace(y=None).taken_from(raw))[0] < offsets(raw)[0] else None
        y = self.y if offsets(self._replace(x=None).taken_from(raw))[1] < offsets(raw)[1] else None
        is_scaled = self.x is not None and (self.x.factor != 1).any()
        return self._replace(x=self.x if is_scaled else x, y=y)


def raw_graph(architecture: Architecture, raw: Parameters, centres: Centres) -> Graph:
    """The graph of parameters that map raw inputs to raw targets."""
    graph = architecture.graph(centres.taken_from(raw), centres.x)
    return dataclasses.replace(graph, output_offset=centres.y.offset) if centres.y else graph


def graph_to_targets(
    architecture: Architecture, parameters: Parameters, y_scaling: Scaling | None
) -> Graph:
    """The graph that gives raw targets, from parameters that give scaled ones."""
    return raw_graph(
        architecture,
        absorbed(parameters, None, y_scaling),
        Centres.of(architecture, None, y_scaling),
    )
