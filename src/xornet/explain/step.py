"""One step of gradient descent on one row, with the numbers that the trainer itself computed."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xornet.errors import SettingError
from xornet.explain import telling
from xornet.explain.numbers import LayerStep, StepNumbers
from xornet.graph.layers import Array
from xornet.network import NeuralNetwork
from xornet.training.architecture import Architecture, Parameters
from xornet.training.examples import Examples
from xornet.training.settings import Settings
from xornet.training.state import State
from xornet.training.trainer import Trainer

MOST_WEIGHTS = 5_000
_NUDGE = 1e-6


@dataclass(frozen=True)
class Step(StepNumbers):
    """`str` gives it for a terminal."""

    def __str__(self) -> str:
        return telling.as_text(self)

    def markdown(self) -> str:
        return telling.as_markdown(self)

    _repr_markdown_ = markdown

    def as_dict(self) -> dict[str, Any]:
        """Of plain lists and numbers, for JSON."""
        return dataclasses.asdict(
            self,
            dict_factory=lambda items: {
                key: v.tolist() if isinstance(v, np.ndarray) else v for key, v in items
            },
        )


def explain_step(
    net: NeuralNetwork,
    x: ArrayLike,
    y: ArrayLike,
    learning_rate: float = 0.5,
    loss: str = "squared",
    *,
    check: bool = True,
) -> Step:
    """What one step on the row `x` with target `y` would do, in float64. The network is not changed.

    `check` also measures each gradient by finite differences.
    """
    if net.precision != "float":
        raise SettingError(
            "A network of few bits learns from batches, through batch norm: explain a float one."
        )
    architecture = Architecture(tuple(net.layers), net.activation, net.output, "float", "float64")
    weights = architecture.checked(net.weights)
    if check and sum(matrix.size for matrix in weights) > MOST_WEIGHTS:
        raise SettingError(
            f"A step of over {MOST_WEIGHTS:,} weights is too long to read: explain a smaller network."
        )
    examples = Examples.checked([np.ravel(x)], np.ravel(y), net.layers[0], net.layers[-1])
    settings = Settings(1, 1, "sgd", learning_rate, loss, threads=1).completed(
        architecture, examples
    )
    parameters = Parameters(weights, [None] * len(weights))
    rates = np.array([learning_rate], float)

    def stepped(rule: str) -> tuple[Trainer, float]:
        trainer = Trainer(State.of(architecture, rule, parameters), examples, settings, seed=0)
        return trainer, float(trainer.train(rates)[0])

    looking, error = stepped("gradient")
    moving, _ = stepped("sgd")
    values = [[array[0].copy() for array in layer] for layer in looking.last_batch()]
    gradients = looking.state.parameters(1).weights
    slopes = [
        _finite_differences(looking, parameters, matrix) if check else None for matrix in weights
    ]
    names = [*[net.activation] * (len(weights) - 1), net.output]
    parts = zip(
        names, weights, values, gradients, slopes, moving.state.parameters().weights, strict=True
    )
    layers = [
        LayerStep(name, matrix, z, a, delta, *rest) for name, matrix, (z, a, delta), *rest in parts
    ]
    new_error = moving.assess(examples, examples.rows).loss
    return Step(
        examples.x[0].astype(float),
        examples.targets(examples.rows)[0],
        loss,
        float(learning_rate),
        error,
        new_error,
        layers,
    )


def _finite_differences(trainer: Trainer, parameters: Parameters, matrix: Array) -> Array:
    slopes = np.zeros_like(matrix)
    for at, value in np.ndenumerate(matrix.copy()):
        for side in 1, -1:
            matrix[at] = value + side * _NUDGE
            trainer.state.write(parameters)
            slopes[at] += (
                side * trainer.assess(trainer.examples, trainer.examples.rows).loss / (2 * _NUDGE)
            )
        matrix[at] = value
    return slopes
