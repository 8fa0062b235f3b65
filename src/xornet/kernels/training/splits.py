"""The search for one level of a regression tree, over columns that were sorted once."""

from typing import NamedTuple

from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, value_range
from xornet.kernels.jit.reach import Reach, reads, requires, writes
from xornet.kernels.jit.staging import Count, Memory

LEAST_LEAF_ROWS = 5


class Level(NamedTuple):
    order: Memory
    """For each column, the rows from its lowest value to its highest."""
    values: Memory
    """Each column's values in that order."""
    leaves: Memory
    """The leaf that each row is in."""
    residuals: Memory
    """For each row, its residuals less their mean in its leaf."""
    sizes: Memory
    """The rows in each leaf."""
    columns: Count
    rows: Count
    outputs: Count
    leaf_count: Count

    def reach(self) -> Reach:
        def is_below(numbers: Memory, limit: int) -> bool:
            least, most = value_range(numbers)
            return least >= 0 and most < limit

        fits = is_below(self.order, self.rows) and is_below(self.leaves, self.leaf_count)
        return [
            *requires(fits, "rows and leaves that exist"),
            reads(self.order, self.columns, self.rows),
            reads(self.values, self.columns, self.rows),
            reads(self.leaves, self.rows),
            reads(self.residuals, self.rows, self.outputs),
            reads(self.sizes, self.leaf_count),
        ]


@kernel(
    reach=lambda level, running, best: [
        *level.reach(),
        writes(running, level.leaf_count, level.outputs + 2),
        writes(best, level.leaf_count, 3),
    ]
)
def best_splits(part: int, parts: int, level: Level, running: Matrix, best: Matrix) -> None:
    """For each leaf, the split that lowers its squared error most: (gain, column, threshold).

    `best` starts at zero. `running` is room for each leaf's sums, rows and last value so far.
    """
    outputs = level.outputs
    for column in range(level.columns):
        order, values = level.order.row(column), level.values.row(column)
        for leaf in range(level.leaf_count):
            for at in range(outputs + 2):
                running.row(leaf)[at] = 0.0
        for place in range(level.rows):
            row, value = order[place], values[place]
            leaf = level.leaves[row]
            sums, residuals, found = running.row(leaf), level.residuals.row(row), best.row(leaf)
            below, last = sums[outputs], sums[outputs + 1]
            above = level.sizes[leaf] - below
            square = 0.0
            for at in range(outputs):
                square += sums[at] * sums[at]
                sums[at] += residuals[at]
            # The residuals of a leaf add up to 0, so those above mirror those below.
            gain = square * (below + above)
            is_better = gain > found[0] * below * above and value > last
            if is_better and below >= LEAST_LEAF_ROWS and above >= LEAST_LEAF_ROWS:
                found[0] = gain / (below * above)
                found[1], found[2] = column, (last + value) / 2
            sums[outputs], sums[outputs + 1] = below + 1, value
