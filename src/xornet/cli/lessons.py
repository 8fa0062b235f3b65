"""What `xornet explain` works out."""

from typing import Any

import click
import numpy as np

from xornet.data.arrays import as_rows
from xornet.data.dataset import Dataset, Hints
from xornet.data.sources import is_table, open_for_training
from xornet.data.targets import encode_targets
from xornet.errors import DataError
from xornet.explain import Separability, Step, explain_step, separability
from xornet.graph.layers import Array
from xornet.network import NeuralNetwork


def _open(data: str | None) -> tuple[Dataset, Array, Array]:
    """With the inputs and the targets as matrices."""
    if data is None:
        raise click.UsageError("Give DATA, such as xor, or both --x and --y.")
    if is_table(data):
        from xornet.data.tables.training import read_table

        dataset = read_table(data, None, (), "logic", Hints())
        assert isinstance(dataset, Dataset)
    else:
        dataset = open_for_training(data)
    interface, y = encode_targets(dataset.targets, "logic" if dataset.is_truth_table else None)
    y = y[:, None] == np.arange(len(interface.labels)) if len(interface.labels) > 2 else y
    return dataset, as_rows(dataset.x, dataset.x.shape[1:]), y.reshape(len(y), -1).astype(float)


def separable(data: str | None) -> list[Separability]:
    """One verdict an output."""
    dataset, x, y = _open(data)
    if not np.isin(y, (0, 1)).all() or x.size > 10**7:
        raise DataError(
            "Separability needs classes or bits for targets, and at most ten million input values."
        )
    verdicts = []
    for targets, cares in zip(
        y.T, np.ones(y.shape, bool).T if dataset.cares is None else dataset.cares.T, strict=True
    ):
        rows = np.flatnonzero(cares) if cares.any() else np.arange(1)
        verdict = separability(x[rows], targets[rows])
        verdicts.append(verdict._replace(conflict=tuple(rows[list(verdict.conflict)].tolist())))
    return verdicts


def step(
    data: str | None,
    row: int,
    x: Any,
    y: Any,
    hidden: list[int] | None,
    weights: Any,
    activation: str,
    loss: str,
    rate: float,
    seed: int,
) -> Step:
    if x is None or y is None:
        _, inputs, targets = _open(data)
        if row > len(inputs):
            raise DataError(f"{data} has {len(inputs)} rows, so there is no row {row}.")
        x = inputs[row - 1] if x is None else x
        y = targets[row - 1] if y is None else y
    if weights and hidden is None:
        hidden = [len(matrix) - 1 for matrix in weights[1:]]
    low, high = min(y, default=0), max(y, default=0)
    # The output keeps the hidden activation where that can reach the targets.
    if low < -1 or high > 1 or activation == "identity":
        output = "identity"
    else:
        output = "tanh" if low < 0 or activation == "tanh" else "sigmoid"
    layers = [len(x), *([2] if hidden is None else hidden), len(y)]
    net = NeuralNetwork(layers, activation, output=output, seed=seed, dtype="float64")
    net.weights = weights or [(matrix / np.abs(matrix).max()).round(1) for matrix in net.weights]
    return explain_step(net, x, y, rate, loss)
