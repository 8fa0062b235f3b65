"""The travelling salesman on a Hopfield–Tank network.

Neuron (city, stop) is on if the tour visits that city at that stop. The energy is the tour's length.
In place of penalty terms, each step normalises the rows and columns, so every city has one stop and
every stop one city, while a temperature falls.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xornet.data.arrays import as_numbers, check_finite
from xornet.errors import DataError
from xornet.graph.layers import Array
from xornet.training.settings import seeded

Edge = tuple[int, int]

MOST_CITIES = 200
_STEPS, _NORMALISATIONS = 1600, 4
_MOST_NEURONS, _MOST_RUNS = 160_000, 96
"""Over all the networks that run side by side."""
_POWERS, _INERTIAS, _PACES = (0.4, 1.1), (0.6, 1.8), (0.04, 0.5)


class Tour(NamedTuple):
    cities: list[int]
    """In the order visited, from 0."""
    length: float
    network_length: float
    """Of the shortest tour that the network itself found, before 2-opt and Or-opt."""


def check_count(cities: int) -> None:
    if not 1 <= cities <= MOST_CITIES:
        raise DataError(
            f"There are {cities:,} cities; the network takes 1 to {MOST_CITIES}. "
            "For more, use a dedicated solver."
        )


def solve_tsp(distances: ArrayLike, seed: int | None = 0, fixed_edges: Iterable[Edge] = ()) -> Tour:
    """`distances` is a symmetric matrix. The tour joins each pair in `fixed_edges`, counted from 0."""
    matrix = as_numbers(distances, "The distances").astype(float)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise DataError(f"The distances must be a square matrix, not of shape {matrix.shape}.")
    check_count(len(matrix))
    np.fill_diagonal(matrix, 0)
    check_finite(matrix, "the distances")
    if not np.allclose(matrix, matrix.T) or matrix.min() < 0:
        raise DataError("The distances must be the same both ways, and not negative.")
    matrix = (matrix + matrix.T) / 2

    def length(tour: Array) -> float:
        return float(matrix[tour, np.roll(tour, 1)].sum())

    is_fixed = _marked(fixed_edges, len(matrix))
    paths = _paths(is_fixed)
    # The networks are drawn to an edge that is free, and what they still leave out is put in after.
    costs = np.where(is_fixed, 0, matrix)
    is_trivial = len(matrix) <= 3 or not costs.any()
    orders = [np.arange(len(matrix))] if is_trivial else _anneal(costs, seeded(seed))
    tours = sorted((_along(paths, order, matrix) for order in orders), key=length)
    # A move changes three edges at most, so none can gain by giving up a fixed one.
    costs[is_fixed] = -4 * matrix.max()
    best = min((_polished(costs, tour) for tour in tours[:16]), key=length)
    return Tour(np.roll(best, -best.argmin()).tolist(), length(best), length(tours[0]))


def _marked(edges: Iterable[Edge], cities: int) -> Array:
    is_edge = np.zeros((cities, cities), bool)
    for edge in edges:
        if len(set(edge)) != 2 or len(edge) != 2 or not set(edge) <= set(range(cities)):
            raise DataError(f"A fixed edge must join two different cities among the {cities}.")
        first, second = map(int, edge)
        is_edge[first, second] = is_edge[second, first] = True
    return is_edge


def _paths(is_fixed: Array) -> dict[int, list[int]]:
    """For each city, the whole path of fixed edges that it lies on, which may be itself alone."""
    degrees = is_fixed.sum(axis=1)
    if degrees.max() > 2:
        raise DataError(
            f"{degrees.max()} fixed edges meet in one city, and a tour can take only two of them."
        )
    paths: dict[int, list[int]] = {}
    for start in np.argsort(degrees, kind="stable").tolist():
        if start in paths:
            continue
        path = paths[start] = [start]
        while onward := [c for c in np.flatnonzero(is_fixed[path[-1]]).tolist() if c not in paths]:
            path.append(onward[0])
            paths[onward[0]] = path
        if degrees[start] == 2 and len(path) < len(degrees):
            raise DataError(f"The fixed edges close a loop of only {len(path)} of the cities.")
    return paths


def _along(paths: dict[int, list[int]], order: Array, distances: Array) -> Array:
    """Visit the cities in this order, but take each fixed path whole, from its nearer end."""
    tour: list[int] = []
    for city in order.tolist():
        if city not in tour:
            path, onward = paths[city], distances[tour[-1] if tour else city]
            tour += path if onward[path[0]] <= onward[path[-1]] else path[::-1]
    return np.array(tour)


def _anneal(distances: Array, random: np.random.Generator) -> list[Array]:
    """Many networks at once, which differ in their noise and in how they weigh long and short edges."""
    from scipy.optimize import linear_sum_assignment

    cities = len(distances)
    runs = int(np.clip(_MOST_NEURONS // cities**2, 4, _MOST_RUNS))
    costs = (distances / distances.max()) ** random.uniform(*_POWERS, (runs, 1, 1))
    centre = np.eye(cities) - 1 / cities
    # Above this temperature every neuron is equally on.
    warmest = -2 * np.linalg.eigvalsh(centre @ costs @ centre)[:, :1, None] / cities
    nearest = np.sort(costs, axis=2)[:, :, 1:3].mean(axis=(1, 2), keepdims=True) + 1e-6
    # A city must not count as its own neighbour for free, and a neuron that is on tends to stay on.
    inertia = (nearest * random.uniform(*_INERTIAS, (runs, 1, 1))).astype(np.float32)
    costs = (costs + np.eye(cities) * inertia).astype(np.float32)
    temperatures = np.geomspace(warmest, np.minimum(nearest / 12, warmest / 2), _STEPS).astype(
        np.float32
    )
    on = (random.uniform(0.9, 1.1, (runs, cities, cities)) / cities).astype(np.float32)
    # All neurons move at once, so among tight clusters only a slow network does not oscillate.
    pace = np.geomspace(*_PACES, runs, dtype=np.float32)[:, None, None]
    column_scale = np.ones((runs, cities, 1), np.float32)
    for temperature in temperatures:
        field = (
            inertia * on - costs @ (np.roll(on, 1, axis=2) + np.roll(on, -1, axis=2))
        ) / temperature
        field -= field.max(axis=2, keepdims=True)
        wanted = np.exp(np.maximum(field, -30, out=field), out=field)
        for _ in range(_NORMALISATIONS):
            row_scale = 1 / (wanted @ column_scale)
            column_scale = 1 / (wanted.transpose(0, 2, 1) @ row_scale)
        column_scale /= column_scale.max(axis=1, keepdims=True)
        wanted *= column_scale.transpose(0, 2, 1)
        on += pace * (wanted / wanted.sum(axis=2, keepdims=True) - on)
    return [linear_sum_assignment(neurons.T, maximize=True)[1] for neurons in on]


def _polished(distances: Array, tour: Array) -> Array:
    """Make the best 2-opt or Or-opt move until none shortens the tour."""
    count, slack = len(tour), 1e-9 * distances.max()
    ahead = np.subtract.outer(np.arange(count), np.arange(count)).T % count
    while count > 3:
        between = distances[np.ix_(tour, tour)]
        edges = np.roll(between, -1, axis=1).diagonal()
        gains = np.triu(edges[:, None] + edges - between - np.roll(between, (-1, -1), (0, 1)), 2)
        first, second = np.unravel_index(gains.argmax(), gains.shape)
        if gains.max() > slack:
            tour = np.concatenate([tour[: first + 1], tour[second:first:-1], tour[second + 1 :]])
            continue
        moves = []
        for size in range(1, min(4, count - 2)):
            # Take `size` cities out from position i on, and put them in after position j.
            saved = (
                np.roll(edges, 1)
                + np.roll(edges, 1 - size)
                - np.roll(between, (1, -size), (0, 1)).diagonal()
            )
            ends = between, np.roll(between, 1 - size, axis=0)
            for step in 1, -1:
                gains = (
                    saved[:, None] + edges - ends[step < 0] - np.roll(ends[step > 0], -1, axis=1)
                )
                gains[(ahead < size) | (ahead == count - 1)] = 0
                moves.append((gains.max(), size, step, *divmod(int(gains.argmax()), count)))
        gain, size, step, start, after = max(moves, default=(0, 0, 0, 0, 0))
        if gain <= slack:
            break
        turned, cut = np.roll(tour, -start), (after - start) % count + 1
        tour = np.concatenate([turned[size:cut], turned[:size][::step], turned[cut:]])
    return tour
