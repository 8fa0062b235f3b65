"""The commands that take a saved model: `predict`, `eval` and `show`."""

import csv
import json
import os
import re
import sys

import click

from xornet.cli.inputs import Range, open_both, pixels_option
from xornet.cli.output import describe
from xornet.cli.train import threads_option

_ROWS_AT_ONCE = 16_384
_MOST_SHOWN_LABELS = 20
_FORMULA = re.compile(r"[=@\t\r].|[+-](?![\d.]+(e[+-]?\d+)?\Z).", re.DOTALL)


def _as_text(cell: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless a quote marks it as text."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


@click.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("data", nargs=-1, required=True)
@click.option("--probabilities", is_flag=True, help="Add each class's probability.")
@pixels_option
@threads_option
def predict(
    model_file: str,
    data: tuple[str, ...],
    probabilities: bool,
    pixels: Range | None,
    threads: int | None,
) -> None:
    """Print a CSV with MODEL's prediction for each row of DATA, or for each image file.

    Where DATA has test rows, as IDX folders and the built-in sets do, it takes those.
    """
    import numpy as np

    model, dataset, x = open_both(model_file, data, pixels, threads)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for start in range(0, len(x), _ROWS_AT_ONCE):
        rows = x[start : start + _ROWS_AT_ONCE]
        cells = model.predict(rows).reshape(len(rows), -1).astype(str)
        header = ["prediction", *(f"prediction_{n + 1}" for n in range(1, cells.shape[1]))]
        if probabilities:
            names = model.interface.labels if len(header) == 1 else range(1, len(header) + 1)
            header += [f"probability_{name}" for name in names]
            cells = np.hstack([cells, model.predict_proba(rows).astype(str)])
        if dataset.row_names:
            header.append("file")
            cells = np.column_stack(
                [cells, [_as_text(name) for name in dataset.row_names[start : start + len(rows)]]]
            )
        if start == 0:
            writer.writerow(header)
        writer.writerows([_as_text(first), *rest] for first, *rest in cells.tolist())
    sys.stdout.flush()


@click.command("eval")
@click.argument("model_file", metavar="MODEL")
@click.argument("data")
@click.option("--json", "as_json", is_flag=True, help="Keys: rows, and accuracy or rmse and r2.")
@pixels_option
@threads_option
def evaluate(
    model_file: str, data: str, as_json: bool, pixels: Range | None, threads: int | None
) -> None:
    """Score MODEL on DATA.

    Where DATA has test rows, as IDX folders and the built-in sets do, it takes those.
    """
    from xornet.evaluation import score

    model, dataset, x = open_both(model_file, [data], pixels, threads)
    scores = score(model, x, dataset.targets)
    click.echo(json.dumps(scores) if as_json else f"{describe(scores)} on {scores['rows']:,} rows")


@click.command()
@click.argument("model_file", metavar="MODEL")
def show(model_file: str) -> None:
    """List MODEL's layers, with their precision, bytes and operations."""
    from xornet.model import load

    model = load(model_file)
    interface = model.interface
    click.echo(f"{model_file}: {interface.task}, {os.path.getsize(model_file):,} bytes")
    if interface.task == "classification":
        more = ", …" * (len(interface.labels) > _MOST_SHOWN_LABELS)
        click.echo(f"labels: {', '.join(map(repr, interface.labels[:_MOST_SHOWN_LABELS]))}{more}")
    click.echo(f"\n{model.summary()}")
