"""The buffers of one batch, and the forward and backward passes as lists of kernel calls."""

import math
from typing import NamedTuple

import numpy as np

from xornet.graph.graph import Scaling
from xornet.graph.layers import Array
from xornet.kernels import rows
from xornet.kernels.jit.memory import Transposed, allocate, padded, round_up, tile_shape
from xornet.kernels.jit.threads import Task
from xornet.kernels.jit.variables import Slot
from xornet.kernels.noise import drop_out
from xornet.kernels.tiles import Tiling, tiling_for
from xornet.kernels.training import bfloat16, losses, normalisation, penalty, rounding
from xornet.kernels.training.descent import Descend
from xornet.kernels.training.epochs import Cursor
from xornet.kernels.training.matmul import (
    STRETCH,
    Activate,
    Differentiate,
    multiply,
    transpose_panels,
)
from xornet.kernels.training.sparse import SparseBatch, SparseRows, descend_sparse, multiply_sparse
from xornet.precision import SIGNS, step_in_mean_sizes
from xornet.training.architecture import LayerPlan
from xornet.training.feed import Feed
from xornet.training.settings import Settings
from xornet.training.state import LayerViews, State


class _Layer(NamedTuple):
    plan: LayerPlan
    views: LayerViews
    tiles: Tiling
    panels: int
    effective: Array
    """The weights that the passes multiply by: W rounded to its grid, if it has one."""
    sums: Array
    deltas: Array


class Passes:
    """Each layer's buffers for one batch, from which a `Trainer` gets the tasks of its programs."""

    def __init__(self, state: State, settings: Settings, cursor: Cursor, is_sparse: bool) -> None:
        architecture = state.architecture
        self._state = state
        self._settings = settings
        self._batch_size = cursor.batch_size
        self._cursor = cursor
        self._dtype = np.dtype(architecture.dtype)
        self._vector = tile_shape(self._dtype)
        self._rows = cursor.rows
        self._layers: list[_Layer] = []
        # Each layer's inputs, after a column of ones that meets the bias row.
        self._activations = [self._with_ones(1 if is_sparse else architecture.sizes[0])]
        for plan, views in zip(architecture.layers, state.layers, strict=True):
            weights = views.weights[0]
            width = len(weights) * weights.shape[2]
            self._activations.append(self._with_ones(width))
            effective = allocate(weights.shape, self._dtype) if plan.grid else weights
            sums = self._buffer(width) if plan.is_normalised else self._activations[-1][:, 1:]
            tiles = tiling_for(self._dtype, plan.outputs)
            self._layers.append(
                _Layer(plan, views, tiles, len(weights), effective, sums, self._buffer(width))
            )
        self._rates = [settings.input_dropout] + [settings.dropout] * (len(self._layers) - 1)
        self._dropped = [
            self._with_ones(plan.inputs) if rate else kept
            for rate, plan, kept in zip(
                self._rates, architecture.layers, self._activations, strict=False
            )
        ]
        self._targets, self._outputs = (self._buffer(architecture.sizes[-1]) for _ in range(2))
        self._row_weights = self._buffer(1)
        self.row_losses = self._buffer(1)

    def weigh_rows_equally(self) -> None:
        """For examples without weights, whose programs leave this buffer as they find it."""
        self._row_weights[:, 0] = 1

    def _sparse_batch(self, x: SparseRows) -> SparseBatch:
        bias_rows = int(not self._layers[0].plan.is_normalised)
        return SparseBatch(x, self._cursor.batch_order, self._rows, bias_rows)

    def _buffer(self, columns: int, margin: int = 0) -> Array:
        lanes = self._vector.lanes
        if self._settings.bfloat16_from is not None:
            # Pairs are made from two whole vectors at a time, and may include the ones.
            margin += 2
        # An odd number of vectors a row spreads a column over all the cache's sets.
        vectors = (-(-columns // lanes) + margin) | 1
        return allocate(
            (round_up(self._batch_size, losses.ROWS_AT_ONCE), vectors * lanes), self._dtype
        )

    def _with_ones(self, columns: int) -> Array:
        buffer = self._buffer(columns, margin=1)[:, self._vector.lanes - 1 :]
        buffer[:, 0] = 1
        return buffer

    def _cost(self, values_a_row: int, instructions: float = 1) -> int:
        return int(self._batch_size * values_a_row * instructions) // self._vector.lanes + 1

    def load(self, feed: Feed, for_training: bool = False) -> list[Task]:
        def source(slot: Slot, scaling: Scaling | None = None) -> rows.Source:
            width = round_up(slot.columns, self._vector.lanes)
            table = scaling and padded(scaling.table(slot.columns), width, np.float64)
            return rows.Source(slot, slot.columns, self._cursor.batch_order, table)

        def copy(found: rows.Source, target: Array) -> Task:
            call = rows.load_rows(self._vector, found, target, self._rows, self._cursor.fault)
            return Task(call, self._cost(found.columns, 4))

        tasks: list[Task] = []
        if isinstance(feed.x, Slot):
            inputs = source(feed.x, feed.x_scaling)
            if for_training and (strides := self._settings.pixel_strides):
                jitter = rows.Jitter(self._cursor.batch_seed, *strides, feed.x.rows)
                inputs = inputs._replace(jitter=jitter)
            features = self._activations[0][:, 1:]
            if feed.ramps:
                loaded = self._buffer(inputs.columns, margin=1)
                calls = feed.ramps.calls(self._vector, loaded, features, self._rows)
                tasks += copy(inputs, loaded), *map(Task, calls)
            else:
                tasks.append(copy(inputs, features))
        targets = source(feed.y, feed.y_scaling)
        if feed.classes:
            smoothing = float(self._settings.label_smoothing * for_training)
            call = rows.load_one_hot(
                self._vector, targets, self._targets, self._rows, feed.classes, smoothing
            )
            tasks.append(Task(call, self._cost(feed.classes, 3)))
        else:
            tasks.append(copy(targets, self._targets))
        if feed.weights:
            tasks.append(copy(source(feed.weights), self._row_weights))
        return tasks

    def round_weights(self) -> list[Task]:
        tasks = []
        for layer in self._layers:
            if grid := layer.plan.grid:
                line = float(grid.low), float(grid.high), step_in_mean_sizes(grid)
                arrays = layer.views.weights[0], layer.effective
                counts = layer.plan.inputs, layer.panels
                rule = rounding.WeightGrid(grid != SIGNS, *line)
                call = rounding.round_weights(layer.tiles.single, rule, *arrays, *counts)
                tasks.append(Task(call, layer.effective.size // 2))
        return tasks

    def forward(self, feed: Feed, for_training: bool, measure: bool) -> list[Task]:
        """`measure` makes batch norm use, and keep, the statistics of the batches."""
        tasks = []
        for index, layer in enumerate(self._layers):
            plan, inputs = layer.plan, self._activations[index]
            if for_training and self._rates[index]:
                tasks.append(self._drop(index, inputs[:, 1:], self._dropped[index][:, 1:]))
                inputs = self._dropped[index]
            first = int(plan.is_normalised)
            sink = Activate("identity" if plan.is_normalised else plan.activation, layer.sums)
            factors = inputs[:, first:], layer.effective[:, first:]
            if index == 0 and isinstance(feed.x, SparseRows):
                batch = self._sparse_batch(feed.x)
                call = multiply_sparse(layer.tiles.single, batch, factors[1], sink, layer.panels)
                tasks.append(Task(call, self._cost(plan.outputs, 100)))
            else:
                depth = plan.inputs + 1 - first
                tasks += self._product(
                    layer,
                    *factors,
                    sink,
                    self._rows,
                    depth,
                    for_training and self._in_bfloat16(index),
                )
            if plan.is_normalised:
                outputs = self._activations[index + 1][:, 1:]
                call = normalisation.normalise(
                    layer.tiles.single, measure, self._norm(layer), outputs, self._cursor.start
                )
                tasks.append(Task(call, self._cost(plan.outputs, 12)))
        return tasks

    def score(self, loss: str) -> Task:
        output, columns = self._state.architecture.output, self._layers[-1].plan.outputs
        # Sums and maxima across a short vector take fewer rounds.
        lanes = min(self._vector.lanes, 4) if columns <= 4 else self._vector.lanes
        shape = tile_shape(self._dtype, losses.ROWS_AT_ONCE, 1, lanes)
        loss_cap = math.inf
        if self._settings.scikit_learn:
            loss_cap = -math.log(np.finfo(self._dtype).eps)
        given = self._activations[-1][:, 1:], self._targets, self._row_weights
        head = losses.Head(
            *given,
            self._outputs,
            self._layers[-1].deltas,
            self.row_losses,
            self._rows,
            columns,
            loss_cap,
        )
        if output == "softmax":
            call = losses.softmax_loss(shape, loss == "cross-entropy", head)
        else:
            call = losses.pointwise_loss(shape, output, loss, head)
        return Task(call, self._cost(columns + shape.lanes, 30))

    def weigh(
        self, alpha: float, has_weights: bool, loss_scale: float, coefficients: Array
    ) -> list[Task]:
        """scikit-learn's weights and penalty for the batch."""
        squares = allocate([sum(layer.panels for layer in self._layers)], np.float64)
        tasks = []
        done = 0
        for layer in self._layers if alpha else ():
            weights = layer.views.weights[0, :, 1:]
            call = penalty.sum_squares(
                layer.tiles.single, weights, layer.plan.inputs, layer.panels, squares[done:]
            )
            tasks.append(Task(call, weights.size // 4))
            done += layer.panels
        batch = has_weights, self._row_weights, self._rows
        return [
            *tasks,
            Task(
                penalty.weigh_batch(
                    *batch,
                    float(alpha),
                    squares,
                    done,
                    loss_scale,
                    coefficients,
                    self._cursor.penalty,
                )
            ),
        ]

    def record(self) -> tuple[list[Task], list[tuple[Array, Array, Array]]]:
        """For a float network: each layer's net inputs, activations and deltas, as the buffers hold them.

        The passes never store the net inputs, so the tasks returned repeat the products for them.
        """
        tasks, arrays = [], []
        for index, layer in enumerate(self._layers):
            z = self._buffer(layer.deltas.shape[1])
            inputs, outputs = layer.plan[:2]
            factors = self._activations[index], layer.effective
            tasks.append(
                Task(
                    multiply(
                        layer.tiles,
                        *factors,
                        Activate("identity", z),
                        self._rows,
                        inputs + 1,
                        layer.panels,
                        None,
                    )
                )
            )
            a = self._outputs if layer is self._layers[-1] else layer.sums
            arrays.append((z[:, :outputs], a[:, :outputs], layer.deltas[:, :outputs]))
        return tasks, arrays

    def store_outputs(self, target: Slot) -> Task:
        start, columns = self._cursor.start, self._layers[-1].plan.outputs
        return Task(
            rows.store_rows(self._vector, self._outputs, target, start, self._rows, columns)
        )

    def backward(self, feed: Feed, coefficients: Array) -> list[Task]:
        """Each layer passes its deltas down before its weights change."""
        tasks, rule = [], self._state.rule
        for index, layer in reversed(list(enumerate(self._layers))):
            plan, first = layer.plan, int(layer.plan.is_normalised)
            if plan.is_normalised:
                learned, *moments = layer.views.learned
                descend = Descend(rule, False, learned, tuple(moments), coefficients, 2)
                call = normalisation.normalise_backward(
                    layer.tiles.single, self._norm(layer), layer.deltas, descend
                )
                tasks.append(Task(call, self._cost(plan.outputs, 14)))
            if index:
                tasks += self._pass_down(index)
            weights, *moments = layer.views.weights[:, :, first:]
            descend = Descend(
                rule,
                bool(plan.grid) and plan.is_normalised,
                weights,
                tuple(moments),
                coefficients,
                1 - first,
                bool(self._settings.l1),
                bool(self._settings.decoupled_decay),
            )
            inputs = Transposed(self._dropped[index][:, first:])
            count = plan.inputs + 1 - first
            if index == 0 and isinstance(feed.x, SparseRows):
                scratch = allocate(weights.shape, self._dtype)
                batch = self._sparse_batch(feed.x)
                call = descend_sparse(
                    layer.tiles.single, batch, layer.deltas, scratch, descend, layer.panels
                )
                tasks.append(Task(call, 2 * weights.size))
                continue
            tasks += self._product(
                layer, inputs, layer.deltas, descend, count, self._rows, self._in_bfloat16(index)
            )
        return tasks

    def _pass_down(self, index: int) -> list[Task]:
        layer, below, lanes = self._layers[index], self._layers[index - 1], self._vector.lanes
        inputs, outputs = layer.plan.inputs, layer.plan.outputs
        flipped = allocate(
            (below.panels, round_up(outputs, lanes), below.tiles.tall.columns), self._dtype
        )
        flip = transpose_panels(
            tile_shape(self._dtype, lanes), layer.effective[:, 1:], flipped, inputs, outputs
        )
        sink: Activate | Differentiate = Activate("identity", below.deltas)
        if not below.plan.is_normalised:
            sink = Differentiate(
                below.plan.activation, self._activations[index][:, 1:], below.deltas
            )
        tasks = [Task(flip, flipped.size // 2)]
        tasks += self._product(
            below, layer.deltas, flipped, sink, self._rows, outputs, self._in_bfloat16(index)
        )
        if self._rates[index]:
            tasks.append(self._drop(index, below.deltas, below.deltas))
        return tasks

    def _in_bfloat16(self, index: int) -> bool:
        first = self._settings.bfloat16_from
        return first is not None and index >= first

    def _product(
        self,
        layer: _Layer,
        left: Array | Transposed,
        right: Array,
        sink: Activate | Differentiate | Descend,
        rows: int,
        depth: int,
        in_bfloat16: bool,
    ) -> list[Task]:
        """`left` times `right`, for a result that has a column for each of `layer`'s outputs."""
        tasks, carry, terms = list[Task](), None, depth
        if in_bfloat16:
            left, right, tasks = self._in_pairs(layer, left, right, rows, depth)
            terms //= 2
        if isinstance(sink, Descend) and depth > 2 * STRETCH:
            carry = allocate(sink.weights.shape, self._dtype)
        tiles = layer.tiles.for_product(rows, depth)
        call = multiply(tiles, left, right, sink, rows, depth, layer.panels, carry)
        steps = terms + (20 if isinstance(sink, Descend) else 4)
        return [*tasks, Task(call, rows * layer.plan.outputs * steps // self._vector.lanes + 1)]

    def _in_pairs(
        self,
        layer: _Layer,
        left: Array | Transposed,
        right: Array,
        rows: int,
        depth: int,
    ) -> tuple[Array | Transposed, Array, list[Task]]:
        """A product's factors in bfloat16, and the tasks that make them."""
        vector, single, words = self._vector, layer.tiles.single, (depth + 1) // 2
        paired = allocate((layer.panels, words, single.columns), bfloat16.PAIRS)
        call = bfloat16.pair_rows(single, right, paired, depth, layer.panels)
        tasks = [Task(call, 4 * paired.size // vector.lanes)]
        if isinstance(left, Transposed):
            vectors = -(-rows // vector.lanes)
            target = allocate((words, (vectors | 1) * vector.lanes), bfloat16.PAIRS)
            call = bfloat16.pair_rows(vector, left.matrix, target, depth, vectors)
        else:
            vectors = -(-words // vector.lanes)
            target = allocate((rows, (vectors | 1) * vector.lanes), bfloat16.PAIRS)
            call = bfloat16.pair_columns(vector, left, target, rows, depth)
        tasks.append(Task(call, 4 * target.size // vector.lanes))
        return Transposed(target) if isinstance(left, Transposed) else target, paired, tasks

    def _drop(self, index: int, source: Array, target: Array) -> Task:
        columns = self._layers[index].plan.inputs
        seed = self._cursor.batch_seed
        call = drop_out(
            self._vector,
            source,
            target,
            self._rows,
            columns,
            float(self._rates[index]),
            seed,
            index,
        )
        return Task(call, self._cost(columns, 12))

    def _norm(self, layer: _Layer) -> normalisation.Norm:
        learned, statistics = layer.views.learned[0], layer.views.statistics[0]
        rule = None
        if levels := layer.plan.levels:
            rule = rounding.Rounding(levels.step, float(levels.grid.low), float(levels.grid.high))
        return normalisation.Norm(
            layer.plan.activation, layer.sums, learned, statistics, self._rows, layer.panels, rule
        )
