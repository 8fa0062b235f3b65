"""The one kernel of every dense, convolutional and pooling layer at inference."""

from typing import Any, NamedTuple

from xornet.kernels.inference.epilogue import EpilogueStep, Extent, finish
from xornet.kernels.inference.microkernels import Inputs, Microkernel
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Panels, Shape, value_range
from xornet.kernels.jit.reach import Reach, peeks, reads, requires
from xornet.kernels.jit.simd import minimum
from xornet.kernels.jit.staging import Count, Memory, routine
from xornet.kernels.tiles import panels_of, rows_of

FIRST_ROW, ROWS_PER_SAMPLE, FIRST_RUN, LAST_RUN = range(4)
INPUT_OFFSET, OUTPUT_ROW = range(2)
RUN_OFFSET, FIRST_STEP, STEPS = range(3)


class Indirection(NamedTuple):
    """Tables that say which inputs meet which weights.

    The rows of a region meet the same weights. They do so in runs: steps that are consecutive
    both in the operand and in the packed weights.
    """

    operand: Memory
    regions: Memory
    rows: Memory
    runs: Memory
    region_count: Count
    panel_offset: Count
    """How far along the operand each further panel reads: 0, unless each channel is on its own."""

    def _entries(self, shape: Shape, row: Any, stop: Any, field: int) -> tuple[Any, ...]:
        """Rows from `stop` on repeat the last, and so store the same values again."""
        rows = (minimum(row + below, stop - 1) if below else row for below in range(shape.rows))
        return tuple(self.rows.row(each)[field] for each in rows)

    def inputs(self, shape: Shape, row: Any, stop: Any, panel: Any) -> Inputs:
        operand = self.operand + panel * self.panel_offset
        return tuple(operand + at for at in self._entries(shape, row, stop, INPUT_OFFSET))

    def outputs(self, shape: Shape, row: Any, stop: Any) -> tuple[Any, ...]:
        return self._entries(shape, row, stop, OUTPUT_ROW)


def _reach(
    microkernel: Microkernel,
    indirection: Indirection,
    weights: tuple[Memory, Memory],
    epilogue: tuple[EpilogueStep, ...],
    items: int,
    panels: int,
) -> Reach:
    """Follows the tables as the kernel will, by the least and greatest entries of each region."""
    requires(indirection.panel_offset >= 0, "panels that go forward")
    regions, runs = (
        indirection.regions[: indirection.region_count].tolist(),
        indirection.runs.tolist(),
    )
    operand_end = output_rows = weight_rows = 0
    for first_row, rows_per_sample, first_run, last_run in regions:
        last_row = first_row + items * rows_per_sample
        requires(0 <= first_row < last_row <= len(indirection.rows), "a table entry for each row")
        requires(0 <= first_run <= last_run <= len(runs), "a table entry for each run")
        least_offset, most_offset = value_range(indirection.rows[first_row:last_row, INPUT_OFFSET])
        least_output, most_output = value_range(indirection.rows[first_row:last_row, OUTPUT_ROW])
        requires(least_output >= 0, "no output row below 0")
        output_rows = max(output_rows, most_output + 1)
        for offset, first_step, steps in runs[first_run:last_run]:
            requires(least_offset + offset >= 0 and first_step >= 0, "no run before its array")
            last_read = most_offset + offset + (steps - 1) * microkernel.operand_per_step
            operand_end = max(operand_end, last_read + microkernel.operand_width())
            weight_rows = max(weight_rows, first_step + steps)
    columns = microkernel.tiles.tall.columns
    return [
        reads(indirection.regions, indirection.region_count, LAST_RUN + 1),
        reads(indirection.rows, len(indirection.rows), OUTPUT_ROW + 1),
        reads(indirection.runs, len(runs), STEPS + 1),
        peeks(indirection.operand, operand_end + (panels - 1) * indirection.panel_offset),
        *(
            reads(each, panels, weight_rows, microkernel.weights_per_step * columns)
            for each in weights
        ),
        *Extent(output_rows, panels * columns, indirection.region_count).of(epilogue),
    ]


@kernel(reach=_reach)
def product(
    part: int,
    parts: int,
    microkernel: Microkernel,
    indirection: Indirection,
    weights: tuple[Panels, Panels],
    epilogue: tuple[EpilogueStep, ...],
    items: int,
    panels: int,
) -> None:
    """The first `weights` are for tall tiles, and the second the same numbers for the rows left over."""
    tiles, (for_tall, for_rest) = microkernel.tiles, weights
    first, last = panels_of(part, parts, panels)
    for panel in range(first, last):
        for region in range(indirection.region_count):
            entry = indirection.regions.row(region)
            rows = rows_of(
                part, parts, panels, panel, items * entry[ROWS_PER_SAMPLE], tiles.tall.rows
            )
            row, stop = entry[FIRST_ROW] + rows[0], entry[FIRST_ROW] + rows[1]
            # A tile with rows to spare is faster than several smaller ones, which wait on their sums.
            has_short = tiles.short.rows < tiles.tall.rows
            place = (panel, region, stop)
            left_over = tiles.short.rows if has_short else 1
            row = _sweep(
                tiles.tall, microkernel, indirection, for_tall, epilogue, place, row, left_over
            )
            if has_short:
                row = _sweep(
                    tiles.short, microkernel, indirection, for_rest, epilogue, place, row, 1
                )
            _sweep(tiles.single, microkernel, indirection, for_rest, epilogue, place, row, 0)


@routine
def _sweep(
    shape: Shape,
    microkernel: Microkernel,
    indirection: Indirection,
    weights: Panels,
    epilogue: tuple[EpilogueStep, ...],
    place: tuple[int, int, int],
    row: int,
    left_over: int,
) -> int:
    """Tiles from `row` on, until at most `left_over` rows remain."""
    panel, region, stop = place
    strip = weights.panel(shape, panel)
    entry = indirection.regions.row(region)
    while stop - row > left_over:
        inputs = indirection.inputs(shape, row, stop, panel)
        sums = microkernel.start(shape)
        for index in range(entry[FIRST_RUN], entry[LAST_RUN]):
            run = indirection.runs.row(index)
            at, packed = run[RUN_OFFSET], strip.row(run[FIRST_STEP])
            for _ in range(run[STEPS]):
                sums = microkernel.step(shape, sums, inputs, at, packed)
                at, packed = at + microkernel.operand_per_step, packed + strip.stride
            sums = microkernel.settle(shape, sums)
        column = panel * shape.columns
        finish(
            epilogue,
            microkernel.total(shape, sums),
            indirection.outputs(shape, row, stop),
            column,
            region,
        )
        row += shape.rows
    return row
