"""How examples reach the kernels."""

import math
from typing import Any

import numpy as np

from xornet.errors import DataError
from xornet.kernels.jit.variables import Slot
from xornet.kernels.training.sparse import SparseRows
from xornet.training.architecture import Architecture
from xornet.training.examples import Examples


def format_of(examples: Examples) -> tuple[Any, ...]:
    """All that is fixed when a program is set up. Examples of one format can share programs."""
    x, y, weights = examples.x, examples.y, examples.weights
    return (
        x.shape[1:],
        y.shape[1:],
        examples.outputs,
        x.dtype,
        y.dtype,
        () if isinstance(x, np.ndarray) else (x.indices.dtype, x.indptr.dtype),
        () if weights is None else (weights.dtype,),
        examples.x_scaling,
        examples.y_scaling,
        examples.ramps,
    )


class Feed:
    """The slots through which a program reads examples of one format, and may write its outputs."""

    def __init__(
        self, architecture: Architecture, like: Examples, with_outputs: bool = False
    ) -> None:
        self._inputs, self._outputs = architecture.sizes[0], architecture.sizes[-1]
        inputs, outputs, self.ramps = like.x.shape[1], self._outputs, like.ramps
        self._check_widths(like)
        self._format = format_of(like)
        self.is_sparse = not isinstance(like.x, np.ndarray)
        self.x = (
            SparseRows.like(like.x, inputs) if self.is_sparse else Slot("X", like.x.dtype, inputs)
        )
        self.classes = outputs if like.has_classes else None
        self.y = Slot("y", like.y.dtype, 1 if like.has_classes else outputs)
        self.weights = None if like.weights is None else Slot("sample_weight", like.weights.dtype)
        self.x_scaling, self.y_scaling = like.x_scaling, like.y_scaling
        self._bound: Examples | None = None
        self._rows, self.outputs = 0, None
        if with_outputs:
            self.outputs = Slot("The output", architecture.dtype, outputs, is_writable=True)

    def _check_widths(self, examples: Examples) -> None:
        inputs = len(examples.ramps) if examples.ramps else math.prod(examples.x.shape[1:])
        if inputs != self._inputs:
            raise DataError(f"X has {inputs} columns, but the network has {self._inputs} inputs.")
        outputs = examples.outputs if examples.has_classes else math.prod(examples.y.shape[1:])
        if not outputs == examples.outputs == self._outputs:
            raise DataError(f"y is for {outputs} outputs, but the network has {self._outputs}.")

    def check_format(self, examples: Examples) -> None:
        if format_of(examples) != self._format:
            self._check_widths(examples)
            raise DataError(
                "These examples differ from the trainer's first in their types, scalings or weights."
            )

    def bind(self, examples: Examples, outputs: Any, output_rows: int) -> int:
        """Point every slot at its array. Returns the number of rows that an order may pick from."""
        if self.outputs:
            self.outputs.bind(outputs, output_rows)
        # The slots keep dense arrays as they were checked, but sparse indices can change in place.
        if examples is not self._bound or self.is_sparse:
            self._bound = None
            self._rows = rows = examples.x.shape[0]
            self.x.bind(examples.x, rows)
            self.y.bind(examples.y, rows, self.classes)
            if self.weights:
                assert examples.weights is not None
                self.weights.bind(examples.weights, rows)
            self._bound = examples
        return self._rows
