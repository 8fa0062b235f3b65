"""Why a network did not learn its data, and what to change."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xornet.graph.layers import Activation, Array
from xornet.training.architecture import Architecture, Parameters
from xornet.training.examples import Examples
from xornet.training.fit import History
from xornet.training.separability import separability
from xornet.training.settings import default_rate

_POOR = 0.9
"""Of the loss of a constant answer: data with noise counts as not learned above this."""


class Finding(NamedTuple):
    name: str
    """"contradictory rows", "not separable", "unscaled inputs", "rate too high", "rate too low",
    "identical units", "dead units", "saturation", "unfinished" or "local minimum"."""
    cause: str
    cure: str

    def __str__(self) -> str:
        return f"{self.cause}: {self.cure}."


@dataclass(frozen=True, eq=False)
class Case:
    architecture: Architecture
    parameters: Parameters
    examples: Examples
    rows: Array
    history: History

    @cached_property
    def hidden(self) -> list[Array]:
        """Each hidden layer's activations."""
        graph = self.architecture.graph(self.parameters, self.examples.x_scaling)
        values = graph.values(self.examples.x[self.rows[:: len(self.rows) // 4096 + 1]])
        found = [
            values[at] for at in range(1, len(values)) if isinstance(graph.layer(at), Activation)
        ]
        return found[: len(self.architecture.sizes) - 2] if not self.architecture.is_linear else []


def diagnose(case: Case, loss: float, outputs: Array, baseline: float) -> list[Finding]:
    """The likeliest cause first; nothing if the network has learned."""
    examples = case.examples
    if examples.looks_like_rule:
        misses = np.abs(outputs - examples.targets(case.rows)) * examples.cares(case.rows)
        is_unsure = misses.max() > 0.46 * (np.ptp(examples.levels or examples.target_range) or 1)
        has_failed = examples.wrong(case.rows, outputs).any() or is_unsure
    else:
        is_line = case.architecture.is_linear and examples.has_two_levels
        has_failed = not loss <= (0.75 if is_line else _POOR) * baseline
    if not has_failed:
        return []
    return (
        list(_of_the_data(case))
        or [*_of_the_settings(case), *_of_the_neurons(case)]
        or [_of_the_course(case, outputs)]
    )


def _of_the_data(case: Case) -> Iterator[Finding]:
    examples, sizes = case.examples, case.architecture.sizes
    if examples.has_two_levels and examples.contradiction:
        first, second = examples.contradiction
        cause = f"Rows {first + 1} and {second + 1} have the same inputs and different targets"
        yield Finding(
            "contradictory rows", cause, "correct one, or add an input that tells them apart"
        )
    elif case.architecture.is_linear and examples.has_two_levels and not _is_separable(examples):
        cure = f"add a hidden layer, as in {[sizes[0], 8, sizes[-1]]}"
        cure = (
            cure
            if len(sizes) == 2
            else 'layers of identity activations are still one line, so use activation="tanh"'
        )
        yield Finding(
            "not separable",
            "No line separates the rows, and this network can only draw a line",
            cure,
        )


def _is_separable(examples: Examples) -> bool:
    """False is a proof: it holds for a sample of the rows."""
    rows = examples.sample(512)
    x = examples.x[rows]
    is_yes = examples.targets(rows) > sum(examples.target_range) / 2
    counts = np.broadcast_to(examples.cares(rows), is_yes.shape)
    if examples.has_classes:
        first = is_yes[:, is_yes[0].argmax(), None]
        counts = first | is_yes
        is_yes = np.broadcast_to(first, is_yes.shape)
    return all(
        separability(x[keep], y[keep])
        for y, keep in zip(is_yes.T[:16], counts.T, strict=False)
        if keep.any()
    )


def _of_the_settings(case: Case) -> Iterator[Finding]:
    examples, settings = case.examples, case.history.settings
    sizes = np.abs(examples.x[case.rows]).max(axis=0).astype(float)
    if (
        not examples.x_scaling
        and not case.architecture.layers[0].is_normalised
        and not 0.02 < sizes.max() < 50
    ):
        cause = (
            f"The inputs are not scaled: column {sizes.argmax() + 1}, "
            f"the largest, reaches {sizes.max():g}"
        )
        yield Finding(
            "unscaled inputs", cause, "subtract each column's mean and divide by its deviation"
        )
    if settings and settings.learning_rate is not None:
        rate = settings.learning_rate
        usual = default_rate(case.architecture, settings.optimizer, examples.looks_like_rule)
        if not usual / 30 < rate < usual * 20:
            way = "high" if rate > usual else "low"
            yield Finding(
                f"rate too {way}", f"The learning rate {rate:g} is too {way}", f"try {usual:g}"
            )


def _of_the_neurons(case: Case) -> Iterator[Finding]:
    activation = case.architecture.layers[0].activation
    for number, a in enumerate(case.hidden, 1):
        dead = int((a == 0).all(axis=0).sum())
        if activation == "relu" and dead >= a.shape[1] / 2:
            cause = (
                f"{dead} of the {a.shape[1]} ReLUs in hidden layer {number} are dead: "
                "they give 0 on every row, so they get no gradient"
            )
            yield Finding(
                "dead units",
                cause,
                'start from other weights with a lower rate, or use "tanh" or "elu"',
            )
        elif a.shape[1] > 1 and np.abs(a - a[:, :1]).max() < 1e-6:
            cause = (
                f"The units of hidden layer {number} are identical, "
                "so they get the same gradient and stay so"
            )
            yield Finding("identical units", cause, "start from random weights, not equal ones")
        elif (
            activation in ("tanh", "sigmoid")
            and (np.abs(a if activation == "tanh" else 2 * a - 1) > 0.9999).mean() > 0.9
        ):
            cause = (
                f"Hidden layer {number} is saturated: "
                f"its {activation} is flat on nearly every row, so no gradient passes"
            )
            yield Finding("saturation", cause, "start from smaller weights")


def _of_the_course(case: Case, outputs: Array) -> Finding:
    history, examples = case.history, case.examples
    recent = history.loss[len(history.loss) * 3 // 4 :]
    if len(history.loss) < 20 or recent[-1] < 0.97 * recent[0]:
        return Finding("unfinished", "The loss has not yet settled", "train for more epochs")
    if case.architecture.is_linear:
        return Finding(
            "not separable",
            "This network is linear in its inputs",
            "add a hidden layer with a tanh or relu activation",
        )
    if history.restarts:
        doubt = (
            ""
            if examples.looks_like_rule
            else ", or check that the inputs say something about the targets"
        )
        cause = f"It stalled from all {history.restarts + 1} starts, so it is probably too small"
        return Finding("local minimum", cause, f"add hidden neurons{doubt}")
    halves = int((np.abs(outputs - sum(examples.target_range) / 2) < 0.1).all(axis=1).sum())
    sign = (
        f", with {halves} rows stuck halfway between no and yes"
        if halves and examples.looks_like_rule
        else ""
    )
    cure = "start again from other weights, or add hidden neurons"
    if history.settings and (history.settings.weight_decay or history.settings.dropout):
        cure = f"lower the weight decay or dropout, {cure}"
    return Finding("local minimum", f"The loss has stopped falling in a local minimum{sign}", cure)
