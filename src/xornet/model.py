"""A trained network: plain data that can be run, saved and exported."""

import html
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from xornet.data.arrays import READABLE_TYPES, as_rows
from xornet.data.dataset import Hints
from xornet.engine.engine import Engine
from xornet.engine.speculation import describe
from xornet.errors import DataError, ModelError
from xornet.extras import require_extra
from xornet.files import check_model_name, write_atomically
from xornet.graph import file
from xornet.graph.folding import fold
from xornet.graph.foreign import refuse_other_format
from xornet.graph.graph import Graph
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.graph.summary import summarise
from xornet.kernels.jit.threads import check_threads, thread_count

if TYPE_CHECKING:
    from xornet.attribution.importance import Importance
    from xornet.attribution.shapley import Contributions
    from xornet.data.tables.applying import Rows


class Model:
    """A folded graph, and what its inputs and outputs mean. Threads may share one.

    Get one from `xornet.load`, `xornet.train` or `NeuralNetwork.model`.
    """

    def __init__(
        self, graph: Graph, interface: Interface | None = None, threads: int | None = None
    ) -> None:
        self.graph = fold(graph)
        self.interface = interface or Interface()
        self.interface.check(self.graph)
        self.threads = threads
        self._engine: Engine | None = None
        self._ready_shapes = {self.graph.input_size, (math.prod(self.graph.input_size),)}
        self._ready_shapes.add(self.interface.image_shape or self.graph.input_size)

    @property
    def threads(self) -> int | None:
        """How many threads `run` may use. Set it to None for the CPUs that the process has."""
        return thread_count(self._threads)

    @threads.setter
    def threads(self, threads: int | None) -> None:
        check_threads(threads)
        self._threads = threads

    def run(self, x: ArrayLike, *, threads: int | None = None) -> Array:
        """The graph's output for a batch of rows, as a new array.

        `x` has any numeric type. A model trained on images takes raw pixels, flat or in shape.
        """
        if not (
            type(x) is np.ndarray
            and x.shape[1:] in self._ready_shapes
            and x.dtype in READABLE_TYPES
        ):
            x = as_rows(x, self.graph.input_size, "The input", self.interface.image_shape)
        if self._engine is None:
            self._engine = Engine(self.graph)
        if self.interface.input_range:
            _check_whole(x, *self.interface.input_range)
        outputs = self._engine.run(x, self._threads if threads is None else thread_count(threads))
        offset = self.graph.output_offset
        return outputs if offset is None else outputs + offset

    def predict(self, data: Any) -> Array:
        """Labels, values, or a truth table's columns. A single column comes as a vector.

        `data` is what `run` takes, or a table: a path, a data frame, or records by column name. A
        model that was trained on a table takes raw rows, with or without the target.
        """
        return self._on_rows(self.answer, data)

    def predict_proba(self, data: Any) -> Array:
        """A column for each of `interface.labels`; with several yes-or-no outputs, each one's yes."""
        return self._on_rows(self.chances, data)

    def importance(
        self, data: Any, y: ArrayLike | None = None, *, seed: int = 0, hints: Hints | None = None
    ) -> "Importance":
        """Each column's permutation importance: a dict, the largest first, that prints as bars.

        That is the rise in loss when the column is shuffled or, if there is no target in `data` or
        `y`, how far the predictions move. `data` is what `predict` or `xornet.train` takes. Of
        many rows, a random sample is used.
        """
        from xornet.attribution.importance import permutation_importance
        from xornet.attribution.sample import sample_with_targets
        from xornet.attribution.subject import Subject

        subject = Subject(self)
        return permutation_importance(subject, sample_with_targets(subject, data, y, hints, seed))

    def contributions(
        self, data: Any, row: Any, *, seed: int = 0, hints: Hints | None = None
    ) -> "Contributions":
        """Each column's Shapley value: its share of one prediction minus the mean one for `data`.

        `row` is an index into `data`, from 0, or a row of its own, such as a record.
        """
        from xornet.attribution.sample import row_and_background
        from xornet.attribution.shapley import shapley_values
        from xornet.attribution.subject import Subject

        subject = Subject(self)
        return shapley_values(subject, *row_and_background(subject, data, row, hints, seed), seed)

    def takes_as_table(self, data: Any) -> bool:
        """Whether `data` goes through `read`, and is not already rows as `run` takes them."""
        has_names = self.interface.input_names and (
            hasattr(data, "columns") or isinstance(data, Mapping)
        )
        return bool(self.interface.columns or has_names or isinstance(data, str | os.PathLike))

    def _on_rows(self, function: Callable[[Any], Array], data: Any) -> Array:
        if not self.takes_as_table(data):
            return function(data)
        results = [function(rows.x) for rows in self.read(data)]
        return np.concatenate(results or [function(np.empty((0, *self.graph.input_size)))])

    def read(
        self, table: Any, hints: Hints | None = None, with_target: bool = False
    ) -> Iterator["Rows"]:
        """A table's rows as `run` takes them, a chunk at a time."""
        from xornet.data.tables.applying import read_rows

        return read_rows(
            table, self.interface, math.prod(self.graph.input_size), hints or Hints(), with_target
        )

    def answer(self, x: ArrayLike) -> Array:
        """`predict` for rows as `run` takes them."""
        answers, labels = self.interface.answers(self.graph, self.run(x)), self.interface.labels
        return np.array(labels)[answers] if labels else answers

    def chances(self, x: ArrayLike) -> Array:
        """`predict_proba` for rows as `run` takes them."""
        return self.interface.chances(self.graph, self.run(x))

    def summary(self) -> str:
        """A table of the layers: precision, bits, bytes, operations, and how each one runs."""
        is_compact = file.oldest_version_for(self.graph, self.interface) > 1
        return summarise(self.graph, describe(self.graph), is_compact)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. Whatever happens, an existing file is replaced whole or kept."""
        check_model_name(path)
        file.write(path, self.graph, self.interface)

    def export(
        self, path: str | os.PathLike[str], *, prefix: str | None = None, qonnx: bool = False
    ) -> None:
        """Write one file that runs without xornet. Its extension picks the format.

        Those are `.c`, `.h`, `.py`, `.js` and `.onnx`; `.safetensors` is the same as `save`. `prefix`
        starts every name in C, and is the file's name by default. `qonnx` is for FPGA tools.
        """
        from xornet.export import render

        write_atomically(path, render(self.graph, self.interface, os.fspath(path), prefix, qonnx))

    def _repr_html_(self) -> str:
        return f"<b>{html.escape(repr(self))}</b><pre>{html.escape(self.summary())}</pre>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.graph, self.interface, self._threads)

    @property
    def layer_sizes(self) -> str:
        """Such as "2-2-1": the inputs, and the outputs of each layer with weights."""
        weighted = [
            value
            for value in range(len(self.graph.sizes))
            if value == 0 or self.graph.precision(value)
        ]
        return "-".join(str(self.graph.sizes[value][0]) for value in weighted)

    def __repr__(self) -> str:
        return f"<xornet.Model {self.layer_sizes}, {self.interface.task}>"


def _check_whole(x: Array, low: int, high: int) -> None:
    if x.dtype == np.uint8 and low <= 0 and high >= 255:
        return
    is_valid = ((x >= low) & (x <= high) & (np.rint(x) == x)).all(axis=tuple(range(1, x.ndim)))
    if not is_valid.all():
        raise DataError(
            f"This model takes whole numbers from {low:,} to {high:,}, "
            f"and input row {is_valid.argmin() + 1} has another value."
        )


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, task: str | None = None
) -> Model:
    """Open a saved model, or import an `.onnx` file. Nothing in the file is executed.

    `task` says what an imported graph's outputs are: "classification", "regression" or "logic".
    """
    read = file.read
    if os.fspath(path).lower().endswith(".onnx"):
        require_extra("onnx", "Reading ONNX files")
        from xornet.onnx import importer

        read = importer.read
    try:
        graph, interface = read(path)
    except ModelError:
        refuse_other_format(path)
        raise
    return Model(graph, interface.with_task(task, graph) if task else interface, threads)
