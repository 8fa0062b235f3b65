"""One thread's program, which takes a few samples of a batch through a plan."""

from collections.abc import Sequence
from typing import assert_never

import numpy as np

from xornet.engine.buffers import Buffers, packed_flips
from xornet.engine.epilogues import Epilogues
from xornet.engine.indirection import Geometry
from xornet.engine.packing import Packed
from xornet.engine.speculation import PackedPlan
from xornet.graph.graph import Graph
from xornet.graph.layers import Array, Softmax, Threshold
from xornet.graph.quantisers import Quantise
from xornet.graph.spans import whole_shift
from xornet.graph.spatial import AveragePool
from xornet.graph.structure import Concat, Embed, Slice, Take
from xornet.kernels.inference import channelwise, epilogue, layout, picking
from xornet.kernels.inference.batches import Piece
from xornet.kernels.inference.epilogue import EpilogueStep
from xornet.kernels.inference.integers import ShortPairs
from xornet.kernels.inference.microkernels import Microkernel, prepare_operand
from xornet.kernels.inference.product import Indirection, product
from xornet.kernels.jit.memory import allocate, copied, lanes_of, padded, round_up, tile_shape
from xornet.kernels.jit.threads import Program
from xornet.kernels.softmax import softmax
from xornet.plan import operations as ops
from xornet.plan.layouts import pixels
from xornet.plan.operations import Encoding, Value

_WIDE_SOFTMAX = 256


def _keeps_bytes(steps: Sequence[ops.Step], target: Value) -> bool:
    """Whether these steps and a store would leave each byte as it is."""
    layers = [step.layer for step in steps if isinstance(step, ops.Apply)]
    if target.encoding is not Encoding.INTEGER or len(layers) < max(len(steps), 1):
        return False
    first, *others = layers
    if not isinstance(first, Quantise) or (first.low, first.high) != (0, 255):
        return False
    is_plain = (first.scale == 1).all() and not first.shift.any()
    return bool(is_plain) and None not in map(whole_shift, others)


class Workspace:
    """Builds `program`, with kernel calls for each operation, in buffers that the calls keep alive."""

    def __init__(self, packed_plan: PackedPlan, graph: Graph, piece: Piece) -> None:
        plan, self._packed = packed_plan
        self._buffers, self._piece = Buffers(plan, graph, piece), piece
        for operation, last_reads in zip(plan.operations, plan.last_reads, strict=True):
            self._add(operation)
            for value in last_reads:
                self._buffers.release(value)
        self._buffers.store_output()
        self.program = Program(self._buffers.tasks)

    def _add(self, operation: ops.Operation) -> None:
        match operation:
            case ops.Product():
                self._product(operation, self._packed[operation.node])
            case ops.Pool():
                self._pool(operation)
            case ops.Pointwise(source, (ops.StoreSigns(threshold, target, None),)) if (
                source in self._buffers.in_planes
            ):
                self._signs_of_planes(threshold, target)
            case ops.Pointwise(source, (*before, ops.Store(target))) if self._buffers.has_bytes(
                source
            ) and _keeps_bytes(before, target):
                self._buffers.load_bytes(target)
            case ops.Pointwise(source, steps):
                self._pointwise(self._buffers.get(source), source, steps)
            case ops.Unpack(source, target):
                self._unpack(source, target)
            case ops.Move():
                self._buffers.move(operation)
            case ops.Rowwise():
                self._rowwise(operation)
            case _:
                assert_never(operation)

    def _pointwise(
        self, array: Array, like: Value, steps: ops.Epilogue, bias: Array | None = None
    ) -> None:
        buffers = self._buffers
        maker = Epilogues(buffers, like.pixels, round_up(like.channels, buffers.strip.columns))
        buffers.pointwise(array, maker.shift(bias) + maker.steps(steps), like.pixels, like.channels)

    def _signs_of_planes(self, threshold: Threshold, target: Value) -> None:
        buffers, piece, channels = self._buffers, self._piece, target.channels
        bits = buffers.new_signs(target, channels).view(np.int32)
        flips = packed_flips(threshold.flip, round_up(channels, 32)).view(np.int32)
        levels = copied(threshold.level, buffers.dtype)
        planes = layout.Planes(piece.inputs, target.pixels, channels, levels, flips)
        shapes = tile_shape(buffers.dtype, 1, 4), buffers.vector
        call = layout.threshold_planes(*shapes, planes, bits, piece.count(), piece.fault)
        buffers.add(call, target.pixels * channels / 3)

    def _unpack(self, source: Value, target: Value) -> None:
        buffers, channels = self._buffers, target.channels
        if source.encoding is Encoding.INTEGER:
            lows = np.full((2, round_up(channels, buffers.strip.columns)), source.low)
            steps: list[EpilogueStep] = [
                epilogue.FromIntegers(copied(lows, np.int32)),
                epilogue.Store(buffers.new(target, channels)),
            ]
            buffers.pointwise(buffers.get(source), steps, target.pixels, channels)
            return
        arrays = buffers.get(source), buffers.new(target, channels)
        call = layout.unpack_signs(
            buffers.strip, *arrays, self._piece.count(target.pixels), channels
        )
        buffers.add(call, target.pixels * (channels + 8) / 4)

    def _rowwise(self, operation: ops.Rowwise) -> None:
        buffers, (sources, layer, target) = self._buffers, operation
        arrays = [buffers.get(source) for source in sources]
        rows, channels = self._piece.count(target.pixels), target.channels
        match layer:
            case Slice(start, stop):
                buffers.hold(target, arrays[0][:, start:stop])
            case Take(indices):
                result = buffers.new(target, channels)
                buffers.add(
                    picking.take(buffers.vector, arrays[0], indices, result, rows), channels
                )
            case Embed(table):
                table, result = copied(table, buffers.dtype), buffers.new(target, channels)
                call = picking.embed(arrays[0], table, len(table), result, rows, channels)
                buffers.add(call, 4 * channels)
            case Softmax(log):
                shape = tile_shape(buffers.dtype, 1, 4 if channels >= _WIDE_SOFTMAX else 1)
                result = buffers.new(target, round_up(channels, shape.columns))
                call = softmax(shape, log, arrays[0], result, rows, channels)
                buffers.add(call, target.pixels * (40 + 2 * channels))
            case Concat():
                # Each piece of a concatenation may overshoot, and the next one writes over that.
                result = buffers.new(target, channels + buffers.strip.columns)
                for source, array in zip(sources, arrays, strict=True):
                    buffers.pointwise(
                        array, [epilogue.Store(result)], source.pixels, source.channels
                    )
                    result = result[:, source.channels :]
            case _:
                assert_never(layer)

    def _pool(self, pool: ops.Pool) -> None:
        buffers, (source, layer, size, steps) = self._buffers, pool
        margins = layer.counted_pads if isinstance(layer, AveragePool) else (0, 0, 0, 0)
        geometry, operand = Geometry(layer.window, source.size, None, margins), buffers.get(source)
        microkernel: Microkernel
        if source.encoding is Encoding.SIGN:
            microkernel, operand = channelwise.ANY_BIT, operand.view(np.int32)
            width = round_up(source.channels, 64) // 32
        elif source.encoding is Encoding.INTEGER:
            lanes = min(max(1 << (source.channels - 1).bit_length(), 16), lanes_of(np.uint8))
            microkernel, width = channelwise.byte_maximum(lanes), round_up(source.channels, lanes)
        else:
            kind = channelwise.Sum if isinstance(layer, AveragePool) else channelwise.Maximum
            microkernel = channelwise.channelwise_microkernel(kind, buffers.dtype, source.channels)
            width = round_up(source.channels, microkernel.tiles.tall.columns)
        fused = Epilogues(buffers, pixels(size), width).steps(steps)
        if isinstance(layer, AveragePool):
            counts = geometry.first_pixels(layer.divisors(source.size))[:, None].repeat(
                width, axis=1
            )
            fused.insert(0, epilogue.Divide(padded(counts, width, buffers.dtype)))
        columns = microkernel.tiles.tall.columns
        no_weights = np.broadcast_to(
            allocate([1], operand.dtype), (width // columns, layer.window.taps, 1)
        )
        indirection = geometry.indirection(microkernel, operand, 1, self._piece.capacity, columns)
        self._multiply(microkernel, indirection, (no_weights, no_weights), fused, pixels(size))

    def _product(self, operation: ops.Product, packed: Packed) -> None:
        buffers, microkernel, convolution = self._buffers, packed.microkernel, packed.convolution
        result, columns = Value(operation.size), microkernel.tiles.tall.columns
        width, bias = len(packed.panels[0]) * columns, convolution.layer.bias
        maker, sums = Epilogues(buffers, result.pixels, width), None
        if len(packed.panels) > 1:
            # Groups write their sums side by side, each over the overshoot of the one before.
            sums = buffers.rows(result.pixels, convolution.outputs + width, buffers.dtype)
        outputs, first = convolution.outputs // len(packed.panels), operation.epilogue[0]
        for group, panels in enumerate(zip(packed.tall_panels, packed.panels, strict=True)):
            indirection = packed.geometry.indirection(
                microkernel,
                self._operand(operation.source, packed, group),
                microkernel.steps(packed.operand_channels),
                self._piece.capacity,
                columns if convolution.is_depthwise else 0,
                packed.line_steps,
            )
            constants = packed.constants
            if constants is not None:
                constants = constants[:, group * outputs :][:, :outputs]
            if sums is not None:
                fused = [
                    *maker.sums(convolution.inputs, constants),
                    epilogue.Store(sums[:, group * outputs :]),
                ]
            elif packed.is_xnor and bias is None and isinstance(first, ops.StoreSigns):
                assert constants is not None and first.zero_until is None
                fused = maker.signs_of_mismatches(constants, first)
            else:
                fused = maker.sums(convolution.inputs, constants) + maker.shift(bias)
                fused += maker.steps(operation.epilogue)
            self._multiply(microkernel, indirection, panels, fused, result.pixels)
        if sums is not None:
            self._pointwise(sums, result, operation.epilogue, bias)

    def _operand(self, source: Value, packed: Packed, group: int) -> Array:
        """One group's inputs, as its microkernel reads them."""
        buffers, microkernel, convolution = self._buffers, packed.microkernel, packed.convolution
        channels, rows = convolution.group_channels, source.pixels
        array = buffers.get(source)[:, group * channels :]
        if packed.is_xnor and source.encoding is Encoding.FLOAT:
            signs = Value((channels, *source.size[1:]), Encoding.SIGN)
            self._pointwise(array, signs, (ops.StoreSigns.of(signs),))
            array = buffers.get(signs)
        if packed.widened:
            lines = Value(packed.widened[1], Encoding.SIGN)
            array, rows = self._widened(packed, array, lines), lines.pixels
        if packed.line_steps:
            return buffers.without_gaps(array, source)
        if microkernel.operand_type is None:
            return array
        if isinstance(microkernel, ShortPairs):
            width = round_up(channels, buffers.strip.columns)
            operand = buffers.rows(rows, width, microkernel.operand_type)
            buffers.pointwise(array, [epilogue.Store(operand)], rows, channels)
            return operand
        steps = microkernel.steps(packed.operand_channels)
        operand = buffers.rows(rows, steps * microkernel.operand_per_step, microkernel.operand_type)
        call = prepare_operand(
            microkernel, array, operand, self._piece.count(rows), packed.operand_channels
        )
        buffers.add(call, 4 * steps * rows)
        return operand

    def _widened(self, packed: Packed, bits: Array, lines: Value) -> Array:
        window, size = packed.convolution.window, packed.convolution.size
        positions = copied(
            np.where(window.inside(size, 1), window.positions(size, 1), -1), np.int64
        )
        target = self._buffers.new_signs(lines, lines.channels)
        shape = (size[2], len(positions)), window.kernel[1], packed.pixel_bytes
        call = layout.widen_bits(bits, positions, target, self._piece.count(size[1]), *shape)
        self._buffers.add(call, 8 * size[1] * positions.size)
        return target

    def _multiply(
        self,
        microkernel: Microkernel,
        indirection: Indirection,
        weights: tuple[Array, Array],
        fused: list[EpilogueStep],
        rows: int,
    ) -> None:
        panels = weights[0]
        samples, vectors = self._piece.count(), len(panels) * microkernel.tiles.tall.vectors
        call = product(microkernel, indirection, weights, tuple(fused), samples, len(panels))
        self._buffers.add(
            call, rows * vectors * (microkernel.cost * panels.shape[1] + 2 * len(fused))
        )
