"""The table recipe, from a table's columns to a model.

Small pilot networks train on part of the rows. They pick the mix of settings and learn how much
each column matters. The model is then trained on every row, with its inputs scaled by that.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from xornet.data.tables.encoding import encode, fit_column
from xornet.data.tables.inference import Found
from xornet.data.tables.training import Table
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.kernels.jit.threads import thread_count
from xornet.model import Model
from xornet.training import table_recipe
from xornet.training.embedding import Embedding
from xornet.training.ensemble import Members, joined
from xornet.training.examples import Examples
from xornet.training.fit import Fit, History, Progress, Watcher
from xornet.training.scaling import standardiser
from xornet.training.settings import seeded
from xornet.workflow.job import Options


class Trial(NamedTuple):
    """A model that has not seen some rows, and those rows as its `run` takes them."""

    model: Model
    x: Array


class _Stage(NamedTuple):
    """Some of the table's rows, and the encoding that was fitted on them."""

    columns: list[Found]
    embedding: Embedding
    examples: Examples


class TableFit:
    """The networks of one run on a table. Call `explore`, any `trial`, and then `finish`.

    Rows are indices into the table. `groups` has a number for each of the table's rows, and rows
    that share one stay on the same side wherever the recipe sets some aside.
    """

    def __init__(self, table: Table, options: Options, watcher: Watcher | None = None) -> None:
        self.table, self.options, self._watcher = table, options, watcher
        self._random = seeded(options.seed)
        self._threads = thread_count(options.threads)
        self._y = table.y.astype(np.int32) if table.labels else table.y[:, None].copy()
        numbers = sum(found.column.kind != "category" for found in table.features)
        plan = table_recipe.plan(len(self._y), numbers, len(table.labels), options.precision)
        plan = plan.with_layers(options.hidden_sizes(), options.activation)
        self._plan = plan._replace(settings=options.over(plan.settings))
        self._members = Members(self._threads, self._report)
        self._begun: list[tuple[_Stage, list[Fit]]] = []

    def describe(self) -> str:
        plan = self._plan
        networks = f"{plan.members} networks" if plan.members > 1 else "a network"
        return f"Training {networks} ({self.options.precision}) with hidden layers {list(plan.hidden)}."

    def finish(self, rows: Array) -> None:
        """Train the model."""
        stage = self._stage(rows, self._scales)
        tries = [(variant, stage.examples.rows) for variant in self._variants]
        self._train(stage, self._plan.hidden, tries)

    def trial(self, kept: Array, held: Array, groups: Array | None = None) -> Trial:
        """The chosen settings at the pilots' size, trained on `kept` alone."""
        stage = self._stage(kept[: table_recipe.MOST_PILOT_ROWS], None)
        tries = [(variant, stage.examples.rows) for variant in self._variants[:2]]
        fits = self._train(stage, self._plan.pilot_hidden, tries)
        self._begun.pop()
        return Trial(self._model(stage, fits), _encoded(stage.columns, held))

    def explore(self, kept: Array, held: Array, groups: Array | None = None) -> Trial:
        """Choose the settings. The trial is the pilots' mix, which owes nothing to `held`."""
        plan = self._plan
        rows = self._random.permutation(kept)[: table_recipe.MOST_PILOT_ROWS]
        stage, fifth = self._stage(rows, None), len(rows) // 5
        folds = [
            np.split(np.roll(stage.examples.rows, fold * fifth), [fifth])
            for fold in range(plan.folds)
        ]
        tries = [(variant, rest) for variant in plan.variants for _, rest in folds]
        fits = self._train(stage, plan.pilot_hidden, tries)
        by_variant = [fits[at : at + plan.folds] for at in range(0, len(fits), plan.folds)]
        errors = [
            [self._errors(fit, held) for fit, (held, _) in zip(pilots, folds, strict=True)]
            for pilots in by_variant
        ]
        chosen = table_recipe.best_mixture(
            np.array(errors, float).reshape(len(errors), -1), plan.members
        )
        pilots = [fit for at in chosen for fit in by_variant[at]]
        pilot = self._model(stage, pilots[:1] if plan.members == 1 else pilots)

        widths = [column.inputs for column, _ in stage.columns if column.is_input]
        sample = _encoded(stage.columns, rows[: max(min(500, 50_000 // len(widths)), 20)])
        self._scales = table_recipe.column_scales(pilot.run, sample, widths)
        self._variants = [plan.variants[at] for at in chosen]
        return Trial(pilot, _encoded(stage.columns, held))

    def _errors(self, fit: Fit, rows: Array) -> Array:
        return fit.trainer.assess(fit.examples, rows).outputs - fit.examples.targets(rows)

    def _stage(self, rows: Array, scales: Array | None) -> _Stage:
        found = [
            fit_column(each, rows) if each.column.is_input else each for each in self.table.columns
        ]
        inputs = [column for column, _ in found if column.is_input]
        x, y = _encoded(found, rows), self._y[rows]
        embedding = Embedding.fitted(x, inputs, self._plan.bends)
        gains = np.where(embedding.is_bend, table_recipe.BEND_GAIN, 1)
        if scales is not None:
            gains *= np.repeat(scales, [column.inputs for column in inputs])[embedding.sources]
        embedding = embedding.with_gains(gains)
        features = Model(embedding.graph(), threads=self._threads).run(x)
        outputs = len(self.table.labels) or 1
        y_scaling = None if self.table.labels else standardiser(y)
        examples = Examples(features, y, outputs, np.arange(len(rows)), y_scaling=y_scaling)
        return _Stage(found, embedding, examples)

    def _train(
        self,
        stage: _Stage,
        hidden: tuple[int, ...],
        tries: list[tuple[table_recipe.Variant, Array]],
    ) -> list[Fit]:
        fits, sizes = [], (stage.examples.x.shape[1], *hidden, stage.examples.outputs)
        for variant, rows in tries:
            state, settings = self._plan.start(variant, sizes, len(rows), self._random)
            settings = dataclasses.replace(settings, threads=max(self._threads // len(tries), 1))
            examples = dataclasses.replace(stage.examples, rows=rows)
            fits.append(Fit(state, examples, settings, self._random, None, self._members.watch))
        self._begun.append((stage, fits))
        self._members.run(fits)
        return fits

    def _report(self, epochs_done: float) -> None:
        if self._watcher:
            plan = self._plan
            networks = len(plan.variants) * plan.folds + plan.members
            self._watcher(Progress(epochs_done / networks, plan.settings.epochs, History()))

    def _model(self, stage: _Stage, fits: list[Fit]) -> Model:
        graph = joined(stage.embedding.graph(), fits, stage.examples.y_scaling)
        columns = tuple(column for column, _ in stage.columns)
        interface = Interface(
            self.table.task,
            self.table.labels,
            columns=columns,
            has_header=self.table.has_header,
            losses=self.history.sketch(),
        )
        return Model(graph, interface, self.options.threads)

    def model(self) -> Model:
        """After Ctrl-C: the last stage's finished networks or, with none at all, those begun."""
        for stage, fits in reversed(self._begun):
            if finished := [fit for fit in fits if len(fit.history.loss) == fit.settings.epochs]:
                return self._model(stage, finished)
        stage, fits = self._begun[0]
        return self._model(stage, [fit for fit in fits if fit.trainer.has_stepped])

    @property
    def history(self) -> History:
        return History(self._begun[-1][1][0].history.loss)

    @property
    def has_stepped(self) -> bool:
        return any(fit.trainer.has_stepped for _, fits in self._begun for fit in fits)


def _encoded(columns: list[Found], rows: Array) -> Array:
    return encode([(column, values[rows]) for column, values in columns if column.is_input])
