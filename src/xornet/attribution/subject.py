"""A model as a function of named columns, which is all that an attribution needs of it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta, timezone
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from xornet.data.dataset import Hints
from xornet.errors import SettingError
from xornet.graph.graph import Graph
from xornet.graph.interface import CLOCK, Column, Interface
from xornet.graph.layers import Array, Weighted

_MOST_ROWS, _LEAST_ROWS = 10_000, 250
_MOST_VALUES = 2**22
"""In a sample's inputs and outputs together."""
_MOST_RUNS, _MOST_PRODUCTS = 2**20, 5e10
"""Of rows through the model, and of multiplications in them: either takes about a second."""
_PRODUCTS_A_VALUE = 50
"""What it costs to copy, scale or activate one value."""


class Predictor(Protocol):
    """A `Model`, which is in a higher layer."""

    graph: Graph
    interface: Interface

    def run(self, x: ArrayLike) -> Array: ...

    def takes_as_table(self, data: Any) -> bool: ...

    def read(
        self, table: Any, hints: Hints | None = None, with_target: bool = False
    ) -> Iterator[Any]: ...


class Subject:
    """A model, its columns, which of them each input comes from, and how much work it can be given."""

    def __init__(self, model: Predictor) -> None:
        self.model, self.interface = model, model.interface
        check_not_images(model.interface.image_shape or model.graph.input_size)
        inputs = math.prod(model.graph.input_size)
        names = self.interface.input_names or _numbered("input", inputs)
        self.columns = [column for column in self.interface.columns if column.is_input] or [
            Column(name, "number") for name in names
        ]
        self.names = _distinct([column.name for column in self.columns])
        counts = [column.inputs for column in self.columns]
        self.column_of_input = np.repeat(np.arange(len(counts)), counts)

    @property
    def outputs(self) -> int:
        return math.prod(self.model.graph.sizes[-1])

    @property
    def has_classes(self) -> bool:
        """Whether each row has one label, be it a yes or no."""
        task = self.interface.task
        return task == "classification" or (task == "logic" and self.outputs == 1)

    @property
    def output_names(self) -> list[str]:
        """Of the columns of `predictions`."""
        if self.has_classes:
            return [str(label) for label in self.interface.labels]
        targets = [column.name for column in self.interface.columns if column.kind == "target"]
        if len(targets) == self.outputs:
            return _distinct(targets)
        return _distinct(self.interface.output_names or _numbered("output", self.outputs))

    @property
    def affordable_runs(self) -> int:
        graph = self.model.graph
        products = _PRODUCTS_A_VALUE * sum(map(math.prod, graph.sizes))
        products += sum(each.weights.size for each, _ in graph.nodes if isinstance(each, Weighted))
        return min(int(_MOST_PRODUCTS / products), _MOST_RUNS)

    @property
    def sample_rows(self) -> int:
        rows = min(
            self.affordable_runs // (2 * len(self.columns)),
            _MOST_VALUES // (len(self.column_of_input) + self.outputs),
        )
        return min(max(rows, _LEAST_ROWS), _MOST_ROWS)

    def predictions(self, x: Array) -> Array:
        """(rows, outputs) in float64: probabilities, or else values."""
        outputs = self.model.run(x)
        if self.interface.task != "regression":
            outputs = self.interface.chances(self.model.graph, outputs)
        return outputs.reshape(len(x), -1).astype(np.float64)

    def cells(self, row: Array) -> list[str]:
        """Each column's value, as the model has read it."""
        return [
            _cell(column, row[self.column_of_input == at]) for at, column in enumerate(self.columns)
        ]


def check_not_images(shape: Sequence[int]) -> None:
    if sum(length > 1 for length in shape) > 1:
        raise SettingError(
            f"These inputs are images or grids of {'×'.join(map(str, shape))}, not columns. One pixel "
            "means little apart from its neighbours, so changing it alone would explain nothing."
        )


def _numbered(word: str, count: int) -> list[str]:
    return [f"{word} {number}" for number in range(1, count + 1)]


def _distinct(names: Sequence[str]) -> list[str]:
    """A table may have two columns of one name."""
    repeats, taken, distinct = Counter[str](), set(names), []
    for name in names:
        repeats[name] += 1
        unique = name
        while repeats[name] > 1 and unique in taken:
            unique += f" ({repeats[name]})"
        taken.add(unique)
        distinct.append(unique)
    return distinct


def _cell(column: Column, inputs: Array) -> str:
    value = inputs[0]
    if column.flags_missing and inputs[-1]:
        return "(missing)"
    if column.kind == "category":
        if value < 0:
            return "(unseen)" if "" in column.categories else "(unseen or missing)"
        return column.categories[int(value)] or "(missing)"
    if column.kind == "date":
        moment = str(np.datetime64(round(float(value) * 86_400), "s")).replace("T", " ")
        if column.utc_offset is None:
            return moment.removesuffix(" 00:00:00")
        return f"{moment} {timezone(timedelta(minutes=column.utc_offset))}"
    if column.unit == CLOCK:
        return _clock(float(value))
    # The shortest digits of the value's own type, or a float32 of 0.1 would read 0.10000000149.
    number = float(str(value))
    if column.unit == "%":
        return f"{100 * number:.15g}%"
    return f"{number:.15g} {column.unit or ''}".rstrip()


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(abs(seconds), 9), 60)
    text = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{rest:012.9f}".rstrip("0").rstrip(".")
    return f"-{text}" if seconds < 0 else text
