"""One thread's program, which takes a few items of a batch through the graph."""

import numpy as np

from xornet.engine.buffers import Buffers
from xornet.engine.fusion import Fusion, packed_flips
from xornet.engine.indirection import Geometry
from xornet.engine.layouts import pixels
from xornet.engine.packing import Packed
from xornet.engine.speculation import Variant
from xornet.graph import layers, spatial, structure
from xornet.graph.layers import Array, unknown_layer
from xornet.kernels.inference import channelwise, epilogue, layout, picking
from xornet.kernels.inference.batches import Piece
from xornet.kernels.inference.epilogue import EpilogueStep
from xornet.kernels.inference.microkernels import Microkernel, prepare_operand
from xornet.kernels.inference.product import Indirection, product
from xornet.kernels.jit.memory import allocate, copied, padded, round_up, tile_shape
from xornet.kernels.jit.threads import Program
from xornet.kernels.softmax import softmax

_WIDE_SOFTMAX = 256
_POOL_MICROKERNELS = {spatial.AveragePool: channelwise.Sum, spatial.MaxPool: channelwise.Maximum}


class Workspace:
    """Builds `program` from a graph's layers, in buffers that the program's calls keep alive."""

    def __init__(self, variant: Variant, piece: Piece) -> None:
        graph, packed, _ = variant
        self._graph = graph
        self._buffers = buffers = Buffers(graph, piece)
        self._fusion = fusion = Fusion(buffers, variant)
        for value, (layer, inputs) in enumerate(graph.nodes, 1):
            if value in fusion.done or isinstance(layer, structure.Rearrangement):
                continue
            before = set(fusion.done)
            if value in packed:
                self._weighted(value, packed[value])
            elif isinstance(layer, spatial.Pool):
                self._pool(value, layer, inputs[0])
            elif isinstance(layer, layers.PerChannel | structure.Pairwise):
                self._pointwise(value, layer, inputs[0])
            else:
                self._rowwise(value, layer, inputs)
            fusion.done.add(value)
            self._release_inputs(fusion.done - before)
        buffers.store_output()
        self.program = Program(buffers.steps)

    def _release_inputs(self, computed: set[int]) -> None:
        """Rearrangements never count as done, and slices are views, so their sources are kept."""
        graph = self._graph
        for source in sorted({source for value in computed for source in graph.node(value).inputs}):
            readers = graph.readers[source]
            has_views = any(isinstance(graph.layer(reader), structure.Slice) for reader in readers)
            if self._fusion.done.issuperset(readers) and not has_views:
                self._buffers.release(source)

    def _pointwise(self, value: int, layer: layers.Layer, source: int) -> None:
        buffers, size = self._buffers, self._graph.sizes[value]
        is_plain_input = source == 0 and buffers.takes_input_as_is
        is_only_packed = isinstance(layer, layers.Threshold) and not self._fusion.wants_reals[value]
        if is_plain_input and is_only_packed and pixels(size) > 1:
            assert isinstance(layer, layers.Threshold)
            bits = buffers.bits[value] = buffers.new_bits(pixels(size), size[0])
            flips = packed_flips(layer.flip, round_up(size[0], 32)).view(np.int32)
            planes = layout.Planes(
                buffers.piece.inputs,
                pixels(size),
                size[0],
                copied(layer.level, layer.level.dtype),
                flips,
            )
            shapes = tile_shape(buffers.dtype, 1, 4), buffers.vector
            call = layout.threshold_planes(
                *shapes, planes, bits.view(np.int32), buffers.piece.count(), buffers.piece.fault
            )
            buffers.add(call, pixels(size) * size[0] / 3)
            return
        values = buffers.get(source)
        fused = self._fusion.into(value, source, round_up(size[0], buffers.strip.columns))
        buffers.pointwise(values, fused, pixels(size), size[0])

    def _rowwise(self, value: int, layer: layers.Layer, inputs: tuple[int, ...]) -> None:
        buffers, size = self._buffers, self._graph.sizes[value]
        sources = [buffers.get(source) for source in inputs]
        if isinstance(layer, structure.Slice):
            buffers.reals[value] = sources[0][:, layer.start : layer.stop]
        elif isinstance(layer, structure.Take):
            target, rows = buffers.new_reals(value, size[0]), buffers.piece.count()
            buffers.add(
                picking.take(buffers.vector, sources[0], layer.indices, target, rows), size[0]
            )
        elif isinstance(layer, structure.Embed):
            table, target = copied(layer.table, buffers.dtype), buffers.new_reals(value, size[0])
            rows = buffers.piece.count()
            call = picking.embed(sources[0], table, len(table), target, rows, size[0])
            buffers.add(call, 4 * size[0])
        elif isinstance(layer, layers.Softmax):
            shape = tile_shape(buffers.dtype, 1, 4 if size[0] >= _WIDE_SOFTMAX else 1)
            target = buffers.new_reals(value, round_up(size[0], shape.columns))
            rows = buffers.piece.count(pixels(size))
            call = softmax(shape, layer.log, sources[0], target, rows, size[0])
            buffers.add(call, pixels(size) * (40 + 2 * size[0]))
        elif isinstance(layer, structure.Concat):
            # Each piece of a concatenation may overshoot, and the next one writes over that.
            target = buffers.new_reals(value, size[0] + buffers.strip.columns)
            start = 0
            for source, values in zip(inputs, sources, strict=True):
                channels = self._graph.sizes[source][0]
                buffers.pointwise(
                    values, [epilogue.Store(target[:, start:])], pixels(size), channels
                )
                start += channels
        else:
            raise unknown_layer(layer)

    def _pool(self, value: int, layer: spatial.Pool, source: int) -> None:
        buffers, fusion, size = self._buffers, self._fusion, self._graph.sizes[source]
        margins = layer.counted_pads if isinstance(layer, spatial.AveragePool) else (0, 0, 0, 0)
        geometry = Geometry(layer.window, size, None, margins)
        per_sample = pixels(self._graph.sizes[value])
        fused: list[EpilogueStep] = []
        if fusion.works_on_bits(value):
            microkernel: Microkernel = channelwise.ANY_BIT
            operand = buffers.get_bits(source).view(np.int32)
            width = round_up(size[0], 64) // 32
            reader = self._graph.readers[value][0]
            if isinstance(flips := self._graph.layer(reader), layers.Threshold):
                fused.append(epilogue.FlipBits(packed_flips(flips.flip, 32 * width).view(np.int32)))
                fusion.done.add(value := reader)
            buffers.bits[value] = buffers.new_bits(per_sample, size[0])
            fused.append(epilogue.Store(buffers.bits[value].view(np.int32)))
        else:
            kind = _POOL_MICROKERNELS[type(layer)]
            microkernel = channelwise.channelwise_microkernel(kind, buffers.dtype, size[0])
            operand = buffers.get(source)
            width = round_up(size[0], microkernel.tiles.tall.columns)
            if isinstance(layer, spatial.AveragePool):
                counts = geometry.first_pixels(layer.divisors(size))[:, None].repeat(width, axis=1)
                fused.append(epilogue.Divide(padded(counts, width, buffers.dtype)))
            fused += fusion.after(value, width)
        columns = microkernel.tiles.tall.columns
        no_weights = np.broadcast_to(
            allocate([1], operand.dtype), (width // columns, layer.window.taps, 1)
        )
        indirection = geometry.indirection(microkernel, operand, 1, buffers.capacity, columns)
        self._multiply(microkernel, indirection, no_weights, fused, per_sample)

    def _weighted(self, value: int, packed: Packed) -> None:
        buffers, fusion, microkernel = self._buffers, self._fusion, packed.microkernel
        per_sample = pixels(self._graph.sizes[value])
        columns = microkernel.tiles.tall.columns
        width = len(packed.panels[0]) * columns
        outputs = packed.outputs // packed.groups
        bias = packed.layer.bias
        # Groups write their sums side by side, each over the overshoot of the one before.
        sums = (
            buffers.rows(per_sample, packed.outputs + width, buffers.dtype)
            if packed.groups > 1
            else None
        )
        for group, panels in enumerate(packed.panels):
            operand = self._operand(packed, group)
            steps = microkernel.steps(packed.operand_channels)
            indirection = packed.geometry.indirection(
                microkernel, operand, steps, buffers.capacity, columns * packed.is_depthwise
            )
            constants = packed.constants
            constants = (
                None if constants is None else constants[:, group * outputs : (group + 1) * outputs]
            )
            if constants is not None and packed.is_xnor and sums is None:
                fused = fusion.after_mismatches(value, width, constants, bias)
            else:
                fused = fusion.shift(constants, width)
                if constants is not None and packed.is_xnor:
                    fused = [epilogue.FromMismatches(padded(constants, width, np.int32))]
                if sums is None:
                    fused += [*fusion.shift(bias, width), *fusion.after(value, width)]
                else:
                    fused.append(epilogue.Store(sums[:, group * outputs :]))
            self._multiply(microkernel, indirection, panels, fused, per_sample)
        if sums is not None:
            width = round_up(packed.outputs, buffers.strip.columns)
            buffers.pointwise(
                sums,
                [*fusion.shift(bias, width), *fusion.after(value, width)],
                per_sample,
                packed.outputs,
            )

    def _operand(self, packed: Packed, group: int) -> Array:
        buffers = self._buffers
        microkernel = packed.microkernel
        per_sample = pixels(packed.size)
        if packed.is_xnor and packed.groups == 1:
            values = buffers.get_bits(packed.source)
        else:
            is_dense = isinstance(packed.layer, layers.Dense)
            values = (buffers.stored if is_dense else buffers.get)(packed.source)[
                :, group * packed.channels :
            ]
            values = (
                buffers.pack_signs(values, per_sample, packed.channels)
                if packed.is_xnor
                else values
            )
        if packed.read:
            values = self._widened(packed, values)
            per_sample = pixels(packed.read[1])
        if microkernel.operand_type is None:
            return values
        steps = microkernel.steps(packed.operand_channels)
        operand = buffers.rows(
            per_sample, steps * microkernel.operand_per_step, microkernel.operand_type
        )
        call = prepare_operand(
            microkernel, values, operand, buffers.piece.count(per_sample), packed.operand_channels
        )
        buffers.add(call, 4 * steps * per_sample)
        return operand

    def _widened(self, packed: Packed, bits: Array) -> Array:
        buffers, window, (_, height, width) = self._buffers, packed.window, packed.size
        positions = np.where(window.inside(packed.size, 1), window.positions(packed.size, 1), -1)
        lines = buffers.new_bits(height * len(positions), packed.operand_channels)
        shape = (width, len(positions)), window.kernel[1], packed.pixel_bytes
        buffers.add(
            layout.widen_bits(
                bits, copied(positions, np.int64), lines, buffers.piece.count(height), *shape
            ),
            8 * height * positions.size,
        )
        return lines

    def _multiply(
        self,
        microkernel: Microkernel,
        indirection: Indirection,
        panels: Array,
        fused: list[EpilogueStep],
        per_sample: int,
    ) -> None:
        call = product(
            microkernel, indirection, panels, tuple(fused), self._buffers.piece.count(), len(panels)
        )
        vectors = len(panels) * microkernel.tiles.tall.vectors
        self._buffers.add(
            call, per_sample * vectors * (microkernel.cost * panels.shape[1] + 2 * len(fused))
        )
