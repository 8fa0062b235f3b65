"""A run that trains on a table.

Small pilot networks train on part of the rows. They pick the mix of settings, learn how much each
column matters, and give the score on rows held out from all of that. The model is then trained on
every row, with its inputs scaled by what they matter.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from xornet.data.tables.encoding import encode, fit_column
from xornet.data.tables.inference import Found
from xornet.data.tables.training import Table
from xornet.errors import DataError
from xornet.evaluation import Scores, Tally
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
from xornet.workflow.findings import describe, leaks
from xornet.workflow.job import LEAST_ROWS, Job, Options
from xornet.workflow.splitting import split


class _Stage(NamedTuple):
    """Some of the table's rows, and the encoding that was fitted on them."""

    columns: list[Found]
    embedding: Embedding
    examples: Examples


class TableJob(Job):
    def __init__(self, table: Table, options: Options, watcher: Watcher | None = None) -> None:
        self.table, self.options, self._watcher = table, options, watcher
        self._random = seeded(options.seed)
        self._threads = thread_count(options.threads)
        self._y = table.y.astype(np.int32) if table.labels else table.y[:, None].copy()
        if len(self._y) < LEAST_ROWS:
            raise DataError(f"{table.source} has {len(self._y)} rows, too few to hold some out.")
        self._rows, self._kept, self._held, self._copies = split(table)
        numbers = sum(found.column.kind != "category" for found in table.features)
        plan = table_recipe.plan(len(self._rows), numbers, len(table.labels), options.precision)
        plan = plan.with_layers(options.hidden_sizes(), options.activation)
        self._plan = plan._replace(settings=options.over(plan.settings))
        self._members = Members(self._threads, self._report)
        self._begun: list[tuple[_Stage, list[Fit]]] = []
        self._scores: Scores = {}
        self.interface = Interface("classification" if table.labels else "regression", table.labels)

    def describe(self) -> list[str]:
        plan = self._plan
        copies = f"{self._copies:,} rows repeat another. None is held out apart from its twin."
        networks = f"{plan.members} networks" if plan.members > 1 else "a network"
        return [
            *describe(self.table),
            *[copies] * bool(self._copies),
            *leaks(self.table, self._kept, self._held),
            f"Training {networks} ({self.options.precision}) with hidden layers {list(plan.hidden)}.",
        ]

    def run(self) -> None:
        plan = self._plan
        variants, scales = self._run_pilots()
        stage = self._stage(self._rows, scales)
        self._train(stage, plan.hidden, [(variant, stage.examples.rows) for variant in variants])

    def _run_pilots(self) -> tuple[list[table_recipe.Variant], Array]:
        """Score the recipe, and return the variants that it chose and a scale for each column."""
        plan = self._plan
        rows = self._random.permutation(self._kept)[: table_recipe.MOST_PILOT_ROWS]
        stage, fifth = self._stage(rows, None), len(rows) // 5
        folds = [
            np.split(np.roll(stage.examples.rows, fold * fifth), [fifth])
            for fold in range(plan.folds)
        ]
        tries = [(variant, kept) for variant in plan.variants for _, kept in folds]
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

        tally = Tally(self.interface)
        tally.add(pilot.answer(_encoded(stage.columns, self._held)), self._answers(self._held))
        self._scores = tally.scores() | {"baseline": self._baseline()}

        widths = [column.inputs for column, _ in stage.columns if column.is_input]
        sample = _encoded(stage.columns, rows[: max(min(500, 50_000 // len(widths)), 20)])
        scales = table_recipe.column_scales(pilot.run, sample, widths)
        return [plan.variants[at] for at in chosen], scales

    def _errors(self, fit: Fit, rows: Array) -> Array:
        return fit.trainer.assess(fit.examples, rows).outputs - fit.examples.targets(rows)

    def _answers(self, rows: Array) -> Array:
        return np.array(self.table.labels)[self._y[rows]] if self.table.labels else self._y[rows, 0]

    def _baseline(self) -> float:
        """The accuracy of the commonest class, or the RMSE of the mean."""
        kept, held = self._y[self._kept], self._y[self._held]
        if self.table.labels:
            return float((held == np.bincount(kept).argmax()).mean())
        return float(np.sqrt(np.mean((held - kept.mean()) ** 2)))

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
        interface = dataclasses.replace(
            self.interface, columns=columns, has_header=self.table.has_header
        )
        return Model(graph, self._with_losses(interface), self.options.threads)

    def model(self) -> Model:
        """After Ctrl-C: the last stage's finished networks or, with none at all, those begun."""
        for stage, fits in reversed(self._begun):
            if finished := [fit for fit in fits if len(fit.history.loss) == fit.settings.epochs]:
                return self._model(stage, finished)
        stage, fits = self._begun[0]
        return self._model(stage, [fit for fit in fits if fit.trainer.has_stepped])

    def test_score(self, model: Model) -> Scores:
        return self._scores

    def verdict(self, model: Model) -> str:
        baseline = self._scores["baseline"]
        trivial = (
            f"the commonest class gives {baseline:.2%}"
            if self.table.labels
            else f"the mean gives {baseline:.4g}"
        )
        return (
            f"{super().verdict(model)}; as a baseline, {trivial}. "
            "The model then learned from those rows too."
        )

    @property
    def history(self) -> History:
        return History(self._begun[-1][1][0].history.loss)

    @property
    def has_stepped(self) -> bool:
        return any(fit.trainer.has_stepped for _, fits in self._begun for fit in fits)


def _encoded(columns: list[Found], rows: Array) -> Array:
    return encode([(column, values[rows]) for column, values in columns if column.is_input])
