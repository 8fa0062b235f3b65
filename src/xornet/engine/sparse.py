"""A dense layer on inputs in compressed sparse rows."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xornet.graph.layers import Array, Weighted
from xornet.kernels.jit.memory import allocate, copied, to_panels
from xornet.kernels.tiles import tiling_for
from xornet.kernels.training.matmul import Activate
from xornet.kernels.training.sparse import SparseBatch, SparseRows, multiply_sparse


class SparseDense:
    def __init__(self, layer: Weighted, dtype: DTypeLike) -> None:
        weights = layer.plain_weights()
        self._inputs, self._outputs = weights.shape
        self._shape = tiling_for(np.dtype(dtype), self._outputs).single
        bias = np.zeros(self._outputs, dtype) if layer.bias is None else layer.bias
        self._panels = to_panels(np.vstack([bias, weights]), self._shape.columns, dtype)

    def run(self, x: Any) -> Array:
        """`x` is a CSR matrix whose arrays are contiguous."""
        rows, panels = x.shape[0], len(self._panels)
        inputs = SparseRows.like(x, self._inputs)
        inputs.bind(x, rows)
        sums = allocate((rows, panels * self._shape.columns), self._panels.dtype, zeroed=False)
        batch = SparseBatch(inputs, copied(np.arange(rows), np.int64), rows, 1)
        multiply_sparse(self._shape, batch, self._panels, Activate("identity", sums), panels)()
        return sums[:, : self._outputs]
