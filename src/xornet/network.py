"""`NeuralNetwork`: a dense network of any shape, trained by backpropagation."""

import copy
import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from xornet.data.targets import interface_for, numbered_classes, output_for
from xornet.errors import LearningWarning, SettingError
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.model import Model
from xornet.training import scaling
from xornet.training.architecture import Architecture, Norm, Parameters, check_choice
from xornet.training.automatic import AutomaticFit
from xornet.training.diagnosis import Case, Finding, diagnose
from xornet.training.examples import Examples
from xornet.training.fit import Fit, History, Progress, Watcher
from xornet.training.settings import Settings, check_whole, seeded
from xornet.training.sharing import Locks
from xornet.training.state import State
from xornet.training.trainer import Trainer


class NeuralNetwork:
    """A feed-forward network. Threads may share one: fits take turns, and nothing else waits for them.

    Parameters
    ----------
    layers
        The number of inputs, of neurons in each hidden layer, and of outputs.
    activation
        Of the hidden layers: "tanh", "sigmoid", "relu", "elu", "identity", or "step" for weights set by
        hand. With one bit they are signs, whatever is given here.
    output
        The last layer's activation: one of those, "softmax" or "exp". Left out, the first `fit` picks it
        from the targets, and until then it is `activation`.
    precision
        "float", "binary-weight", "xnor", "ternary", "int8", or such as "w4a2" for 4-bit weights and
        2-bit activations.
    seed
        Decides the first weights, the batches, dropout and restarts.
    dtype
        "float32", "float64", or "bfloat16", which is float32 but for the factors of training's products.
    threads
        How many threads may work. By default, one for each CPU that the process may use.

    Attributes
    ----------
    history
        What the last `fit` did: `loss`, `validation_loss`, `restarts`, `diagnosis` and more.
    """

    _centres = scaling.Centres()
    _in_bfloat16 = False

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
        check_choice("dtype", type_name, ("float32", "float64", "bfloat16"))
        if type_name == "bfloat16":
            self._in_bfloat16, type_name = True, "float32"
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
        self._become_idle()

    def _become_idle(self) -> None:
        self._locks = Locks()
        # A fit changes nothing until it ends. What `progress` sees is a second network, the
        # preview, which is made only if something asks for it.
        self._make_preview: Callable[[], Self] | None = None
        self._preview: Self | None = None

    @property
    def layers(self) -> list[int]:
        return list(self._architecture.sizes)

    @property
    def activation(self) -> str:
        return self._architecture.activation

    @property
    def output(self) -> str:
        with self._locks.access:
            return self._present()._architecture.output

    @property
    def precision(self) -> str:
        return self._architecture.precision

    @property
    def weights(self) -> list[Array]:
        """One (inputs + 1, outputs) array a layer, bias row first. Edit them, or assign new ones.

        `fit` makes new arrays, so those taken before it keep their values. In a layer of few bits these
        are the real weights before rounding, and the bias is added after batch norm. They are float64
        after a fit whose scaling the model keeps apart, such as a mean too large for float32.
        """
        with self._locks.access:
            net = self._present()
            if net._lent is None:
                net._lent = [matrix.copy() for matrix in net._parameters.weights]
            return net._lent

    @weights.setter
    def weights(self, matrices: Iterable[ArrayLike]) -> None:
        checked = self._as_stored().checked(list(matrices))
        with self._changing(), self._locks.access:
            self._give(checked)
            self._lent = None

    @property
    def norms(self) -> list[Norm | None]:
        """Copies of each layer's batch norm, as (scale, mean, variance); None where it has none."""
        with self._locks.access:
            return [norm and Norm(*np.array(norm)) for norm in self._present()._parameters.norms]

    @property
    def model(self) -> Model:
        """The network as it is now, frozen: to run, save and show."""
        with self._locks.access:
            net = self._present()
            if net._lent is not None:
                net._take_edits()
            if net._model is None:
                interface = net._interface or interface_for(net.output, net._architecture.sizes[-1])
                interface = dataclasses.replace(interface, losses=net.history.sketch())
                graph = scaling.raw_graph(net._architecture, net._parameters, net._centres)
                net._model = Model(graph, interface, net.threads)
            return net._model

    def predict(self, X: ArrayLike) -> Array:
        """The output activations, with shape (rows, outputs)."""
        model = self.model
        names = model.interface.input_names
        return model.run(_ordered(X, names) if names else X, threads=self.threads)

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
            Called about ten times a second with (epochs done, epochs, history). Inside it the
            network has the present weights, to read, run, save or copy.

        Raises
        ------
        DivergedError
            If the weights blow up. The network keeps those that it had.
        """
        settings = Settings(
            epochs, batch_size, optimizer, learning_rate, loss, momentum, weight_decay, dropout,
            input_dropout, schedule, shuffle, patience, threads=self.threads if threads is None else threads,
            bfloat16_from=0 if self._in_bfloat16 else None,
        )  # fmt: skip
        with self._changing():
            before, random_before = self._snapshot(), self._random.bit_generator.state
            X = before._in_order(X)
            names = _column_names(X)

            def watch(report: Progress) -> None:
                if progress:
                    with self._previewing(lambda: before._previewed(fit, names)):
                        progress(report)

            try:
                fit = before._prepare(X, y, sample_weight, validation, settings, progress and watch)
                try:
                    fit.run()
                except KeyboardInterrupt:
                    if fit.trainer.has_stepped and np.isfinite(fit.state.largest()):
                        self._adopt(fit, names, fit.state.parameters(), None)
                    raise
            except Exception:
                self._random.bit_generator.state = random_before
                raise
            self._adopt(fit, names, fit.state.parameters(), fit.state)
        if fit.history.diagnosis:
            warnings.warn(fit.history.diagnosis, LearningWarning, stacklevel=2)
        if isinstance(fit, AutomaticFit) and fit.has_replaced_weights and not before._is_fresh:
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
        net = self._snapshot()
        _, examples = net._examples(X, y, sample_weight)
        examples, parameters = net._centred(examples)
        state = State.of(net._architecture, "gradient", parameters)
        settings = Settings(
            batch_size=len(examples.rows), learning_rate=0, loss=loss, threads=net.threads
        )
        trainer = Trainer(state, examples, settings.completed(net._architecture, examples), seed=0)
        mean_loss, gradients = float(trainer.train(np.zeros(1))[0]), state.parameters(1).weights
        if centre := net._centres.x:
            gradients[0] = gradients[0] / np.array([1, *centre.factor])[:, None]
        if centre and not net._architecture.layers[0].is_normalised:
            # A weight moves the net input by its raw input, which is the centred one plus the centre.
            gradients[0] = gradients[0] + np.outer([0, *centre.offset], gradients[0][0])
        return mean_loss, gradients

    def diagnose(self, X: ArrayLike, y: ArrayLike) -> list[Finding]:
        """Why the network gets these rows wrong, and what to do; nothing if it has learned them."""
        net = self._snapshot()
        _, examples = net._examples(X, y, None)
        architecture = net._architecture
        examples, parameters = net._centred(examples)
        state = State.of(architecture, "sgd", parameters)
        trained_with = net.history.settings or Settings()
        settings = Settings(loss=trained_with.loss, threads=net.threads)
        settings = settings.completed(architecture, examples)
        rows = examples.sample(4096)
        case = Case(architecture, parameters, examples, rows, net.history)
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
        architecture = self._architecture
        examples = Examples.checked(
            self._in_order(X), y, architecture.sizes[0], architecture.sizes[-1], weights
        )
        if not self._has_output:
            output = output_for(examples.interface.task, examples.outputs)
            output = "tanh" if examples.levels == (-1, 1) else output
            architecture = dataclasses.replace(architecture, output=output)
        return architecture, examples

    def _centred(self, examples: Examples) -> tuple[Examples, Parameters]:
        """The rows and the parameters, both without the centres. They give the same loss."""
        x, y = self._centres
        centred = dataclasses.replace(examples, x_scaling=x, y_scaling=y)
        return centred, self._centres.taken_from(self._parameters)

    def _as_stored(self) -> Architecture:
        """With the float type of `_parameters`, whose biases hold any centres."""
        if any(self._centres):
            return dataclasses.replace(self._architecture, dtype="float64")
        return self._architecture

    def _prepare(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        validation: float | tuple[ArrayLike, ArrayLike] | None,
        settings: Settings,
        watcher: Watcher | None,
    ) -> Fit:
        """A fit that has its own copy of the weights and of the optimiser."""
        architecture, examples = self._examples(X, y, sample_weight)
        start = self._parameters
        if settings.epochs is None:
            examples = scaling.conditioned(examples, architecture)
        elif any(self._centres):
            examples, _ = self._centred(examples)
        x_scaling, y_scaling = examples.x_scaling, examples.y_scaling
        if not self._is_fresh:
            start = scaling.absorbed(start, scaling.inverse(x_scaling), scaling.inverse(y_scaling))
        if isinstance(validation, tuple | list) and len(validation) == 2:
            validation = _ordered(validation[0], _column_names(X)), validation[1]
        examples, held_out = examples.with_validation(validation, self._random)
        if self._state and self._state.rule == settings.optimizer and not (x_scaling or y_scaling):
            state = self._state.copy()
        else:
            state = State.of(architecture, settings.optimizer, start)
        kind = AutomaticFit if settings.epochs is None else Fit
        return kind(state, examples, settings, self._random, held_out, watcher)

    def _adopt(
        self, fit: Fit, input_names: tuple[str, ...], parameters: Parameters, state: State | None
    ) -> None:
        """`state` has the optimiser for the next fit, and must not be trained any further."""
        architecture, examples = fit.state.architecture, fit.examples
        centres = self._centres
        if isinstance(fit, AutomaticFit):
            centres = scaling.Centres.of(architecture, examples.x_scaling, examples.y_scaling)
        if examples.x_scaling or examples.y_scaling:
            parameters = scaling.absorbed(parameters, examples.x_scaling, examples.y_scaling)
            parameters = parameters.astype("float64" if any(centres) else architecture.dtype)
        is_softmax = architecture.output == "softmax"
        interface = numbered_classes(examples.outputs) if is_softmax else examples.interface
        interface = dataclasses.replace(interface, input_names=input_names)
        history = fit.history
        if examples.y_scaling:
            loss, validation_loss = (
                (np.array(losses) / examples.y_scaling.factor[0] ** 2).tolist()
                for losses in (history.loss, history.validation_loss)
            )
            history = dataclasses.replace(history, loss=loss, validation_loss=validation_loss)
        with self._locks.access:
            self._replace(parameters, centres)
            self._architecture, self._has_output, self._lent = architecture, True, None
            self._interface, self.history, self._preview = interface, history, None
            # Moments that were gathered on scaled data do not apply to the absorbed weights.
            if not (examples.x_scaling or examples.y_scaling):
                self._state = state

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._locks.training:
            if self._locks.is_changing:
                raise SettingError(
                    "A network cannot be fitted or given weights inside its own fit."
                )
            try:
                self._locks.is_changing = True
                yield
            finally:
                with self._locks.access:
                    self._locks.is_changing, self._make_preview, self._preview = False, None, None

    @contextmanager
    def _previewing(self, make_preview: Callable[[], Self]) -> Iterator[None]:
        try:
            self._make_preview = make_preview
            yield
        finally:
            # Training must not go on while another thread is making the preview.
            with self._locks.access:
                self._make_preview = None

    def _previewed(self, fit: Fit, input_names: tuple[str, ...]) -> Self:
        preview = self._snapshot()
        preview._adopt(fit, input_names, fit.present_parameters(), fit.state.copy())
        history = preview.history
        preview.history = dataclasses.replace(
            history,
            loss=history.loss.copy(),
            validation_loss=history.validation_loss.copy(),
            validation_error=history.validation_error.copy(),
        )
        return preview

    def _present(self) -> Self:
        """The network that readers see. The caller holds the `access` lock."""
        if self._make_preview:
            self._preview, self._make_preview = self._make_preview(), None
        return self._preview or self

    def _snapshot(self) -> Self:
        """A shallow copy, with the edits so far, that no other thread changes."""
        snapshot = object.__new__(type(self))
        with self._locks.access:
            net = self._present()
            net._take_edits()
            vars(snapshot).update(vars(net), _lent=None)
        snapshot._become_idle()
        return snapshot

    def _give(self, weights: list[Array]) -> None:
        parameters, centres = Parameters(weights, self._parameters.norms), self._centres
        self._replace(parameters, centres.suited_to(parameters) if any(centres) else centres)

    def _replace(self, parameters: Parameters, centres: scaling.Centres) -> None:
        self._centres = centres
        self._parameters, self._is_fresh, self._state, self._model = parameters, False, None, None

    def _take_edits(self) -> None:
        lent, own = self._lent, self._parameters.weights
        if lent is not None and (len(lent) != len(own) or not all(map(np.array_equal, lent, own))):
            self._give(self._as_stored().checked(lent))

    def __getstate__(self) -> dict[str, Any]:
        with self._locks.access:
            state = {**vars(self._present()), "_model": None}
            # These two change in place, and pickle reads them after the lock is free.
            for name in "_lent", "_random":
                state[name] = copy.deepcopy(state[name])
        for name in "_locks", "_make_preview", "_preview":
            del state[name]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._become_idle()

    def __repr__(self) -> str:
        options = (
            f"activation={self.activation!r}, output={self.output!r}, precision={self.precision!r}"
        )
        if self._in_bfloat16:
            options += ", dtype='bfloat16'"
        return f"NeuralNetwork({self.layers}, {options})"


def _column_names(X: Any) -> tuple[str, ...]:
    names = tuple(getattr(X, "columns", ()))
    are_usable = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return tuple(map(str, names)) if are_usable else ()


def _ordered(X: Any, names: tuple[str, ...]) -> ArrayLike:
    """A data frame's columns in the order of `names`, if it has just those."""
    given = _column_names(X) if names else ()
    return X[list(names)] if given != names and sorted(given) == sorted(names) else X
