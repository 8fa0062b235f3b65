"""An estimator's weights, which live in the trainer's state unless a user has taken them out."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from xornet.engine.sparse import SparseDense
from xornet.errors import DataError
from xornet.graph.graph import Graph
from xornet.graph.interface import Interface
from xornet.graph.layers import Array, Weighted
from xornet.model import Model
from xornet.training.architecture import Parameters
from xornet.training.examples import Examples
from xornet.training.state import State
from xornet.training.trainer import Trainer

_FEW_ROWS, _FEW_CALLS = 256, 3
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Weights:
    """What one fit left: its state, the arrays lent to the user, and what runs them.

    Each fit makes a new one. Once an estimator has adopted it, it is used only under that
    estimator's `access` lock.
    """

    def __init__(self, state: State, interface: Interface, threads: int | None) -> None:
        self.state, self.interface, self.threads = state, interface, threads
        self.inputs = state.architecture.sizes[0]
        self.ready_model: Model | None = None
        """The model, while no arrays are lent and so nothing can put it out of date."""
        self.trainer: Trainer | None = None
        self.trainer_key: object = None
        self._spare: State | None = None
        self._lent: tuple[list[Array], list[Array]] | None = None
        self._as_lent: list[Array] = []
        self._model: Model | None = None
        self._sparse: _SparseRunner | None = None
        self._asked = 0

    def __reduce__(self) -> tuple[Any, ...]:
        self.take_edits()
        return Weights, (self.state, self.interface, self.threads)

    def copy(self) -> "Weights":
        self.take_edits()
        return Weights(self.state.copy(), self.interface, self.threads)

    def with_new_optimiser(self, rule: str, threads: int | None) -> "Weights":
        """A copy to train."""
        self.take_edits()
        state = State.of(self.state.architecture, rule, self.state.parameters())
        return Weights(state, self.interface, threads)

    def hand_over(self, threads: int | None) -> "Weights":
        """Weights that train on with the same optimiser, while these keep their values.

        A trainer is tied to its state's addresses, and takes far longer to make than to learn a row.
        So the successor gets both, and these keep a copy. If the successor is adopted, nothing reads
        that copy any more, and its memory serves the next hand-over.
        """
        self.take_edits()
        successor = Weights(self.state, self.interface, threads)
        successor.trainer, successor.trainer_key = self.trainer, self.trainer_key
        successor._spare = self.state.copy(self._spare)
        self.trainer, self._spare, self.state = None, None, successor._spare
        return successor

    def check_width(self, x: Any) -> None:
        if x.shape[1] != self.inputs:
            raise DataError(
                f"X has {x.shape[1]} features, but the network has {self.inputs} inputs."
            )

    def lend(self) -> tuple[list[Array], list[Array]]:
        """`coefs_` and `intercepts_`. Whatever is done to them counts from the next call on."""
        if self._lent is None:
            self.ready_model = None
            matrices = self.state.parameters().weights
            self._lent = (
                [matrix[1:].copy() for matrix in matrices],
                [matrix[0].copy() for matrix in matrices],
            )
            self._as_lent = [matrix[rows] for rows in (slice(1, None), 0) for matrix in matrices]
        return self._lent

    def assign(self, part: int, arrays: Iterable[Array]) -> None:
        """Replace `coefs_`, which is part 0, or `intercepts_`, unless the new ones do not fit."""
        matrices = self.state.parameters().weights
        parts = [[matrix[1:] for matrix in matrices], [matrix[0] for matrix in matrices]]
        parts[part] = list(arrays)
        self._matrices(*parts)
        self.lend()[part][:] = parts[part]

    def take_edits(self) -> None:
        if self._lent is None:
            return
        coefs, intercepts = self._lent
        parts = [*coefs, *intercepts]
        if len(parts) == len(self._as_lent) and all(map(np.array_equal, parts, self._as_lent)):
            return
        # Another thread may still be editing, so what is written and what is remembered are one copy.
        parts = [np.array(part) for part in parts]
        matrices = self._matrices(parts[: len(coefs)], parts[len(coefs) :])
        self.state.write(Parameters(matrices, self.state.parameters().norms))
        self._as_lent, self._model = parts, None

    def _matrices(self, coefs: list[Array], intercepts: list[Array]) -> list[Array]:
        architecture = self.state.architecture
        shapes = [(plan.inputs, plan.outputs) for plan in architecture.layers]
        if list(map(np.shape, coefs)) != shapes:
            raise DataError(f"coefs_ must be arrays with the shapes {shapes}.")
        if list(map(np.size, intercepts)) != list(architecture.sizes[1:]):
            raise DataError(f"intercepts_ must be vectors of the lengths {architecture.sizes[1:]}.")
        return architecture.checked(list(map(np.vstack, zip(intercepts, coefs, strict=True))))

    def model(self) -> Model:
        self.take_edits()
        if self._model is None:
            self._model = Model(
                self.state.architecture.graph(self.state.parameters()), self.interface, self.threads
            )
        if self._lent is None:
            self.ready_model = self._model
        return self._model

    def runner(self, x: Any) -> "Runner":
        """What runs this float array or CSR matrix. It needs no lock, and no later fit changes it."""
        model = self.model()
        if isinstance(x, np.ndarray):
            return model
        if self._sparse is None or self._sparse.model is not model:
            self._sparse = _SparseRunner(model)
        return self._sparse

    def outputs_from_trainer(self, x: Any) -> Array | None:
        """Between calls of `partial_fit`, packing a model would cost far more than a few rows do."""
        trainer = self.trainer
        if self._model is not None or trainer is None or not isinstance(x, np.ndarray):
            return None
        self._asked += 1
        if self._asked > _FEW_CALLS or len(x) > _FEW_ROWS:
            return None
        # A value that it cannot hold would leave the trainer unfit for the next `partial_fit`.
        sizes = np.abs(x)
        if not sizes.item(sizes.argmax()) < _LARGEST_FLOAT32:
            return None
        like = trainer.examples
        if not isinstance(like.x, np.ndarray) or self.state.architecture.precision != "float":
            return None
        self.take_edits()
        no_targets = np.zeros((len(x), *like.y.shape[1:]), like.y.dtype)
        examples = Examples(np.ascontiguousarray(x), no_targets, like.outputs, np.arange(len(x)))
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


Runner = Model | _SparseRunner
