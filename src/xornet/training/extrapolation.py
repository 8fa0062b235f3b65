"""A straight path for inputs beyond those seen in training, where a table's features level off."""

import dataclasses
from collections.abc import Callable

import numpy as np

from xornet.graph.graph import Graph, Node, appended
from xornet.graph.layers import Affine, Array, Clip, Dense
from xornet.graph.structure import Add, Take

_PROBES = 2_000
_SAMPLE_ROWS = 20_000


def extended(graph: Graph, run: Callable[[Array], Array], x: Array, numbers: Array) -> Graph:
    """The graph, which `run` computes, plus a path that adds nothing within the range of `x`.

    Past each end of the inputs in `numbers`, it goes on with the mean slope of the outer quarter of
    the rows or of their middle half, whichever is gentler. If the two disagree in sign it stays level.
    """
    if not len(numbers) or not (scaling := graph.scaling):
        return graph
    quartiles = np.quantile(x[:_SAMPLE_ROWS, numbers], [0.25, 0.75], axis=0)
    points = np.array([x.min(axis=0)[numbers], *quartiles, x.max(axis=0)[numbers]])
    sample = x[: np.clip(_PROBES // len(numbers), 4, 64)]
    means = []
    for source, values in zip(numbers, points.T, strict=True):
        probes = np.tile(sample, (len(values), 1))
        probes[:, source] = values.repeat(len(sample))
        means.append(run(probes).reshape(len(values), len(sample), -1).mean(axis=1, dtype=float))
    points = (points - scaling.offset[numbers]) * scaling.factor[numbers]
    runs = np.diff(points, axis=0)[:, :, None]
    low, middle, high = np.diff(means, axis=1).swapaxes(0, 1) / np.where(runs > 0, runs, np.inf)
    slopes = np.concatenate([np.median([0 * end, end, middle], axis=0) for end in (low, high)])
    far = np.full(len(numbers), np.inf)
    limits = np.block([[-far, points[-1]], [points[0], far]]).astype(np.float32)
    ends = np.concatenate([points[0], points[-1]])
    if not (is_sloped := slopes.any(axis=1) & (np.abs(ends) < 1e30)).any():
        return graph
    ends, slopes = ends[is_sloped].astype(np.float32), slopes[is_sloped].astype(np.float32)
    layers = [
        Take(np.tile(numbers, 2)[is_sloped].astype(np.int32)),
        Clip(*limits[:, is_sloped]),
        Affine(np.ones_like(ends), -ends),
        Dense(slopes),
    ]
    nodes = list(graph.nodes)
    path = appended(nodes, Graph.chain(x.shape[1], layers), 0)
    return dataclasses.replace(graph, nodes=(*nodes, Node(Add(), (path, len(graph.nodes)))))
