"""The `predict` command."""

from __future__ import annotations

import math
import sys
from typing import Any

import click

from xornet.cli.inputs import open_arrays, open_model
from xornet.cli.options import Range, pixels_option, table_options, task_option, threads_option
from xornet.cli.output import remark

_ROWS_AT_ONCE = 16_384


@click.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("data", nargs=-1, required=True)
@click.option("--probabilities", is_flag=True, help="Add each class's probability.")
@click.option("--keep", metavar="A,B", help="Columns of a table to copy before the predictions.")
@task_option
@pixels_option
@table_options
@threads_option
def predict(
    model_file: str,
    data: tuple[str, ...],
    probabilities: bool,
    keep: str | None,
    task: str | None,
    pixels: Range | None,
    threads: int | None,
    **hints: Any,
) -> None:
    """Print a CSV with MODEL's prediction for each row of DATA, or for each image file.

    A table may come with or without its target; - reads it from standard input. Where DATA has test
    rows, as IDX folders and the built-in sets do, it takes those.
    """
    from xornet.cli.predictions import PredictionWriter
    from xornet.data.dataset import Hints
    from xornet.data.sources import is_table

    model = open_model(model_file, threads, task)
    with_values = not task and model.interface.is_task_guessed(model.graph)
    if with_values:
        remark(
            "The file does not show whether its outputs are class scores, so both the largest one's "
            "class and the values are given. --task chooses."
        )
    writer = PredictionWriter(model, probabilities, with_values, sys.stdout.buffer)
    if len(data) == 1 and is_table(data[0]):
        from xornet.data.tables.applying import open_rows
        from xornet.data.tables.names import split_names

        inputs, names = math.prod(model.graph.input_size), split_names(keep or "")
        with open_rows(data[0], model.interface, inputs, Hints(**hints), keep=names) as reading:
            writer.kept_names = reading.kept_names
            for part in reading.parts:
                writer.write(part.rows.x, part.kept)
    elif keep:
        raise click.UsageError("--keep is for a table.")
    else:
        dataset, x = open_arrays(model, data, pixels)
        for start in range(0, len(x), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            writer.write(x[rows], file_names=dataset.row_names[rows])
    writer.finish()
