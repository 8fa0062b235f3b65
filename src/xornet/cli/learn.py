"""The commands for understanding: `explain`, `plot`, `tsp` and `play`."""

import json
import os
from collections.abc import Container
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from xornet.cli.inputs import open_model
from xornet.cli.options import choice, sizes_option, table_options, task_option, threads_option
from xornet.files import check_writable

_KINDS = ("regions", "hidden", "network", "loss", "confusion", "compare", "training")
_STEP_OPTIONS = ("x", "y", "hidden", "weights", "activation", "loss", "rate", "separable")


def _numbers(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> list[float] | None:
    try:
        return (
            None
            if text is None
            else [float(part) for part in text.strip("[]()").replace(",", " ").split()]
        )
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers such as 0.05,0.1.") from None


def _matrices(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    try:
        matrices = text and json.loads(Path(text).read_bytes() if os.path.isfile(text) else text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is neither a file nor JSON ({error}).") from None
    is_nested = (
        isinstance(matrices, list)
        and matrices
        and all(isinstance(m, list) and len(m) > 1 for m in matrices)
    )
    if text and not is_nested:
        raise click.BadParameter(
            "give a list of matrices, one a layer, each with its bias row first."
        )
    return matrices


def _picture(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg", ".gif"):
        raise click.BadParameter("its name must end in .png, .svg or .gif.")
    if path:
        check_writable(path)
    return path


@click.command()
@click.argument("sources", metavar="[MODEL] [DATA]", nargs=-1)
@click.option(
    "--row", type=click.IntRange(1), metavar="N", help="Of DATA, from 1. Default for a step: 1."
)
@click.option(
    "-o",
    "--output",
    type=Path,
    callback=_picture,
    metavar="FILE",
    help="With MODEL, draw the bars: .png or .svg.",
)
@task_option
@table_options
@threads_option
@click.option("--x", callback=_numbers, metavar="X,X", help="The inputs, in place of DATA.")
@click.option("--y", callback=_numbers, metavar="Y,Y", help="The targets, in place of DATA.")
@sizes_option
@click.option(
    "--weights",
    callback=_matrices,
    metavar="JSON",
    help="Or a file of it: a matrix a layer, bias row first.",
)
@click.option(
    "--activation",
    type=choice("sigmoid", "tanh", "relu", "elu", "identity"),
    default="sigmoid",
    help="Default: sigmoid.",
)
@click.option(
    "--loss", type=choice("squared", "cross-entropy"), default="squared", help="Default: squared."
)
@click.option("--rate", "--learning-rate", "rate", type=float, default=0.5, help="Default: 0.5.")
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="For the sample of rows, or for a step's weights if none are given.",
)
@click.option("--format", "form", type=choice("text", "markdown", "json"), default="text")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--separable", is_flag=True, help="Say instead whether one neuron can learn DATA.")
def explain(sources: tuple[str, ...], as_json: bool, form: str, **options: Any) -> None:
    """Say which columns MODEL relies on, or show one step of backpropagation.

    With MODEL and DATA: each column's importance or, with --row, its part in that row's prediction.

    With DATA alone: every number of one step. DATA is then a gate such as xor, a Boolean expression,
    any other truth table, or a built-in set.
    """
    form = "json" if as_json else form
    shared = {name: options.pop(name) for name in ("row", "seed")}
    of_step = {name: options.pop(name) for name in _STEP_OPTIONS}
    if len(sources) > 2:
        raise click.UsageError("Give MODEL and DATA, or DATA alone. Put an expression in quotes.")
    if len(sources) == 2:
        from xornet.cli import attribution

        _refuse_given(of_step, "is for a step of backpropagation, which takes no MODEL")
        if form == "markdown":
            raise click.UsageError("With MODEL, the format is text or json.")
        attribution.explain(sources[0], sources[1], form == "json", **shared, **options)
        return
    data = sources[0] if sources else None
    if data and data.lower().endswith((".safetensors", ".onnx")):
        raise click.UsageError(f"A model is explained on data: xornet explain {data} DATA.")
    _refuse_given(options, "needs both MODEL and DATA")
    _explain_step(data, form, row=shared["row"] or 1, seed=shared["seed"], **of_step)


def _refuse_given(names: Container[str], problem: str) -> None:
    context = click.get_current_context()
    for parameter in context.command.params:
        name = parameter.name or ""
        if name in names and context.get_parameter_source(name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"{parameter.opts[0]} {problem}.")


def _explain_step(data: str | None, form: str, separable: bool, **options: Any) -> None:
    from xornet.cli import lessons

    if separable:
        verdicts = lessons.separable(data)
        lines = [
            f"Output {at}: " * (len(verdicts) > 1) + str(v) for at, v in enumerate(verdicts, 1)
        ]
        as_data = [
            {
                "separable": bool(v),
                "weights": v.weights if v.weights is None else v.weights.tolist(),
                "rows": [row + 1 for row in v.conflict],
            }
            for v in verdicts
        ]
        click.echo(json.dumps(as_data) if form == "json" else "\n".join(lines))
        return
    step = lessons.step(data, **options)
    if form == "json":
        click.echo(json.dumps(step.as_dict()))
    else:
        click.echo(step.markdown() if form == "markdown" else step)


@click.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("data", required=False)
@click.option(
    "-o",
    "--output",
    type=Path,
    callback=_picture,
    required=True,
    metavar="FILE",
    help=".png, .svg or .gif.",
)
@click.option(
    "--kind",
    "kinds",
    type=choice(*_KINDS),
    multiple=True,
    help="Default: all that suit; for a GIF, training.",
)
def plot(model_file: str, data: str | None, output: Path, kinds: tuple[str, ...]) -> None:
    """Draw MODEL, with DATA if given.

    The kinds compare and training train new networks on DATA: smaller and larger ones than MODEL, or
    one of its shape.
    """
    from xornet.cli import pictures

    pictures.draw(open_model(model_file), data, kinds, output)
    click.echo(f"Saved {output}")


@click.command()
@click.argument("file")
@click.option("--json", "as_json", is_flag=True, help="Keys: tour, network_length and length.")
@click.option(
    "-o",
    "--output",
    "--plot",
    type=Path,
    callback=_picture,
    metavar="FILE",
    help="Draw the tour: .png or .svg.",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N")
def tsp(file: str, as_json: bool, output: Path | None, seed: int) -> None:
    """Find a short tour with a Hopfield–Tank network.

    FILE is a TSPLIB file or a table of coordinates, with at most 200 cities. This shows what such a
    network can do; dedicated solvers find shorter tours, and sooner.
    """
    from xornet.hopfield import read_cities, solve_tsp

    distances, places, fixed_edges = read_cities(file)
    if output and places is None:
        raise click.UsageError(f"{file} has distances but no places to draw.")
    cities, *lengths = solve_tsp(distances, seed, fixed_edges)
    length, network_length = (
        int(value) if value.is_integer() else round(value, 6) for value in lengths
    )
    tour = [city + 1 for city in cities]
    if as_json:
        text = json.dumps({"tour": tour, "network_length": network_length, "length": length})
    else:
        text = (
            f"Tour: {' '.join(map(str, tour))}\nLength: "
            f"{network_length} by the network, {length} after 2-opt and Or-opt"
        )
    try:
        click.echo(text)
    finally:
        if output:
            from xornet.cli import pictures

            pictures.draw_tour(places, cities, length, output)


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 8642, or else a free one."
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def play(port: int | None, no_browser: bool) -> None:
    """Watch a network learn in the browser. Only this machine can connect."""
    import threading
    import webbrowser

    from xornet.playground.server import serve

    def announce(address: str) -> None:
        click.echo(f"The playground is at {address} (Ctrl-C stops it)")
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve(port, announce)
