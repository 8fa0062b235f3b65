"""An estimator's weights, which live in the trainer's state unless a user has taken them out."""

import threading
from typing import Any

import numpy as np

from xornet.engine.sparse import SparseDense
from xornet.graph.graph import Graph
from xornet.graph.interface import Interface
from xornet.graph.layers import Array, Weighted
from xornet.model import Model
from xornet.training.architecture import Parameters
from xornet.training.examples import Examples
from xornet.training.state import State
from xornet.training.trainer import Trainer

_FEW_ROWS, _FEW_CALLS = 256, 3


class Weights:
    def __init__(self, state: State, interface: Interface, threads: int | None) -> None:
        self.state, self.interface, self.threads = state, interface, threads
        self.trainer: Trainer | None = None
        self.trainer_key: object = None
        self._lent: tuple[list[Array], list[Array]] | None = None
        self._as_lent: list[Array] = []
        self._model: Model | None = None
        self._sparse: _SparseRunner | None = None
        self._lock, self._asked = threading.Lock(), 0

    def __reduce__(self) -> tuple[Any, ...]:
        self.take_edits()
        return Weights, (self.state, self.interface, self.threads)

    def use_rule(self, rule: str) -> None:
        """Start a new optimiser."""
        self.state = State.of(self.state.architecture, rule, self.state.parameters())
        self.trainer = None

    def lend(self) -> tuple[list[Array], list[Array]]:
        """`coefs_` and `intercepts_`. Whatever is done to them counts from the next call on."""
        if self._lent is None:
            matrices = self.state.parameters().weights
            self._lent = (
                [matrix[1:].copy() for matrix in matrices],
                [matrix[0].copy() for matrix in matrices],
            )
            self._as_lent = [part for matrix in matrices for part in (matrix[1:], matrix[0])]
        return self._lent

    def take_edits(self) -> None:
        if self._lent is None:
            return
        parts = [part for pair in zip(*self._lent, strict=True) for part in pair]
        if len(parts) == len(self._as_lent) and all(map(np.array_equal, parts, self._as_lent)):
            return
        matrices = [np.vstack([bias, coefs]) for coefs, bias in zip(*self._lent, strict=True)]
        architecture = self.state.architecture
        self.state.write(Parameters(architecture.checked(matrices), self.state.parameters().norms))
        self._as_lent = [np.array(part) for part in parts]
        self._model = None

    def changed(self) -> None:
        self._lent, self._model, self._asked = None, None, 0

    def model(self) -> Model:
        self.take_edits()
        if self._model is None:
            self._model = Model(
                self.state.architecture.graph(self.state.parameters()), self.interface, self.threads
            )
        return self._model

    def outputs(self, x: Any) -> Array:
        """`x` is a float array or a CSR matrix."""
        if not isinstance(x, np.ndarray):
            model = self.model()
            if self._sparse is None or self._sparse.model is not model:
                self._sparse = _SparseRunner(model)
            return self._sparse.run(x)
        if self._lent is not None:
            self.take_edits()
        if self._model is None and (outputs := self._from_trainer(x)) is not None:
            return outputs
        return (self._model or self.model()).run(x)

    def _from_trainer(self, x: Array) -> Array | None:
        """Between calls of `partial_fit`, packing a model would cost far more than a few rows do."""
        trainer, self._asked = self.trainer, self._asked + 1
        if (
            not trainer
            or self._asked > _FEW_CALLS
            or len(x) > _FEW_ROWS
            or not np.isfinite(x).all()
        ):
            return None
        like = trainer.examples
        if not isinstance(like.x, np.ndarray) or self.state.architecture.precision != "float":
            return None
        no_targets = np.zeros((len(x), *like.y.shape[1:]), like.y.dtype)
        examples = Examples(np.ascontiguousarray(x), no_targets, like.outputs, np.arange(len(x)))
        with self._lock:
            return trainer.assess(examples, examples.rows).outputs


class _SparseRunner:
    """The first layer reads the sparse rows, and a model of the other layers its sums."""

    def __init__(self, model: Model) -> None:
        self.model, graph = model, model.graph
        first, *rest = (node.layer for node in graph.nodes)
        assert isinstance(first, Weighted)
        self._first, self._rest = SparseDense(first, graph.dtype), None
        if rest:
            self._rest = Model(Graph.chain(graph.sizes[1], rest, graph.dtype), None, model.threads)

    def run(self, x: Any) -> Array:
        sums = self._first.run(x)
        return self._rest.run(sums) if self._rest else sums.copy()
