"""A run that learns a truth table whole, on a network that grows until it fits."""

import math
from collections.abc import Iterator

import numpy as np

from xornet.data.arrays import as_rows, check_finite
from xornet.data.dataset import Dataset
from xornet.data.targets import encode_targets
from xornet.errors import DataError, SettingError
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.kernels.training.losses import DONT_CARE
from xornet.model import Model
from xornet.text import aligned, counted
from xornet.training import scaling
from xornet.training.architecture import Architecture, Parameters
from xornet.training.automatic import AutomaticFit
from xornet.training.examples import Examples
from xornet.training.fit import Fit, History, Watcher
from xornet.training.settings import Settings, seeded
from xornet.training.state import State
from xornet.workflow.job import Job, Options

_MOST_PRINTED_ROWS = _FEW_ROWS = 64
_WIDTHS = (16, 32, 64, 128, 256, 640, 1024)
_MANY_ROWS = 128


class LogicJob(Job):
    """A truth table, and the fits of the ever larger networks that are tried on it."""

    def __init__(self, dataset: Dataset, options: Options, watcher: Watcher | None = None) -> None:
        if options.task not in (None, "logic"):
            raise SettingError(
                f"{dataset.name} is a truth table, so its task is logic, not {options.task}."
            )
        self.dataset, self.options, self._watcher = dataset, options, watcher
        found, y = encode_targets(dataset.targets, "logic")
        self.interface = Interface(
            "logic",
            found.labels,
            dataset.input_names,
            dataset.output_names,
            columns=dataset.columns,
        )
        check_finite(x := as_rows(dataset.x, dataset.x.shape[1:]), "X")
        y = np.where(
            True if dataset.cares is None else dataset.cares,
            y.reshape(len(x), -1),
            np.float32(DONT_CARE),
        )
        rows = np.flatnonzero((y != DONT_CARE).any(axis=1))
        if not len(rows):
            raise DataError(f"{dataset.name} has only don't-cares, so there is nothing to learn.")
        self._examples = Examples(x, np.ascontiguousarray(y), y.shape[1], rows, is_rule=True)
        self._hidden = options.hidden_sizes()
        self._fit: Fit | None = None

    @property
    def _sizes(self) -> tuple[int, int, int]:
        """The numbers of rows that count, of inputs and of outputs."""
        return len(self._examples.rows), self._examples.x.shape[1], self._examples.outputs

    def describe(self) -> list[str]:
        rows, inputs, outputs = self._sizes
        names = f" ({', '.join(self.dataset.input_names)})" if self.dataset.input_names else ""
        return [
            f"Learning a truth table of {counted(inputs, 'input')}{names}, "
            f"{counted(outputs, 'output')} and {rows:,} rows ({self.options.precision})."
        ]

    def _hidden_sizes(self) -> Iterator[tuple[int, ...]]:
        if self._hidden is not None:
            yield self._hidden
            return
        rows, inputs, outputs = self._sizes
        least = max(min(inputs, 32), outputs, 2)
        if self.options.precision != "float":
            least = 4 * least if inputs < 4 else max(64, 2 * (rows * outputs) ** 0.5)
        widths = [width for width in _WIDTHS if width >= least or width == _WIDTHS[-1]]
        if least <= 16:
            widths.insert(0, int(least))
        for width in dict.fromkeys(widths[:1] if self._examples.contradiction else widths):
            # A second hidden layer does more for a large table than more width does.
            yield (width,) if width <= 32 else (width, width)

    def run(self) -> None:
        random, sizes = seeded(self.options.seed), list(self._hidden_sizes())
        best, fewest_wrong = None, math.inf
        try:
            for hidden in sizes:
                self._fit = fit = self._new_fit(hidden, random)
                if isinstance(fit, AutomaticFit) and hidden != sizes[-1]:
                    # Trying the next network is quicker than insisting on this one.
                    fit.restarts = 10 if len(self._examples.rows) <= 16 else 0
                    epochs = 300 if len(hidden) > 1 else 40
                    fit.budget, fit.attempt_budget = 1e8, max(2e9, epochs * fit.trainer.epoch_cost)
                fit.run()
                if not (wrong := len(self._wrong(self.model()))):
                    return
                if wrong < fewest_wrong:
                    best, fewest_wrong = fit, wrong
        except KeyboardInterrupt:
            # A network that has only just begun is worse than the one before it.
            if best and fewest_wrong <= len(self._wrong(self.model())):
                self._fit = best
            raise

    def _new_fit(self, hidden: tuple[int, ...], random: np.random.Generator) -> Fit:
        options, examples = self.options, self._examples
        sizes, activation = (
            (examples.x.shape[1], *hidden, examples.outputs),
            options.activation or "tanh",
        )
        architecture = Architecture(sizes, activation, "sigmoid", options.precision, "float32")
        batch_size = max(len(examples.rows) // 8, 32) if options.precision == "float" else 1024
        width = max(hidden, default=0)
        rate = 0.05 if width <= 16 else 0.02
        if options.precision == "float" and width > 64:
            # Adam moves each weight by about the rate, so a neuron's sum moves with the width.
            rate *= 64 / width
        settings = options.over(Settings(batch_size=min(batch_size, 1024), learning_rate=rate))
        state = State.of(architecture, settings.optimizer, self._start(architecture, random))
        examples = scaling.conditioned(examples, architecture)
        kind = Fit if options.epochs else AutomaticFit
        return kind(state, examples, settings, random, None, self._watcher)

    def _start(self, architecture: Architecture, random: np.random.Generator) -> Parameters:
        """On a large and well-filled table, a deep network's first layer is random majority gates.

        Small weights make nearly linear neurons, which get no gradient from a function of many
        inputs at once, such as parity. A gate that weighs all its inputs equally does get one.
        """
        start, (rows, inputs, _) = architecture.initial(random), self._sizes
        is_deep = len(architecture.layers) > 2 and architecture.precision == "float"
        if is_deep and rows > _MANY_ROWS and rows >= 2**inputs // 16:
            first = start.weights[0]
            first[1:] = np.copysign(0.5, first[1:])
            first[0] = random.uniform(-0.75, 0.75, first.shape[1]) * inputs**0.5
        return start

    @property
    def _latest(self) -> Fit:
        assert self._fit
        return self._fit

    def model(self) -> Model:
        # A truth table's weights are for reading, so they take the scaling in.
        state, x_scaling = self._latest.state, self._latest.examples.x_scaling
        parameters = scaling.absorbed(state.parameters(), x_scaling, None)
        centres = scaling.Centres.of(state.architecture, x_scaling, None)
        graph = scaling.raw_graph(state.architecture, parameters, centres)
        return Model(graph, self._with_losses(self.interface), self.options.threads)

    def _outputs(self, model: Model, rows: Array) -> Array:
        """The layers' own NumPy passes are done with a few rows long before the engine is compiled."""
        x = self._examples.x
        return model.graph.forward(x[rows]) if len(x) <= _FEW_ROWS else model.run(x[rows])

    def _wrong(self, model: Model) -> Array:
        rows = self._examples.rows
        return rows[self._examples.wrong(rows, self._outputs(model, rows))]

    def verdict(self, model: Model) -> str:
        x, wrong, count = self._examples.x, self._wrong(model), len(self._examples.rows)
        summary = (
            f"{count - len(wrong):,} of {count:,} rows right, "
            f"with {self._latest.state.architecture.name}"
        )
        rows = np.arange(len(x)) if len(x) <= _MOST_PRINTED_ROWS else wrong[:_MOST_PRINTED_ROWS]
        if not len(rows):
            return summary
        names = self.dataset.input_names or [f"x{index + 1}" for index in range(x.shape[1])]
        spelled = {0: str(self.interface.labels[0]), 1: "1", DONT_CARE: "-"}
        lines = [[" ".join(names), "target", "output", "prediction", ""]]
        for row, outputs in zip(rows, self._outputs(model, rows).tolist(), strict=True):
            inputs = " ".join(
                f"{bit:<{len(name)}g}" for bit, name in zip(x[row].tolist(), names, strict=True)
            )
            cells = (
                (spelled[bit] for bit in self._examples.y[row]),
                (f"{a:.3f}" for a in outputs),
                (spelled[a >= 0.5] for a in outputs),
            )
            lines.append([inputs, *map(" ".join, cells), "wrong" * (row in wrong)])
        return f"{aligned(lines)}\n{summary}"

    def failure(self, model: Model) -> str | None:
        if not len(wrong := self._wrong(model)):
            return None
        rows = ", ".join(str(row + 1) for row in wrong[:10]) + ", …" * (len(wrong) > 10)
        return (
            f"Wrong in row{'s' * (len(wrong) > 1)} {rows}. "
            f"{self.history.diagnosis or 'Train for more epochs.'}"
        )

    @property
    def history(self) -> History:
        return self._latest.history

    @property
    def has_stepped(self) -> bool:
        return self._fit is not None and self._fit.trainer.has_stepped
