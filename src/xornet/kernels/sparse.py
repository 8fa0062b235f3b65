"""The first layer's passes for inputs in compressed sparse rows."""

from typing import NamedTuple

from xornet.kernels.descent import Descend
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Panels, Shape
from xornet.kernels.jit.simd import fma
from xornet.kernels.jit.staging import Count, Memory
from xornet.kernels.jit.threads import share
from xornet.kernels.matmul import Activate


class SparseBatch(NamedTuple):
    values: Memory
    columns: Memory
    row_starts: Memory
    order: Memory
    rows: Count
    bias_rows: Count
    """1 if the weights start with a bias row, else 0."""


@kernel
def multiply_sparse(
    part: int,
    parts: int,
    shape: Shape,
    batch: SparseBatch,
    weights: Panels,
    sink: Activate,
    panels: int,
) -> None:
    first, last = share(part, parts, panels, 1)
    for panel in range(first, last):
        strip = weights.panel(shape, panel)
        for row in range(batch.rows):
            sums = strip.load(shape, 0) * batch.bias_rows
            source = batch.order[row]
            for at in range(batch.row_starts[source], batch.row_starts[source + 1]):
                sums = fma(
                    strip.load(shape, batch.columns[at] + batch.bias_rows), batch.values[at], sums
                )
            sink.accept(shape, panel, row, sums)


@kernel
def descend_sparse(
    part: int,
    parts: int,
    shape: Shape,
    batch: SparseBatch,
    deltas: Matrix,
    gradients: Panels,
    sink: Descend,
    weight_rows: int,
    panels: int,
) -> None:
    """`gradients` is scratch that is zero before and after."""
    first, last = share(part, parts, panels, 1)
    for panel in range(first, last):
        strip = gradients.panel(shape, panel)
        for row in range(batch.rows):
            delta = deltas.panel(shape, panel).load(shape, row)
            source = batch.order[row]
            strip.store(fma(delta, batch.bias_rows, strip.load(shape, 0)), 0)
            for at in range(batch.row_starts[source], batch.row_starts[source + 1]):
                target = batch.columns[at] + batch.bias_rows
                strip.store(fma(delta, batch.values[at], strip.load(shape, target)), target)
        for row in range(weight_rows):
            sink.accept(shape, panel, row, strip.load(shape, row))
            strip.store(shape.full(0), row)
