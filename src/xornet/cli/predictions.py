"""Predictions as CSV, in UTF-8."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from xornet.graph.layers import Array
from xornet.model import Model

_FORMULA = re.compile(r"[=@\t\r].|[+-](?![\d.]+(e[+-]?\d+)?\Z).", re.DOTALL)


def _cells(texts: Iterable[object]) -> list[str]:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe marks it as text."""
    cells = []
    for text in map(str, texts):
        csv.writer(line := io.StringIO()).writerow([f"'{text}" if _FORMULA.match(text) else text])
        cells.append(line.getvalue().removesuffix("\r\n"))
    return cells


class PredictionWriter:
    def __init__(
        self, model: Model, with_probabilities: bool, with_values: bool, file: BinaryIO
    ) -> None:
        self._model, self._file = model, file
        self._with_probabilities, self._with_values = with_probabilities, with_values
        self._labels = pa.array(_cells(model.interface.labels), pa.string())
        self._has_header = False

    def write(self, x: Array, file_names: Sequence[str] = ()) -> None:
        model = self._model
        outputs = model.run(x)
        answers = model.interface.answers(model.graph, outputs).reshape(len(x), -1)
        columns = [
            self._labels.take(column) if len(self._labels) else pa.array(column)
            for column in answers.T
        ]
        header = ["prediction", *(f"prediction_{number + 1}" for number in range(1, len(columns)))]
        if self._with_probabilities:
            names = model.interface.labels if len(header) == 1 else range(1, len(header) + 1)
            header += [f"probability_{name}" for name in names]
            columns += map(pa.array, model.interface.chances(model.graph, outputs).T)
        if self._with_values:
            values = outputs.reshape(len(x), -1).T
            header += [f"output_{number}" for number in range(1, len(values) + 1)]
            columns += map(pa.array, values)
        if file_names:
            header.append("file")
            columns.append(
                pa.array(_cells(name.encode(errors="replace").decode() for name in file_names))
            )
        self._write_header(header)
        lines = pc.binary_join_element_wise(*(column.cast(pa.string()) for column in columns), ",")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
        self._file.writelines([text.as_buffer(), b"\n"])

    def _write_header(self, names: list[str]) -> None:
        if not self._has_header:
            self._file.write((",".join(_cells(names)) + "\n").encode())
        self._has_header = True

    def finish(self) -> None:
        self._write_header(["prediction"])
        self._file.flush()
