"""A straight path for inputs beyond those seen in training, where a table's features level off."""

import dataclasses
from collections.abc import Callable

import numpy as np

from xornet.graph.graph import Graph, Node, appended
from xornet.graph.layers import Activation, Affine, Array, Clip, Dense, Layer
from xornet.graph.structure import Add, Multiply, Take

_PROBES = 2_000
_SAMPLE_ROWS = 20_000
_REACH = 4
"""In widths of an input's range. Further out, a value is more likely a code such as −999."""


def extended(
    graph: Graph, run: Callable[[Array], Array], x: Array, numbers: Array, is_relative: bool
) -> Graph:
    """The graph, which `run` computes, plus a path that changes nothing within the range of `x`.

    Past each end of the inputs in `numbers`, every row goes on with one slope or, if `is_relative`
    or if that fits far better, with a slope in proportion to its own value.
    """
    if not len(numbers) or not (scaling := graph.scaling):
        return graph
    quartiles = np.quantile(x[:_SAMPLE_ROWS, numbers], [0.25, 0.75], axis=0)
    points = np.array([x.min(axis=0)[numbers], *quartiles, x.max(axis=0)[numbers]])
    values = _probed(run, x[: np.clip(_PROBES // len(numbers), 4, 64)], numbers, points)
    points = (points - scaling.offset[numbers]) * scaling.factor[numbers]
    runs = np.diff(points, axis=0)[:, :, None, None]
    low, middle, high = np.diff(values, axis=0) / np.where(runs > 0, runs, np.inf)
    # From here on, the first axis has each input's low end, and then each one's high end.
    outer, middle = np.concatenate([low, high]), np.concatenate([middle, middle])
    levels = np.concatenate([values[0], values[-1]])
    is_proportional = (levels > 0).all(axis=1) & (graph.output_offset is None)
    if not is_relative:
        misfit = (outer - _ratio(outer, levels)[:, None] * levels) ** 2
        is_proportional &= misfit.mean(axis=1) < outer.var(axis=1) / 2
    slopes = _gentler(outer.mean(axis=1), middle.mean(axis=1)) * ~is_proportional
    ratios = _gentler(_ratio(outer, levels), _ratio(middle, levels)) * is_proportional

    reach = _REACH * (points[-1] - points[0])
    ends = np.concatenate([points[0], points[-1]])
    limits = np.block([[points[0] - reach, points[-1]], [points[0], points[-1] + reach]])
    sources, nodes = np.tile(numbers, 2).astype(np.int32), list(graph.nodes)
    # An ELU keeps a value that falls in proportion above 0.
    ones = np.ones(slopes.shape[1], np.float32)
    to_factor: list[Layer] = [Activation("elu"), Affine(ones, ones)]
    for weights, after, join in (ratios, to_factor, Multiply()), (slopes, [], Add()):
        if (is_used := weights.any(axis=1) & (np.abs(limits) < 1e30).all(axis=0)).any():
            starts = ends[is_used].astype(np.float32)
            layers = [
                Take(sources[is_used]),
                Clip(*limits[:, is_used].astype(np.float32)),
                Affine(np.ones_like(starts), -starts),
                Dense(weights[is_used].astype(np.float32)),
            ]
            so_far, path = len(nodes), appended(nodes, Graph.chain(x.shape[1], layers + after), 0)
            nodes.append(Node(join, (path, so_far)))
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _probed(run: Callable[[Array], Array], sample: Array, numbers: Array, points: Array) -> Array:
    """(points, numbers, rows, outputs): the answers for these rows, with one input moved to a point."""
    answers = []
    for source, values in zip(numbers, points.T, strict=True):
        probes = np.tile(sample, (len(values), 1))
        probes[:, source] = values.repeat(len(sample))
        answers.append(run(probes).reshape(len(values), len(sample), -1))
    return np.stack(answers, axis=1, dtype=np.float64)


def _ratio(slopes: Array, levels: Array) -> Array:
    """By least squares over the rows."""
    return (slopes * levels).sum(axis=1) / np.maximum((levels**2).sum(axis=1), 1e-300)


def _gentler(outer: Array, middle: Array) -> Array:
    """Of the slopes over the outer quarter of the rows and their middle half; 0 if they differ in sign.

    A curve that has lost over half of its slope is levelling off, and loses as much again.
    """
    slopes = np.median([0 * outer, outer, middle], axis=0)
    return slopes * np.minimum(2 * np.abs(slopes) / np.maximum(np.abs(middle), 1e-300), 1)
