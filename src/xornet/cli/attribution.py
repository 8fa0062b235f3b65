"""What `xornet explain MODEL DATA` works out."""

import json
from pathlib import Path

import click

from xornet.attribution.importance import Importance
from xornet.attribution.shapley import Contributions
from xornet.cli.inputs import open_model
from xornet.cli.output import remark
from xornet.data.dataset import Hints


def explain(
    model_file: str,
    data: str,
    as_json: bool,
    row: int | None,
    seed: int,
    output: Path | None,
    task: str | None,
    threads: int | None,
    **hints: str | None,
) -> None:
    if output and output.suffix.lower() == ".gif":
        raise click.UsageError("The chart's name must end in .png or .svg.")
    model = open_model(model_file, threads, task)
    result: Importance | Contributions
    if row is None:
        result = model.importance(data, seed=seed, hints=Hints(**hints))
    else:
        result = model.contributions(data, row - 1, seed=seed, hints=Hints(**hints))
        if not result.is_exact:
            remark("With this many columns and rows, the shares are estimates. Their sum is exact.")
    if output:
        from xornet.cli import pictures

        pictures.draw_charts(result.charts(), output)
        remark(f"Saved {output}")
    click.echo(json.dumps(result.as_dict()) if as_json else str(result))
