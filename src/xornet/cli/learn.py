"""The commands for understanding: `explain`, `plot`, `tsp` and `play`."""

import json
import os
from pathlib import Path
from typing import Any

import click

from xornet.cli.inputs import open_model
from xornet.cli.options import choice, sizes_option
from xornet.files import check_writable

_KINDS = ("regions", "hidden", "network", "loss", "confusion", "compare", "training")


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


@click.command()
@click.argument("data", required=False)
@click.option(
    "--row", type=click.IntRange(1), default=1, metavar="N", help="Of DATA, from 1. Default: 1."
)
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
    help="For the weights, if none are given.",
)
@click.option("--format", "form", type=choice("text", "markdown", "json"), default="text")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--separable", is_flag=True, help="Say instead whether one neuron can learn DATA.")
def explain(data: str | None, separable: bool, as_json: bool, form: str, **options: Any) -> None:
    """Show every number of one step of backpropagation.

    DATA is a gate such as xor, a Boolean expression, any other truth table, or a built-in set.
    """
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
        click.echo(json.dumps(as_data) if as_json or form == "json" else "\n".join(lines))
        return
    step = lessons.step(data, **options)
    if as_json or form == "json":
        click.echo(json.dumps(step.as_dict()))
    else:
        click.echo(step.markdown() if form == "markdown" else step)


def _picture(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg", ".gif"):
        raise click.BadParameter("its name must end in .png, .svg or .gif.")
    if path:
        check_writable(path)
    return path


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
