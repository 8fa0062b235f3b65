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
from xornet.workflow.job import LEAST_ROWS, Job, Options, hold_out, with_layers
from xornet.workflow.leaks import leaks


class _Stage(NamedTuple):
    """The table as it is encoded when fitted on some of its rows."""

    interface: Interface
    x: Array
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
        self._rows = _by_content([*table.features, table.columns[table.target]])
        kept, held = hold_out(len(self._rows))
        self._kept, self._held = self._rows[kept], self._rows[held]
        numbers = sum(found.column.kind != "category" for found in table.features)
        plan = table_recipe.plan(len(self._rows), numbers, len(table.labels), options.precision)
        self._plan = plan.with_layers(**with_layers(options))._replace(
            settings=options.over(plan.settings)
        )
        self._members = Members(self._threads, self._report)
        self._begun: list[tuple[_Stage, list[Fit]]] = []
        self._scores: Scores = {}
        self.interface = Interface("classification" if table.labels else "regression", table.labels)

    def describe(self) -> list[str]:
        table, plan = self.table, self._plan
        kinds: dict[str, list[str]] = {}
        for at, (column, values) in enumerate(table.columns):
            detail = {
                "category": len(column.categories),
                "unused": column.note,
                "date": column.date_order,
            }.get(column.kind)
            if column.kind == "number" and (missing := np.isnan(values).sum()):
                detail = f"{missing:,} missing"
            kinds.setdefault(column.kind, []).append(
                (column.name or f"column {at + 1}") + (f" ({detail})" if detail else "")
            )
        titles = {
            "number": "Numbers",
            "category": "Categories",
            "date": "Dates",
            "unused": "Left out",
        }
        form = ", ".join(filter(None, [table.form, "" if table.has_header else "no header"]))
        task = f"{len(table.labels):,} classes" if table.labels else "regression"
        networks = f"{plan.members} networks" if plan.members > 1 else "a network"
        return [
            f"Read {len(self._y):,} rows of {len(table.columns):,} columns"
            + (f" ({form})." if form else "."),
            *table.remarks,
            f"Target: {table.columns[table.target].column.name!r}, column {table.target + 1}: {task}.",
            *(
                f"{title}: {_listed(kinds[kind])}."
                for kind, title in titles.items()
                if kind in kinds
            ),
            *leaks(table, self._kept, self._held),
            f"Training {networks} ({self.options.precision}) with hidden layers {list(plan.hidden)}.",
        ]

    def run(self) -> None:
        plan = self._plan
        rows = self._random.permutation(self._kept)[: table_recipe.MOST_PILOT_ROWS]
        stage, fifth = self._stage(rows, None), len(rows) // 5
        folds = [np.split(np.roll(rows, fold * fifth), [fifth]) for fold in range(plan.folds)]
        tries = [(variant, kept) for variant in plan.variants for _, kept in folds]
        pilots = np.reshape(
            np.array(self._train(stage, plan.pilot_hidden, tries), object), (-1, plan.folds)
        )
        errors = [
            np.concatenate(
                [self._errors(fit, held) for fit, (held, _) in zip(fits, folds, strict=True)],
                axis=None,
            )
            for fits in pilots
        ]
        chosen = table_recipe.best_mixture(np.array(errors, float), plan.members)
        pilot = self._model(
            stage,
            [
                fit
                for variant in chosen
                for fit in pilots[variant][: 1 if plan.members == 1 else None]
            ],
        )
        tally = Tally(self.interface)
        tally.add(pilot.answer(stage.x[self._held]), self._answers(self._held))
        self._scores = tally.scores() | {"baseline": self._baseline()}
        widths = [column.inputs for column in stage.interface.columns if column.is_input]
        sample = stage.x[rows[: max(min(500, 50_000 // len(widths)), 20)]]
        scales = table_recipe.column_scales(pilot.run, sample, widths)
        self._train(
            self._stage(self._rows, scales),
            plan.hidden,
            [(plan.variants[at], self._rows) for at in chosen],
        )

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
        table = self.table
        found = [fit_column(each, rows) if each.column.is_input else each for each in table.columns]
        columns = tuple(each.column for each in found)
        inputs = [column for column in columns if column.is_input]
        interface = dataclasses.replace(
            self.interface, columns=columns, has_header=table.has_header
        )
        x = encode([each for each in found if each.column.is_input])
        embedding = Embedding.fitted(x[rows], inputs, self._plan.bends)
        gains = np.where(embedding.is_bend, table_recipe.BEND_GAIN, 1)
        if scales is not None:
            gains *= np.repeat(scales, [column.inputs for column in inputs])[embedding.sources]
        embedding = embedding.with_gains(gains)
        features = Model(embedding.graph(), threads=self._threads).run(x)
        y_scaling = None if table.labels else standardiser(self._y[rows])
        return _Stage(
            interface,
            x,
            embedding,
            Examples(features, self._y, len(table.labels) or 1, rows, None, None, y_scaling),
        )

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
        return Model(graph, self._with_losses(stage.interface), self.options.threads)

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


def _by_content(columns: list[Found]) -> Array:
    """An order of the rows that depends on what they hold, and not on where they stand in the file."""
    keys = np.zeros(len(columns[0].values), np.uint64)
    for _, values in columns:
        # As float32, so that a number keeps its place when it is saved again with other digits.
        bits = (np.nan_to_num(values, nan=np.pi).astype(np.float32) + 0).view(np.uint32)
        keys = (keys ^ (keys >> 29) ^ bits) * np.uint64(0x9E3779B97F4A7C15)
    return np.argsort(keys, kind="stable")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:40]) + (f" and {len(names) - 40:,} more" if len(names) > 40 else "")
