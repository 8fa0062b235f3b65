"""`xornet train`."""

import itertools
import os
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from xornet.cli.options import choice, sizes_option, table_options, threads_option
from xornet.cli.output import ProgressReport, remark
from xornet.data.tables.names import split_names
from xornet.errors import XornetError
from xornet.files import check_model_name, check_writable
from xornet.precision import CHOICES, PRECISIONS
from xornet.signals import signals_deferred


def _names(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [name for text in texts for name in split_names(text)]


def _precision(context: click.Context, parameter: click.Parameter, text: str) -> str:
    if text.lower() not in PRECISIONS:
        raise click.BadParameter(f"{text!r} is not one of {CHOICES}.")
    return text.lower()


@click.command()
@click.argument("data")
@click.option(
    "--target",
    metavar="COL,COL",
    help="For a table: the column or columns to predict, by name or number from 1.",
)
@click.option(
    "--ignore",
    callback=_names,
    multiple=True,
    metavar="COL,COL",
    help="For a table: columns to leave out.",
)
@click.option(
    "--categories",
    callback=_names,
    multiple=True,
    metavar="COL,COL",
    help="For a table: columns to read as categories.",
)
@click.option("--weight", metavar="COL", help="For a table: how much each row counts.")
@click.option(
    "--group", metavar="COL", help="For a table: hold out whole groups, such as patients."
)
@click.option("--time", metavar="COL", help="For a table: hold out the latest rows.")
@click.option("--test", metavar="FILE", help="For a table: score the model on this one.")
@sizes_option
@click.option(
    "--arch",
    type=choice("convnet", "vgg-small", "bireal18"),
    help="A convolutional network, trained in PyTorch.",
)
@click.option(
    "--precision",
    callback=_precision,
    default="float",
    metavar="NAME",
    help=f"One of {CHOICES}. Default: float.",
)
@click.option(
    "--task",
    type=choice("classification", "regression", "logic"),
    help="Default: from the targets.",
)
@click.option(
    "--activation",
    type=choice("relu", "elu", "tanh", "sigmoid", "identity"),
    help="Of the hidden layers.",
)
@click.option("--epochs", type=click.IntRange(1), metavar="N", help="Passes over the data.")
@click.option("--batch-size", type=click.IntRange(1), metavar="N", help="Rows in each step.")
@click.option("--learning-rate", type=float, metavar="RATE", help="Adam's rate at the start.")
@click.option("--image-size", type=click.IntRange(1), metavar="N", help="Scale image files to N×N.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Default: 0.")
@table_options
@threads_option
@click.option(
    "-o", "--output", type=Path, metavar="FILE", help="Default: a free name in this folder."
)
def train(data: str, output: Path | None, **options: Any) -> None:
    """Train a network on DATA, score it and save it.

    DATA is a table (CSV, TSV, xlsx, Parquet; - for standard input) with --target. Or it is an
    .npz file with x and y, a folder of IDX files as MNIST's, a folder with a sub-folder of
    images for each class, or a built-in set: xor, xnor, and, nand, or, nor, not, spiral, circles,
    moons or digits. Or it is a truth table: "A ^ B", parity:N, majority:N, a .pla file, or a
    CSV with every row of 0 and 1. Options left out are chosen from it.
    """
    target = output or _default_name(data)
    # Of the processes that torchrun starts, only the first reports and saves.
    is_leader = os.environ.get("RANK", "0") == "0"
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not options["arch"]:
        raise click.UsageError(
            "Only --arch networks train across processes; dense ones use threads."
        )
    check_model_name(target)
    if is_leader:
        check_writable(output or _free_name(target))
    for source in filter(None, [data, options["test"]]):
        if output and output.exists() and os.path.exists(source) and output.samefile(source):
            raise click.UsageError(f"Saving to {output} would overwrite the data.")

    from xornet import workflow
    from xornet.workflow.job import Options

    with closing(ProgressReport()) as report:
        job = workflow.start(data, Options(**options), report if is_leader else None, target)
        if not is_leader:
            job.run()
            return
        remark("\n".join(job.describe()))
        start, saved = time.perf_counter(), None
        try:
            job.run()
            seconds = time.perf_counter() - start
            # Scoring and printing can fail or block, so the model is saved first.
            with signals_deferred():
                model = job.model()
                if not (failure := job.failure(model)):
                    model.save(path := output or _free_name(target))
                    saved = path
                    job.finish()
        except XornetError:
            raise
        except BaseException:
            if job.has_stepped and not saved:
                with signals_deferred():
                    path = _free_name(target.with_stem(f"{target.stem}-interrupted"))
                    job.model().save(path)
                saved = path
                remark("Interrupted; keeping the best model so far.")
            if saved:
                report.close()
                _announce(saved)
            raise
    try:
        remark(job.account(seconds))
        click.echo(job.verdict(model))
    finally:
        if saved:
            _announce(saved)
    if failure:
        raise click.ClickException(failure)


def _default_name(data: str) -> Path:
    stem = (
        Path(os.path.abspath(data.removesuffix(".gz"))).stem
        if os.path.exists(data)
        else data.replace(":", "")
    )
    return Path(
        f"{stem if (os.path.exists(data) and stem) or stem.isalnum() else 'model'}.safetensors"
    )


def _free_name(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not os.path.lexists(name))


def _announce(path: Path) -> None:
    click.echo(f"Saved {path} ({path.stat().st_size:,} bytes)")
