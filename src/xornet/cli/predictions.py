"""Predictions as CSV, in UTF-8."""

import math
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from xornet.graph.layers import Array
from xornet.model import Model

_FORMULA = r"(?s)^[-+=@\t\r]."
_NUMBER = r"^[-+][\d.]+([eE][-+]?\d+)?$"


def _escaped(texts: pa.Array) -> pa.Array:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe marks it as text."""
    matches = pc.match_substring_regex
    is_formula = pc.and_not(matches(texts, _FORMULA), matches(texts, _NUMBER))
    texts = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(matches(texts, r'[",\r\n]'), quoted, texts)


def _cells(texts: Iterable[object]) -> pa.Array:
    return _escaped(pa.array([str(text).encode(errors="replace") for text in texts], pa.string()))


class PredictionWriter:
    """Writes a header, and then the lines for each batch of rows. Kept columns come first."""

    def __init__(
        self, model: Model, with_probabilities: bool, with_values: bool, file: BinaryIO
    ) -> None:
        self._model, self._file = model, file
        self._with_probabilities, self._with_values = with_probabilities, with_values
        self._labels = _cells(model.interface.labels)
        self.kept_names: Sequence[str] = ()
        self._has_header = False

    def write(
        self, x: Array, kept: Sequence[pa.Array] = (), file_names: Sequence[str] = ()
    ) -> None:
        model = self._model
        outputs = model.run(x)
        answers = model.interface.answers(model.graph, outputs).reshape(len(x), -1)
        columns = [
            self._labels.take(column) if len(self._labels) else pa.array(column)
            for column in answers.T
        ]
        if self._with_probabilities:
            columns += map(pa.array, model.interface.chances(model.graph, outputs).T)
        if self._with_values:
            columns += map(pa.array, outputs.reshape(len(x), -1).T)
        if file_names:
            columns.append(_cells(file_names))
        columns = [*map(_escaped, kept), *columns]
        self._write_header(with_file=bool(file_names))
        lines = pc.binary_join_element_wise(*(column.cast(pa.string()) for column in columns), ",")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
        self._file.writelines([text.as_buffer(), b"\n"])

    def _write_header(self, with_file: bool) -> None:
        if self._has_header:
            return
        interface, outputs = self._model.interface, math.prod(self._model.graph.sizes[-1])
        answers = 1 if interface.task == "classification" else outputs
        names = [*self.kept_names, "prediction"]
        names += [f"prediction_{number}" for number in range(2, answers + 1)]
        if self._with_probabilities:
            classes = interface.labels if answers == 1 else range(1, answers + 1)
            names += [f"probability_{name}" for name in classes]
        if self._with_values:
            names += [f"output_{number}" for number in range(1, outputs + 1)]
        if with_file:
            names.append("file")
        self._file.write((",".join(_cells(names).to_pylist()) + "\n").encode())
        self._has_header = True

    def finish(self) -> None:
        self._write_header(with_file=False)
        self._file.flush()
