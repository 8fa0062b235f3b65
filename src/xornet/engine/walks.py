"""The tables that lead the product kernel through a layer's inputs."""

import numpy as np

from xornet.graph.layers import Array
from xornet.kernels.methods import Method
from xornet.kernels.product import Walk


def dense_walk(method: Method, operand: Array, channels: int) -> Walk:
    items, steps = len(operand), method.steps(channels)
    runs = [
        (first * method.operand_a_step, first, min(steps - first, method.steps_a_run))
        for first in range(0, steps, method.steps_a_run)
    ]
    rows = np.arange(items)[:, None] * [operand.strides[0] // operand.itemsize, 1]
    return Walk(operand[0], np.array([[0, 1, 0, len(runs)]]), rows, np.array(runs), 1)
