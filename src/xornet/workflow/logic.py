"""A run that learns a truth table whole, on a network that grows until it fits."""

from collections.abc import Iterator

import numpy as np

from xornet.data.arrays import as_rows, check_finite
from xornet.data.dataset import Dataset
from xornet.data.targets import encode_targets
from xornet.errors import DataError, SettingError
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.kernels.losses import DONT_CARE
from xornet.model import Model
from xornet.text import aligned
from xornet.training import scaling
from xornet.training.architecture import Architecture
from xornet.training.automatic import AutomaticFit
from xornet.training.examples import Examples
from xornet.training.fit import Fit, History, Watcher
from xornet.training.settings import Settings, seeded
from xornet.training.state import State
from xornet.workflow.job import Job, Options, with_layers

_MOST_PRINTED_ROWS = 64
_WIDTHS = (16, 32, 64, 128, 256, 640, 1024)


class LogicJob(Job):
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
        self._layers, self._fits = with_layers(options), list[Fit]()

    def describe(self) -> list[str]:
        (rows, inputs), outputs = self._examples.x.shape, self._examples.outputs
        return [
            f"Learning a truth table of {inputs} inputs, "
            f"{outputs} output{'s' * (outputs > 1)} and {rows:,} rows ({self.options.precision})."
        ]

    def _hidden_sizes(self) -> Iterator[tuple[int, ...]]:
        if "hidden" in self._layers:
            yield self._layers["hidden"]
            return
        (rows, inputs), outputs = self._examples.x.shape, self._examples.outputs
        least = max(inputs, outputs, 2)
        if self.options.precision != "float":
            least = 4 * least if inputs < 4 else max(64, 2 * (rows * outputs) ** 0.5)
        widths = [int(least)] * (least <= 16) + [
            width for width in _WIDTHS if width >= least or width == _WIDTHS[-1]
        ]
        for width in dict.fromkeys(widths[:1] if self._examples.contradiction else widths):
            # A second hidden layer does more for a large table than more width does.
            yield (width,) if width <= 32 else (width, width)

    def run(self) -> None:
        options = self.options
        examples = self._examples
        random = seeded(self.options.seed)
        sizes = list(self._hidden_sizes())
        for hidden in sizes:
            layers = (examples.x.shape[1], *hidden, examples.outputs)
            architecture = Architecture(
                layers,
                self._layers.get("activation", "tanh"),
                "sigmoid",
                options.precision,
                "float32",
            )
            batch_size = max(len(examples.rows) // 8, 32) if options.precision == "float" else 1024
            settings = options.over(
                Settings(
                    batch_size=min(batch_size, 1024),
                    learning_rate=0.05 if max(hidden, default=0) <= 16 else 0.02,
                )
            )
            state = State(architecture, settings.optimizer)
            state.load(architecture.initial(random))
            fit = (Fit if options.epochs else AutomaticFit)(
                state,
                scaling.conditioned(examples, architecture),
                settings,
                random,
                None,
                self._watcher,
            )
            if isinstance(fit, AutomaticFit) and hidden != sizes[-1]:
                fit.restarts = 10 if len(examples.rows) <= 16 else 0
                fit.budget = 1e8
                fit.attempt_budget = max(2e9, 300 * fit.trainer.epoch_cost)
            self._fits = [fit]
            fit.run()
            if not len(self._wrong(self.model())):
                return

    def model(self) -> Model:
        # A truth table's weights are for reading, so they take the scaling in.
        (fit,) = self._fits
        parameters = scaling.absorbed(fit.state.parameters(), fit.examples.x_scaling, None)
        return Model(
            fit.state.architecture.graph(parameters),
            self._with_losses(self.interface),
            self.options.threads,
        )

    def _wrong(self, model: Model) -> Array:
        rows = self._examples.rows
        return rows[self._examples.wrong(rows, model.run(self._examples.x[rows]))]

    def verdict(self, model: Model) -> str:
        x, wrong = self._examples.x, self._wrong(model)
        summary = (
            f"{len(x) - len(wrong):,} of {len(x):,} rows right, "
            f"with {self._fits[0].state.architecture.name}"
        )
        rows = np.arange(len(x)) if len(x) <= _MOST_PRINTED_ROWS else wrong[:_MOST_PRINTED_ROWS]
        if not len(rows):
            return summary
        names = self.dataset.input_names or [f"x{index + 1}" for index in range(x.shape[1])]
        spelled = {0: str(self.interface.labels[0]), 1: "1", DONT_CARE: "-"}
        lines = [[" ".join(names), "target", "output", "prediction", ""]]
        for row, outputs in zip(rows, model.run(x[rows]).tolist(), strict=True):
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
        return self._fits[0].history

    @property
    def has_stepped(self) -> bool:
        return any(fit.trainer.has_stepped for fit in self._fits)
