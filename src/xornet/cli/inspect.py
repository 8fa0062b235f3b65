"""The commands that take a saved model: `eval`, `show` and `export`."""

import json
import os
from typing import Any

import click

from xornet.cli.inputs import open_arrays, open_model
from xornet.cli.options import Range, pixels_option, table_options, task_option, threads_option

_MOST_SHOWN = 20


@click.command("eval")
@click.argument("model_file", metavar="MODEL")
@click.argument("data")
@click.option("--json", "as_json", is_flag=True, help="Every figure, for a program to read.")
@task_option
@pixels_option
@table_options
@threads_option
def evaluate(
    model_file: str,
    data: str,
    as_json: bool,
    task: str | None,
    pixels: Range | None,
    threads: int | None,
    **hints: Any,
) -> None:
    """Score MODEL on DATA.

    Where DATA has test rows, as IDX folders and the built-in sets do, it takes those.
    """
    from xornet.data.dataset import Hints
    from xornet.data.sources import is_table
    from xornet.data.targets import fitted_to_targets
    from xornet.evaluation import score, score_table
    from xornet.evaluation.report import details, headline
    from xornet.model import Model

    model = open_model(model_file, threads, task)
    is_rule = False
    if is_table(data):
        scores = score_table(model, data, Hints(**hints))
    else:
        dataset, x = open_arrays(model, [data], pixels)
        if not task:
            interface = fitted_to_targets(model.interface, model.graph, dataset.targets)
            if interface is not model.interface:
                model = Model(model.graph, interface, model.threads)
        scores = score(model, x, dataset.targets, dataset.cares)
        is_rule = dataset.is_truth_table
    if as_json:
        click.echo(json.dumps(scores))
        return
    click.echo(headline(scores))
    # All that matters of a truth table is whether every row is right.
    for line in [] if is_rule else details(scores):
        click.echo(line)


@click.command()
@click.argument("model_file", metavar="MODEL")
def show(model_file: str) -> None:
    """List MODEL's layers, with their precision, bits, bytes and operations."""

    model = open_model(model_file)
    interface = model.interface
    size = f", {os.path.getsize(model_file):,} bytes" if os.path.exists(model_file) else ""
    click.echo(f"{model_file}: {interface.task}{size}")
    lists = {
        "labels": [repr(label) for label in interface.labels if interface.task == "classification"],
        "columns": [
            f"{column.name!r} ({column.kind})"
            for column in interface.columns
            if column.kind != "unused"
        ],
    }
    for title, items in lists.items():
        if items:
            click.echo(
                f"{title}: {', '.join(items[:_MOST_SHOWN])}" + ", …" * (len(items) > _MOST_SHOWN)
            )
    click.echo(f"\n{model.summary()}")


@click.command()
@click.argument("model_file", metavar="MODEL")
@click.option(
    "-o", "--output", required=True, metavar="FILE", help=".c, .h, .py, .js, .onnx or .safetensors."
)
@click.option("--prefix", metavar="NAME", help="Starts every name in C. Default: the file's name.")
@click.option("--qonnx", is_flag=True, help="ONNX with QONNX's quantisers, for its tools.")
@task_option
def export(model_file: str, output: str, prefix: str | None, qonnx: bool, task: str | None) -> None:
    """Write MODEL as one file that runs without xornet."""

    if (
        os.path.exists(output)
        and os.path.exists(model_file)
        and os.path.samefile(output, model_file)
    ):
        raise click.UsageError(f"Exporting to {output} would overwrite the model.")
    open_model(model_file, task=task).export(output, prefix=prefix, qonnx=qonnx)
    click.echo(f"Saved {output} ({os.path.getsize(output):,} bytes)")
