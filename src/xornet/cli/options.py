"""The options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Range = tuple[float, float]


def _range(context: click.Context, parameter: click.Parameter, text: str | None) -> Range | None:
    try:
        low, high = map(float, text.split(",")) if text else (0, 1)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not two numbers such as -1,1.") from None
    return (low, high) if text else None


pixels_option = click.option(
    "--pixels",
    callback=_range,
    metavar="LOW,HIGH",
    help="What pixel values 0 and 255 become. Default for an imported model: 0,1.",
)


def table_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--dates",
            type=click.Choice(["dmy", "mdy"]),
            help="For a table: day first, or month first.",
        ),
        click.option("--sheet", metavar="NAME", help="For a workbook. Default: its largest sheet."),
        click.option(
            "--encoding", metavar="NAME", help="For a table that is not in UTF or Windows-1252."
        ),
    ):
        command = option(command)
    return command


threads_option = click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="Default: one for each usable CPU."
)


def _sizes(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> list[int] | None:
    if text is None or text.strip().lower() in ("", "0", "none"):
        return None if text is None else []
    try:
        return [int(size) for size in text.strip("[]()").replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of sizes such as 64,64.") from None


sizes_option = click.option(
    "--hidden", callback=_sizes, metavar="N,N", help="Hidden layer sizes; 0 for none."
)


def choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


task_option = click.option(
    "--task",
    type=choice("classification", "regression", "logic"),
    help="What the outputs of an imported model are, where its file does not show that.",
)
