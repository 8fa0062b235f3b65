"""The fixed first layers of a table's model, which turn each input into well-scaled features.

A number gives itself, robustly scaled and clipped, and a ramp between each two of its knots, so
that a network can bend there. Knots stand at its quantiles and where trees would split it. A
category gives one feature for each of its common values. If it has many, it also gives the
target's mean in each, which then counts as a number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from xornet.graph.graph import Graph, Node, Scaling, appended
from xornet.graph.interface import Column
from xornet.graph.layers import Affine, Array, Clip
from xornet.graph.structure import Concat, Embed, Take
from xornet.training.category_statistics import FOLDS, category_statistics
from xornet.training.ramps import Ramps
from xornet.training.scaling import by_quartiles
from xornet.training.thresholds import Thresholds, find_thresholds

_CLIP = 5.0
"""In ranges between the quartiles."""
_MOST_QUANTILES, _MOST_QUANTILES_IN_ALL = 16, 240
_MOST_THRESHOLDS, _ROWS_A_THRESHOLD = 300, 50
_LEAST_IMPORTANCE = 0.02
_SAMPLE_VALUES = 10_000_000
_SAMPLE_ROWS = 30_000
_FEW_CATEGORIES = 20
_MOST_MATCHES, _MOST_MATCHES_A_COLUMN = 600, 200
_ROWS_A_CODE, _ROWS_A_SLOPE = 50, 50
_CODE_BITS, _CODE_BITS_IN_ALL = 8, 24
"""Random signs that tell apart the categories which have no feature of their own."""


@dataclass(frozen=True, eq=False)
class Embedding:
    """`scaling` gives the inputs, `tables` add more, and `ramps` make the features of them all."""

    scaling: Scaling
    tables: tuple[tuple[int, Array], ...]
    """For each added input: the category that it comes from, and its value for each code from −1."""
    ramps: Ramps
    bend_counts: Array
    """For a feature that is a bend, how many its input has. For the others, 0."""
    importances: Array
    """Of each feature's column, with a mean of 1 over the columns."""

    @classmethod
    def fitted(
        cls,
        x: Array,
        columns: Sequence[Column],
        targets: Array,
        weights: Array,
        groups: Array,
        random: np.random.Generator,
    ) -> tuple[Self, Array]:
        """Also gives the inputs of `ramps` for these rows, which are in a random order.

        `targets` is a few centred numbers for each row. Rows of one group share a number.
        """
        categories = np.array(
            [len(each.categories) for each in columns for _ in range(each.inputs)]
        )
        sample = slice(max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // len(categories)), 1000))
        scaling = by_quartiles(x[sample], categories == 0)
        matches = _matches(x, categories)
        folds = random.integers(FOLDS, size=groups.max() + 1)[groups]
        bits = _code_bits(len(x), categories, matches)
        added = {
            source: targets.shape[1] + bits.get(source, 0)
            for source in np.flatnonzero(categories > _FEW_CATEGORIES).tolist()
        }
        inputs = np.empty((len(x), len(categories) + sum(added.values())), np.float32)
        for start in range(0, len(x), _SAMPLE_ROWS):
            rows = slice(start, start + _SAMPLE_ROWS)
            scaled = (x[rows] - scaling.offset) * scaling.factor
            inputs[rows, : len(categories)] = scaled.clip(-1e30, 1e30)
        tables: list[tuple[int, Array]] = []
        guides = inputs[sample, : len(categories)].copy()
        rest = _unexplained(targets, weights, inputs, categories == 0, sample) if added else targets
        for source in np.flatnonzero(categories).tolist():
            codes, count = x[:, source].astype(int), int(categories[source])
            seen = rest if source in added else targets
            table, by_row = category_statistics(codes, count, seen, weights, folds)
            guides[:, source] = by_row[sample, by_row.std(axis=0).argmax()]
            if source not in added:
                continue
            spread = np.maximum(by_row.std(axis=0), 0.1 * targets.std() + 1e-30, dtype=np.float32)
            table, by_row = table / spread, by_row / spread
            if width := bits.get(source):
                signs = random.choice(np.array([-0.5, 0.5], np.float32), (1 + count, width))
                signs[0] = 0
                table, by_row = np.hstack([table, signs]), np.hstack([by_row, signs[codes + 1]])
            inputs[:, len(categories) + len(tables) :][:, : added[source]] = by_row
            tables += [(source, values) for values in table.T]
        thresholds = find_thresholds(guides, targets[sample], random)
        gains = np.bincount(thresholds.sources, thresholds.gains, len(categories))
        importances = gains / gains.mean() if gains.any() else np.ones(len(gains))
        ramps, bend_counts = _ramps(inputs, inputs[sample], matches, thresholds)
        origins = np.array([*range(len(categories)), *(source for source, _ in tables)])
        embedding = cls(
            scaling, tuple(tables), ramps, bend_counts, importances[origins[ramps.sources]]
        )
        return embedding, inputs

    def gains(self, bend_gain: float, importance_power: float) -> Array:
        """A size for each feature. A network learns faster from a larger one, and leans on it more."""
        scales = (self.importances + _LEAST_IMPORTANCE) ** importance_power
        bends = bend_gain * np.sqrt(16 / np.maximum(self.bend_counts, 1))
        is_plain = self.bend_counts == 0
        return np.where(is_plain, 1, bends) * scales / np.sqrt(np.mean(scales[is_plain] ** 2))

    def features(self, gains: Array) -> Ramps:
        return self.ramps.rescaled(gains).only(gains > 0)

    def _table_nodes(self) -> list[Node]:
        """Those that add the tables' values to the scaled inputs."""
        if not self.tables:
            return []
        sources, tables = zip(*self.tables, strict=True)
        lengths = np.array([len(table) for table in tables], np.float32)
        ones = np.ones_like(lengths)
        layers = [
            Take(np.array(sources, np.int32)),
            Clip(-ones, lengths - 2),
            Affine(ones, np.cumsum(lengths) - lengths + 1),
            Embed(np.concatenate(tables)),
        ]
        nodes = [Node(layer, (at,)) for at, layer in enumerate(layers)]
        return [*nodes, Node(Concat(), (0, len(nodes)))]

    def graph(self, ramps: Ramps) -> Graph:
        """From the model's inputs to these features."""
        nodes, inputs = self._table_nodes(), len(self.scaling.offset)
        appended(nodes, Graph.chain(inputs + len(self.tables), ramps.layers()), len(nodes))
        return Graph((inputs,), tuple(nodes), scaling=self.scaling)


def _unexplained(
    targets: Array, weights: Array, inputs: Array, is_number: Array, sample: slice
) -> Array:
    """The targets less a linear fit on the numbers, which would be noise in a small category's mean."""
    numbers = np.flatnonzero(is_number)
    if not 0 < len(numbers) <= len(targets[sample]) / _ROWS_A_SLOPE:
        return targets
    x = inputs[sample, numbers].clip(-_CLIP, _CLIP)
    slopes = np.linalg.lstsq(x - x.mean(axis=0), targets[sample], rcond=1e-4)[0]
    for source, slope in zip(numbers, slopes, strict=True):
        targets = targets - np.outer(inputs[:, source].clip(-_CLIP, _CLIP), slope)
    return targets - np.average(targets, axis=0, weights=weights)


def _matches(x: Array, categories: Array) -> dict[int, Array]:
    """For each input that is a category, the codes that get a feature: its commonest."""
    sources, room, matches = np.flatnonzero(categories), _MOST_MATCHES, {}
    for done, source in enumerate(sources[np.argsort(categories[sources], kind="stable")].tolist()):
        counts = np.bincount(x[:, source].astype(int) + 1, minlength=1 + categories[source])[1:]
        most = np.clip(room // (len(sources) - done), _FEW_CATEGORIES, _MOST_MATCHES_A_COLUMN)
        matches[source] = np.sort(np.argsort(-counts, kind="stable")[:most])
        room -= len(matches[source])
    return matches


def _code_bits(rows: int, categories: Array, matches: dict[int, Array]) -> dict[int, int]:
    """For the inputs whose categories lack features of their own, yet have the rows to be learned."""
    sources = [
        source
        for source, codes in matches.items()
        if len(codes) < categories[source] <= rows / _ROWS_A_CODE
    ]
    return {source: min(_CODE_BITS, _CODE_BITS_IN_ALL // len(sources)) for source in sources}


def _ramps(
    inputs: Array,
    sample: Array,
    matches: dict[int, Array],
    thresholds: Thresholds,
) -> tuple[Ramps, Array]:
    """The features, each with a mean of about 0; and `Embedding.bend_counts`."""
    numbers = sample.shape[1] - len(matches)
    quantiles = min(_MOST_QUANTILES, _MOST_QUANTILES_IN_ALL // max(numbers, 1), len(sample) // 10)
    is_number = ~np.isin(thresholds.sources, list(matches))
    wanted = np.flatnonzero(is_number)[: min(_MOST_THRESHOLDS, len(sample) // _ROWS_A_THRESHOLD)]
    sources, levels = thresholds.sources[wanted], thresholds.levels[wanted]
    least, most = inputs.min(axis=0), inputs.max(axis=0)
    blocks = []

    def add(source: int, means: Array, bends: int, *tables: Array | float) -> None:
        blocks.append(np.array(np.broadcast_arrays(means, bends, source, *tables), float))

    for source, values in enumerate(np.sort(np.ascontiguousarray(sample.T), axis=1)):
        if source in matches:
            codes = matches[source]
            counts = np.searchsorted(values, codes, "right") - np.searchsorted(values, codes)
            add(source, counts / len(values), 0, codes, True, -2, 1, 0, 1)
            continue
        low, high = max(least[source], -_CLIP), min(most[source], _CLIP)
        add(source, values.clip(low, high).mean(keepdims=True), 0, 0, False, 1, 0, low, high)
        shares = np.linspace(0.005, 0.995, quantiles + 1) if quantiles > 1 else np.array([])
        ends, splits = [least[source], most[source]], levels[sources == source]
        knots = _spaced(values[(shares * len(values)).astype(int)], ends, splits)
        if len(knots) > 2 and np.count_nonzero(np.diff(values)) > 1:
            widths, means = np.diff(knots), _ramp_means(values, knots)
            add(source, means, len(widths), knots[:-1] + widths / 2, False, 2 / widths, 0, -1, 1)
    means, bend_counts, origins, centres, is_folded, *lines = np.hstack(blocks)
    return Ramps(origins.astype(int), centres, is_folded > 0, *lines).rescaled(
        1, means
    ), bend_counts


def _spaced(*knots: Sequence[float] | Array) -> Array:
    """In order, and no closer together than float32 can tell apart."""
    ordered = np.unique(np.concatenate(knots, dtype=np.float64))
    return ordered[np.diff(ordered, prepend=-np.inf) > 1e-6 * np.maximum(np.abs(ordered), 1)]


def _ramp_means(ordered: Array, knots: Array) -> Array:
    """Over these sorted values, of the ramp from −1 to 1 between each two knots."""
    below = np.searchsorted(ordered, knots)
    inside = np.diff(np.concatenate([[0], np.cumsum(ordered, dtype=np.float64)])[below])
    rising = (inside - np.diff(below) * knots[:-1]) / np.diff(knots)
    return 2 * (rising.clip(0, np.diff(below)) + len(ordered) - below[1:]) / len(ordered) - 1
