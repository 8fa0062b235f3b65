"""The network and the rows that a picture shows, as users give them."""

import numpy as np
from numpy.typing import ArrayLike

from xornet.data.arrays import as_rows
from xornet.errors import DataError
from xornet.graph.interface import Label
from xornet.graph.layers import Array
from xornet.model import Model
from xornet.network import NeuralNetwork

Network = NeuralNetwork | Model


def model_of(net: Network) -> Model:
    return net.model if isinstance(net, NeuralNetwork) else net


def rows_for(model: Model, X: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    x = as_rows(X, model.graph.input_size, "X", model.interface.image_shape)
    y = np.asarray(y)
    if y.shape[:1] != x.shape[:1]:
        raise DataError(f"y has shape {y.shape}, but X has {len(x)} rows.")
    if y.ndim == 2:
        y = (
            y.argmax(axis=1)
            if model.interface.task == "classification" and y.shape[1] > 1
            else y[:, 0]
        )
    return x, y


def has_label(y: Array, label: Label) -> Array:
    """A folder named 7 holds the class 7."""
    is_text = y.dtype.kind == "U" or isinstance(label, str)
    return y.astype(str) == str(label) if is_text else y == label
