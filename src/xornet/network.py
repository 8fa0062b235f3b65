"""`NeuralNetwork`: a dense network of any shape, trained by backpropagation."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from xornet.errors import LearningWarning
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.model import Model
from xornet.training import scaling
from xornet.training.architecture import Architecture, Norm, Parameters
from xornet.training.automatic import AutomaticFit
from xornet.training.diagnosis import Case, Finding, diagnose
from xornet.training.examples import Examples
from xornet.training.fit import Fit, History, Watcher
from xornet.training.settings import Settings, check_whole, seeded
from xornet.training.state import State
from xornet.training.trainer import Trainer


class NeuralNetwork:
    """A feed-forward network.

    Parameters
    ----------
    layers
        The number of inputs, of neurons in each hidden layer, and of outputs.
    activation
        Of the hidden layers: "tanh", "sigmoid", "relu", "elu", "identity", or "step" for weights set by
        hand. An XNOR network uses sign, whatever is given here.
    output
        The last layer's activation: one of those, "softmax" or "exp". Left out, the first `fit` picks it
        from the targets, and until then it is `activation`.
    precision
        "float", "binary-weight" or "xnor".
    seed
        Decides the first weights, the batches, dropout and restarts.
    dtype
        "float32" or "float64".
    threads
        How many threads may work. By default, one for each CPU that the process may use.

    Attributes
    ----------
    history
        What the last `fit` did: `loss`, `validation_loss`, `restarts`, `diagnosis` and more.
    """

    def __init__(
        self,
        layers: Iterable[int],
        activation: str = "tanh",
        *,
        output: str | None = None,
        precision: str = "float",
        seed: int | None = None,
        dtype: DTypeLike = "float32",
        threads: int | None = None,
    ) -> None:
        sizes = tuple(layers) if isinstance(layers, Iterable) else (layers,)
        for size in sizes:
            check_whole("A layer's size", size, 1)
        type_name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        self._architecture = Architecture(
            tuple(map(int, sizes)), activation, output or activation, precision, type_name
        )
        self.threads, self.history = threads, History()
        self._random, self._has_output = seeded(seed), output is not None
        self._parameters = self._architecture.initial(self._random)
        self._interface: Interface | None = None
        self._is_fresh = True
        self._lent: list[Any] | None = None
        self._state: State | None = None
        self._model: Model | None = None

    @property
    def layers(self) -> list[int]:
        return list(self._architecture.sizes)

    @property
    def activation(self) -> str:
        return self._architecture.activation

    @property
    def output(self) -> str:
        return self._architecture.output

    @property
    def precision(self) -> str:
        return self._architecture.precision

    @property
    def weights(self) -> list[Array]:
        """One (inputs + 1, outputs) array a layer, bias row first. Edit them, or assign new ones.

        `fit` makes new arrays, so those taken before it keep their values. In a binary layer these
        are the real weights whose signs are used, and the bias is added after batch norm.
        """
        if self._lent is None:
            self._lent = [matrix.copy() for matrix in self._parameters.weights]
        return self._lent

    @weights.setter
    def weights(self, matrices: Iterable[ArrayLike]) -> None:
        self._replace(
            Parameters(self._architecture.checked(list(matrices)), self._parameters.norms)
        )
        self._lent = None

    @property
    def norms(self) -> list[Norm | None]:
        """Copies of each layer's batch norm, as (scale, mean, variance); None where it has none."""
        return [norm and Norm(*np.array(norm)) for norm in self._parameters.norms]

    @property
    def model(self) -> Model:
        """The network as it is now, frozen: to run, save and show."""
        self._take_edits()
        if self._model is None:
            interface = self._interface or _natural_interface(self._architecture)
            interface = dataclasses.replace(interface, losses=self.history.sketch())
            self._model = Model(self._architecture.graph(self._parameters), interface, self.threads)
        return self._model

    def predict(self, X: ArrayLike) -> Array:
        """The output activations, with shape (rows, outputs)."""
        return self.model.run(self._in_order(X), threads=self.threads)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        optimizer: str = "adam",
        learning_rate: float | None = None,
        loss: str | None = None,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        schedule: str | Callable[[int], float] = "constant",
        shuffle: bool = True,
        sample_weight: ArrayLike | None = None,
        validation: float | tuple[ArrayLike, ArrayLike] | None = None,
        patience: int | None = None,
        threads: int | None = None,
        progress: Watcher | None = None,
    ) -> Self:
        """Train on from the present weights. After Ctrl-C the network has the best ones so far.

        Parameters
        ----------
        X
            (rows, inputs).
        y
            (rows, outputs), or a vector: of class numbers if there are several outputs.
        epochs
            Run just this many. Left out, `fit` stops when the data is learned, restarts where it
            stalls, and gives a `LearningWarning` with the cause if it fails.
        batch_size
            1 is online learning, and `len(X)` is full batch. The loss is a mean over the batch.
        optimizer
            "adam", "sgd" (plain gradient descent), "momentum" or "nesterov".
        learning_rate
            By default, chosen from the optimizer and the network's width.
        loss
            "cross-entropy", the default for sigmoid, tanh and softmax outputs, "squared": ½Σ(y − a)², or
            "poisson" for an exp output.
        momentum
            Also Adam's β₁.
        weight_decay
            This times each weight is added to its gradient. Biases take none.
        dropout, input_dropout
            The share of hidden activations, and of inputs, that each step sets to zero.
        schedule
            "constant", "linear", "cosine", "exponential" (down to 1%), or a function from the
            epoch's index to a factor of the learning rate.
        shuffle
            Whether each epoch takes the rows in a new order.
        sample_weight
            Each row's share of the loss. Only the ratios count.
        validation
            A share of the rows to hold out, or (X, y). The epoch with the lowest loss on them is kept.
        patience
            Stop early, after this many epochs without a new lowest validation loss.
        progress
            Called about ten times a second with (epochs done, epochs, history).

        Raises
        ------
        DivergedError
            If the weights blow up. The network keeps those that it had.
        """
        settings = Settings(
            epochs, batch_size, optimizer, learning_rate, loss, momentum, weight_decay, dropout,
            input_dropout, schedule, shuffle, patience, threads=self.threads if threads is None else threads,
        )  # fmt: skip
        X = self._in_order(X)
        names = _column_names(X)
        architecture, examples = self._examples(X, y, sample_weight)
        start = self._parameters
        if epochs is None:
            examples = scaling.conditioned(examples, architecture)
        x_scaling, y_scaling = examples.x_scaling, examples.y_scaling
        if not self._is_fresh:
            start = scaling.absorbed(start, scaling.inverse(x_scaling), scaling.inverse(y_scaling))
        if isinstance(validation, tuple | list) and len(validation) == 2:
            validation = _ordered(validation[0], names), validation[1]
        examples, held_out = examples.with_validation(validation, self._random)
        is_scaled = bool(x_scaling or y_scaling)
        state, self._state = self._state, None
        if state is None or state.rule != optimizer or is_scaled:
            state = State.of(architecture, optimizer, start)
        kind = AutomaticFit if epochs is None else Fit
        fit = kind(state, examples, settings, self._random, held_out, progress)
        was_fresh = self._is_fresh
        try:
            fit.run()
        except KeyboardInterrupt:
            if fit.trainer.has_stepped and np.isfinite(state.largest()):
                self._adopt(fit, names)
            raise
        self._adopt(fit, names)
        self._state = None if is_scaled else state
        if fit.history.diagnosis:
            warnings.warn(fit.history.diagnosis, LearningWarning, stacklevel=2)
        if isinstance(fit, AutomaticFit) and fit.has_replaced_weights and not was_fresh:
            message = "Training stalled, so fit restarted and replaced the network's weights. "
            warnings.warn(f"{message}To keep to them, pass epochs.", LearningWarning, stacklevel=2)
        return self

    def gradients(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        loss: str | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> tuple[float, list[Array]]:
        """The mean loss on all these rows as one batch, and its gradient, shaped as `weights`."""
        _, examples = self._examples(X, y, sample_weight)
        state = State.of(self._architecture, "gradient", self._parameters)
        settings = Settings(
            batch_size=len(examples.rows), learning_rate=0, loss=loss, threads=self.threads
        )
        trainer = Trainer(state, examples, settings.completed(self._architecture, examples), seed=0)
        return float(trainer.train(np.zeros(1))[0]), state.parameters(1).weights

    def diagnose(self, X: ArrayLike, y: ArrayLike) -> list[Finding]:
        """Why the network gets these rows wrong, and what to do; nothing if it has learned them."""
        _, examples = self._examples(X, y, None)
        architecture = self._architecture
        state = State.of(self._architecture, "sgd", self._parameters)
        trained_with = self.history.settings or Settings()
        settings = Settings(loss=trained_with.loss, threads=self.threads)
        settings = settings.completed(architecture, examples)
        rows = examples.sample(4096)
        case = Case(architecture, self._parameters, examples, rows, self.history)
        baseline = examples.baseline_loss(rows, architecture.output, settings.loss)
        return diagnose(
            case, *Trainer(state, examples, settings, seed=0).assess(examples, rows), baseline
        )

    def _repr_html_(self) -> str:
        return self.model._repr_html_()

    def _in_order(self, X: Any) -> ArrayLike:
        return _ordered(X, self._interface.input_names) if self._interface else X

    def _examples(
        self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None
    ) -> tuple[Architecture, Examples]:
        self._take_edits()
        architecture = self._architecture
        examples = Examples.checked(
            self._in_order(X), y, architecture.sizes[0], architecture.sizes[-1], weights
        )
        if not self._has_output:
            architecture = dataclasses.replace(architecture, output=examples.natural_output())
        return architecture, examples

    def _adopt(self, fit: Fit, input_names: tuple[str, ...]) -> None:
        examples = fit.examples
        self._replace(
            scaling.absorbed(fit.state.parameters(), examples.x_scaling, examples.y_scaling)
        )
        self._architecture, self._has_output, self._lent = fit.state.architecture, True, None
        self._interface = dataclasses.replace(
            examples.interface(self.output), input_names=input_names
        )
        self.history = fit.history
        if examples.y_scaling:
            for losses in self.history.loss, self.history.validation_loss:
                losses[:] = (np.array(losses) / examples.y_scaling.factor[0] ** 2).tolist()

    def _replace(self, parameters: Parameters) -> None:
        self._parameters, self._is_fresh, self._state, self._model = parameters, False, None, None

    def _take_edits(self) -> None:
        lent, own = self._lent, self._parameters.weights
        if lent is not None and (len(lent) != len(own) or not all(map(np.array_equal, lent, own))):
            self._replace(Parameters(self._architecture.checked(lent), self._parameters.norms))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_model": None}

    def __repr__(self) -> str:
        options = (
            f"activation={self.activation!r}, output={self.output!r}, precision={self.precision!r}"
        )
        return f"NeuralNetwork({self.layers}, {options})"


def _column_names(X: Any) -> tuple[str, ...]:
    names = tuple(getattr(X, "columns", ()))
    are_usable = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return tuple(map(str, names)) if are_usable else ()


def _ordered(X: Any, names: tuple[str, ...]) -> ArrayLike:
    """A data frame's columns in the order of `names`, if it has just those."""
    given = _column_names(X) if names else ()
    return X[list(names)] if given != names and sorted(given) == sorted(names) else X


def _natural_interface(architecture: Architecture) -> Interface:
    if architecture.output == "softmax":
        return Interface("classification", tuple(range(architecture.sizes[-1])))
    return Interface("logic", (0, 1)) if architecture.output in ("sigmoid", "step") else Interface()
