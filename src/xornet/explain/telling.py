"""A step in words and formulas, for a terminal and as Markdown."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xornet.explain.numbers import StepNumbers
from xornet.graph.layers import Array
from xornet.text import aligned

_SLOPES = {
    "sigmoid": "a(1 − a)",
    "tanh": "(1 − a²)",
    "relu": "[z > 0]",
    "elu": "min(1, a + 1)",
    "identity": "1",
    "exp": "a",
}
_LATEX = {
    "½": r"\tfrac12",
    "Σ": r"\sum ",
    "Θ": r"\Theta ",
    "δ": r"\delta ",
    "∂": r"\partial ",
    "η": r"\eta ",
    "·": r"\cdot ",
    "−": "-",
    "²": "^2",
    "←": r"\leftarrow ",
}
_LATEX |= {
    name: rf"\operatorname{{{name}}}"
    for name in ("sigmoid", "tanh", "softmax", "identity", "relu", "exp", "ln ", "min")
}


class _Section(NamedTuple):
    title: str
    formulas: list[str]
    table: list[list[str]]


def _number(value: float) -> str:
    return f"{value + 0.0:.6f}" if 1e-4 <= abs(value) < 1e6 or not value else f"{value:.3e}"


def _written_out(inputs: Array, weights: Array, start: str = "") -> str:
    if len(inputs) > 4:
        return ""
    terms = [f"{weight:.4g}×{value:.4g}" for value, weight in zip(inputs, weights, strict=True)]
    return " + ".join([start, *terms] if start else terms).replace("+ -", "- ")


def _sections(step: StepNumbers) -> Iterator[_Section]:
    below, last = step.x, step.layers[-1]
    for number, layer in enumerate(step.layers, 1):
        rows = [
            [str(j + 1), _written_out(below, theta[1:], f"{theta[0]:.4g}"), _number(z), _number(a)]
            for j, (theta, z, a) in enumerate(zip(layer.weights.T, layer.z, layer.a, strict=True))
        ]
        formulas = [
            f"z_j = Θ_0j + Σ_i Θ_ij·{'x' if number == 1 else 'a'}_i",
            f"a = {layer.activation}(z)",
        ]
        yield _Section(
            f"Forward through layer {number}", formulas, [["neuron j", "sum", "z", "a"], *rows]
        )
        below = layer.a
    error, delta = _output_formulas(step.loss, last.activation)
    rows = [
        [str(j + 1), *map(_number, values)]
        for j, values in enumerate(zip(step.y, last.a, last.delta, strict=True))
    ]
    yield _Section(
        "Error, and the output's deltas",
        [f"E = {error} = {_number(step.error)}", f"δ = ∂E/∂z = {delta}"],
        [["neuron j", "y", "a", "δ"], *rows],
    )
    for number in range(len(step.layers) - 1, 0, -1):
        layer, above = step.layers[number - 1 : number + 1]
        rows = [
            [str(j + 1), _written_out(above.delta, theta), _number(a), _number(delta)]
            for j, (theta, a, delta) in enumerate(
                zip(above.weights[1:], layer.a, layer.delta, strict=True)
            )
        ]
        yield _Section(
            f"Backward into layer {number}",
            [f"δ_j = {_SLOPES[layer.activation]}·Σ_k Θ_jk·δ_k"],
            [["neuron j", "sum", "a", "δ"], *rows],
        )
    for number, layer in enumerate(step.layers, 1):
        columns = {
            "Θ": layer.weights,
            "∂E/∂Θ": layer.gradient,
            "finite difference": layer.finite_difference,
            "new Θ": layer.new_weights,
        }
        shown = {name: values for name, values in columns.items() if values is not None}
        rows = [
            [f"{i or 'bias'} → {j + 1}", *(_number(values.item(i, j)) for values in shown.values())]
            for i, j in np.ndindex(layer.weights.shape)
        ]
        formulas = [f"∂E/∂Θ_ij = {'x' if number == 1 else 'a'}_i·δ_j", "Θ ← Θ − η·∂E/∂Θ"]
        yield _Section(f"Update of layer {number}", formulas, [["i → j", *shown], *rows])


def _output_formulas(loss: str, activation: str) -> tuple[str, str]:
    if loss == "squared":
        return (
            "½Σ(y − a)²",
            "a·((a − y) − Σ a(a − y))"
            if activation == "softmax"
            else f"(a − y)·{_SLOPES[activation]}",
        )
    errors = {
        "softmax": "−Σ y ln a",
        "sigmoid": "−Σ(y ln a + (1 − y) ln (1 − a))",
        "tanh": "−½Σ((1 + y) ln ((1 + a)/2) + (1 − y) ln ((1 − a)/2))",
        "exp": "Σ(y ln (y/a) − y + a)",
    }
    return errors[activation], "a − y"


def _opening(step: StepNumbers) -> str:
    sizes = "-".join(map(str, [len(step.x), *(len(layer.a) for layer in step.layers)]))
    x, y = (
        ", ".join(f"{value:g}" for value in values[:20]) + ", …" * (len(values) > 20)
        for values in (step.x, step.y)
    )
    return (
        f"One step of a {sizes} network on x = ({x}) with target y = ({y}), "
        f"at rate η = {step.learning_rate:g}."
    )


def _closing(step: StepNumbers) -> str:
    gaps = [
        np.abs(layer.gradient - layer.finite_difference).max()
        for layer in step.layers
        if layer.finite_difference is not None
    ]
    check = f" Gradients and finite differences differ by {max(gaps):.0e} at most." if gaps else ""
    return f"On this row E goes from {_number(step.error)} to {_number(step.new_error)}.{check}"


def as_text(step: StepNumbers) -> str:
    parts = [_opening(step)]
    for title, formulas, table in _sections(step):
        body = "\n".join(
            [
                ",   ".join(formulas),
                aligned(table, right=range(2 - title.startswith(("Update", "Error")), 5)),
            ]
        )
        parts.append(title + "\n  " + body.replace("\n", "\n  "))
    return "\n\n".join([*parts, _closing(step)])


def _latex(formula: str) -> str:
    for plain, written in _LATEX.items():
        formula = formula.replace(plain, written)
    for index in "0j", "ij", "jk":
        formula = formula.replace(f"_{index}", f"_{{{index}}}")
    return formula


def as_markdown(step: StepNumbers) -> str:
    parts = [_opening(step)]
    for title, formulas, (header, *rows) in _sections(step):
        table = "\n".join(
            f"| {' | '.join(row)} |" for row in (header, ["---:"] * len(header), *rows)
        )
        parts += f"### {title}", "$$" + r",\qquad ".join(map(_latex, formulas)) + "$$", table
    return "\n\n".join([*parts, _closing(step)])
