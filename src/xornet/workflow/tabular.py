"""A run that trains on a table, and scores the recipe on rows held out from it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from xornet.data.splits import LEAST_ROWS
from xornet.data.tables.training import Table
from xornet.errors import DataError
from xornet.evaluation import score_encoded, score_table
from xornet.evaluation.report import details, headline
from xornet.evaluation.tallies import Scores
from xornet.graph.interface import Interface
from xornet.model import Model
from xornet.text import counted, figure
from xornet.training.fit import Watcher
from xornet.workflow.findings import describe, leaks
from xornet.workflow.job import Job, Options
from xornet.workflow.second_table import TestRows
from xornet.workflow.splitting import Split, split
from xornet.workflow.table_fit import TableFit, Trial
from xornet.workflow.ties import find_date, find_repeating_id

_WORSE = 1.2
"""An error this many times another is clearly larger."""


class _Doubt(NamedTuple):
    """A column that may flatter the score on random rows, and what to say if it does."""

    table: Table
    """With that column as its group or its time."""
    advice: str


class TableJob(Job):
    """A table, its split and the recipe's networks, and the report on each trial of them."""

    def __init__(
        self,
        table: Table,
        options: Options,
        watcher: Watcher | None = None,
        test: TestRows | None = None,
    ) -> None:
        self.table, self.options, self._test = table, options, test
        if len(table.y) < LEAST_ROWS:
            raise DataError(
                f"{table.source} has {counted(len(table.y), 'row')}, too few to hold some out."
            )
        self._split = split(table)
        if (kept := len(self._split.kept)) < LEAST_ROWS // 2:
            raise DataError(
                f"Without the rows {_which(table)}, {table.source} has only {kept} to learn from."
            )
        self._fit = TableFit(table, options, watcher)
        self._report: list[str] = []
        self.interface = Interface(table.task, table.labels)

    def describe(self) -> list[str]:
        table, (rows, kept, held, groups) = self.table, self._split
        lines = describe(table)
        if groups is not None and not (table.group or table.time):
            copies = len(rows) - groups.max() - 1
            lines.append(
                f"Found {counted(copies, 'repeated row')}. None is held out apart from its twin."
            )
        return [*lines, *leaks(table, kept, held), self._fit.describe()]

    def run(self) -> None:
        rows, kept, held, groups = self._split
        pilot = self._fit.explore(kept, held, groups)
        if not self._test:
            self._score(pilot)
        self._fit.finish(rows)

    def _score(self, pilot: Trial) -> None:
        scores = self._scores(pilot, self._split)
        first = f"Test {_summary(self.table, self._split, scores)}"
        self._report = [f"{first}. The model then learned from those rows too.", *details(scores)]
        for table, advice in _doubts(self.table):
            other = split(table)
            if len(other.kept) < len(other.held):
                continue
            again = self._scores(self._fit.trial(other.kept, other.held, other.groups), other)
            self._report += ["", f"Tested again: {_summary(table, other, again)}."]
            if _is_worse(again, scores):
                self._report += [*details(again), advice]
            else:
                self._report.append("That is not much worse, so you can believe the first score.")

    def _scores(self, trial: Trial, rows: Split) -> Scores:
        weights = None if self.table.weights is None else self.table.weights[rows.held]
        return score_encoded(trial.model, trial.x, self.table.y[rows.held], weights)

    def model(self) -> Model:
        return self._fit.model()

    def verdict(self, model: Model) -> str:
        if not self._test:
            return "\n".join(self._report)
        name, data, hints = self._test
        scores = score_table(model, data, hints)
        first = f"Test {headline(scores, which=f'of {name}')}"
        if self.table.weights is not None and not scores["weighted"]:
            first += ", which has no weights"
        return "\n".join([f"{first}. The model has not learned from them.", *details(scores)])

    def account(self, seconds: float) -> str:
        return (
            f"Trained {self._fit.networks_trained} networks, pilots included, in {seconds:.3g} s."
        )

    @property
    def has_stepped(self) -> bool:
        return self._fit.has_stepped


def _doubts(table: Table) -> list[_Doubt]:
    if table.group or table.time:
        return []
    doubts = []
    if repeating := find_repeating_id(table):
        name = repr(repeating.found.column.name)
        if repeating.is_category:
            advice = (
                f"Believe the first score for rows with a {name} that is in the table, "
                f"and this one for a new {name}."
            )
        else:
            advice = (
                f"Believe this score for a new {name}. Rows with the same {name} resemble each "
                f"other, so the first holds only for those in the table. "
                f"To train for new ones, give {name} as the group."
            )
        doubts.append(_Doubt(dataclasses.replace(table, group=repeating.found), advice))
    if date := find_date(table):
        advice = (
            "Believe this score for later dates. The first holds only between the table's dates. "
            f"To train for later ones, give {date.column.name!r} as the time."
        )
        doubts.append(_Doubt(dataclasses.replace(table, time=date), advice))
    return doubts


def _is_worse(scores: Scores, first: Scores) -> bool:
    if "accuracy" not in scores:
        pairs = zip(scores.get("outputs", [scores]), first.get("outputs", [first]), strict=True)
        return any(output["rmse"] > _WORSE * before["rmse"] for output, before in pairs)
    errors, before = ((1 - each["accuracy"]) * scores["rows"] for each in (scores, first))
    # The margins keep a row or two from deciding it.
    return errors > _WORSE * before + 2 or scores["log_loss"] > _WORSE * first["log_loss"] + 0.05


def _which(table: Table) -> str:
    """The held-out rows, in words."""
    if table.group:
        unseen = f"with an unseen {table.group.column.name!r}"
        return f"{unseen} that starts last by {table.time.column.name!r}" if table.time else unseen
    return f"that are the latest by {table.time.column.name!r}" if table.time else ""


def _summary(table: Table, rows: Split, scores: Scores) -> str:
    text = headline(scores, "held-out row", _which(table))
    if len(table.targets) > 1:
        return text
    y = table.y
    weights = np.ones(len(y)) if table.weights is None else table.weights
    kept, held = rows.kept, rows.held
    if table.labels:
        commonest = np.bincount(y[kept].astype(int), weights[kept]).argmax()
        accuracy = np.average(y[held] == commonest, weights=weights[held])
        return f"{text}; as a baseline, the commonest class gives {accuracy:.2%}"
    errors = y[held] - np.average(y[kept], weights=weights[kept])
    rmse = np.average(errors**2, weights=weights[held]) ** 0.5
    return f"{text}; as a baseline, the mean gives RMSE {figure(rmse)}"
