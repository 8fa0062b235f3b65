"""The first layer's passes for inputs in compressed sparse rows."""

from typing import Any, NamedTuple, Self

from xornet.errors import DataError
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Panels, Shape
from xornet.kernels.jit.reach import Reach, in_panels, reads, requires, writes
from xornet.kernels.jit.simd import fma
from xornet.kernels.jit.staging import Count, Memory
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.variables import Slot
from xornet.kernels.training.descent import Descend
from xornet.kernels.training.matmul import Activate


class SparseRows(NamedTuple):
    """Slots for the three arrays of a CSR matrix with rows of `inputs` values."""

    values: Memory
    columns: Memory
    row_starts: Memory
    inputs: int

    @classmethod
    def like(cls, x: Any, inputs: int) -> Self:
        return cls(
            Slot("X.data", x.data.dtype),
            Slot("X.indices", x.indices.dtype),
            Slot("X.indptr", x.indptr.dtype),
            inputs,
        )

    def bind(self, x: Any, rows: int) -> None:
        """Point at a matrix of at least `rows` rows, all of whose indices are checked."""
        if x.format != "csr" or x.shape[1:] != (self.inputs,):
            raise DataError(
                f"X is a {x.format} matrix of shape {x.shape}, not a csr one of {self.inputs} columns."
            )
        values = x.data
        self.values.bind(values)
        self.columns.bind(x.indices, len(values), below=self.inputs)
        self.row_starts.bind(x.indptr, rows + 1, below=len(values) + 1)


class SparseBatch(NamedTuple):
    x: SparseRows
    order: Memory
    """Whoever binds a matrix checks these row numbers against its length."""
    rows: Count
    bias_rows: Count
    """1 if the weights start with a bias row, else 0."""

    def weight_rows(self) -> int:
        return self.x.inputs + self.bias_rows

    def reach(self) -> Reach:
        return [
            *requires(self.x.inputs > 0 and self.bias_rows in (0, 1), "an input, and 0 or 1 bias"),
            *[reads(slot, 1) for slot in (self.x.values, self.x.columns, self.x.row_starts)],
            reads(self.order, self.rows),
        ]


@kernel(
    reach=lambda shape, batch, weights, sink, panels: [
        *batch.reach(),
        reads(weights, *in_panels(weights, shape, panels, batch.weight_rows())),
        *sink.reach(shape, panels, batch.rows),
    ]
)
def multiply_sparse(
    part: int,
    parts: int,
    shape: Shape,
    batch: SparseBatch,
    weights: Panels,
    sink: Activate,
    panels: int,
) -> None:
    x, (first, last) = batch.x, share(part, parts, panels, 1)
    for panel in range(first, last):
        strip = weights.panel(shape, panel)
        for row in range(batch.rows):
            sums = strip.load(shape, 0) * batch.bias_rows
            source = batch.order[row]
            for at in range(x.row_starts[source], x.row_starts[source + 1]):
                sums = fma(strip.load(shape, x.columns[at] + batch.bias_rows), x.values[at], sums)
            sink.accept(shape, panel, row, sums)


@kernel(
    reach=lambda shape, batch, deltas, gradients, sink, panels: [
        *batch.reach(),
        reads(deltas, *in_panels(deltas, shape, panels, batch.rows)),
        writes(gradients, *in_panels(gradients, shape, panels, batch.weight_rows())),
        *sink.reach(shape, panels, batch.weight_rows()),
    ]
)
def descend_sparse(
    part: int,
    parts: int,
    shape: Shape,
    batch: SparseBatch,
    deltas: Matrix,
    gradients: Panels,
    sink: Descend,
    panels: int,
) -> None:
    """`gradients` is scratch that is zero before and after."""
    x, (first, last) = batch.x, share(part, parts, panels, 1)
    for panel in range(first, last):
        strip = gradients.panel(shape, panel)
        for row in range(batch.rows):
            delta = deltas.panel(shape, panel).load(shape, row)
            source = batch.order[row]
            strip.store(fma(delta, batch.bias_rows, strip.load(shape, 0)), 0)
            for at in range(x.row_starts[source], x.row_starts[source + 1]):
                target = x.columns[at] + batch.bias_rows
                strip.store(fma(delta, x.values[at], strip.load(shape, target)), target)
        for row in range(batch.weight_rows()):
            sink.accept(shape, panel, row, strip.load(shape, row))
            strip.store(shape.full(0), row)
