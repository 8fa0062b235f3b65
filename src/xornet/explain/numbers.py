"""The numbers of one step of gradient descent."""

from dataclasses import dataclass

from xornet.graph.layers import Array


@dataclass(frozen=True)
class LayerStep:
    activation: str
    weights: Array
    z: Array
    a: Array
    delta: Array
    """∂E/∂z."""
    gradient: Array
    finite_difference: Array | None
    new_weights: Array


@dataclass(frozen=True)
class StepNumbers:
    x: Array
    y: Array
    loss: str
    learning_rate: float
    error: float
    new_error: float
    layers: list[LayerStep]
