"""Shapley values: each column's fair share of how far a prediction is from the mean one.

A set of columns is worth the mean prediction for background rows that are given the explained
row's values in those columns.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xornet.attribution.bars import Bar, Chart, number, printable
from xornet.attribution.sample import Sample
from xornet.attribution.subject import Subject
from xornet.errors import SettingError
from xornet.graph.layers import Array

_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class Contributions:
    """What moved one prediction. For each output, `values` add up to `prediction` − `mean`."""

    columns: list[str]
    cells: list[str]
    """The row's value in each column, as the model has read it."""
    outputs: list[str]
    """The classes, whose probabilities are explained, or else the model's outputs."""
    values: Array
    """(columns, outputs)."""
    prediction: Array
    mean: Array
    """Of the predictions for the background."""
    answer: str | None
    """Where the outputs are classes: the one that is predicted."""
    rows: int
    """In the background, which was drawn from `rows_read`."""
    rows_read: int
    is_exact: bool
    """Whether every set of columns was tried. If not, the shares are estimates; their sum is not."""

    def by_column(self, output: object = None) -> dict[str, float]:
        """For a class or output by its name: by default the predicted class, or the first output."""
        output = self.answer if output is None else output
        if output is not None and str(output) not in self.outputs:
            raise SettingError(f"There is no output {output!r}, only such as {self.outputs[:5]}.")
        at = 0 if output is None else self.outputs.index(str(output))
        return dict(zip(self.columns, self.values[:, at].tolist(), strict=True))

    def charts(self) -> list[Chart]:
        shown = self.outputs if self.answer is None else [self.answer]
        return [self._chart(self.outputs.index(name)) for name in shown]

    def _chart(self, at: int) -> Chart:
        name, values = printable(self.outputs[at]), self.values[:, at].tolist()
        rows = f"{self.rows:,}" + (f" of {self.rows_read:,}" if self.rows < self.rows_read else "")
        change = self.prediction[at] - self.mean[at]
        title = (
            f"{name if self.answer is None else f'Probability of {name}'}: "
            f"{number(self.prediction[at], change)}, against a mean of "
            f"{number(self.mean[at], change)} on {rows} rows"
        )
        bars = map(Bar, self.columns, self.cells, values)
        return Chart(title, sorted(bars, key=lambda bar: -abs(bar.value)), adds_up=True)

    def as_dict(self) -> dict[str, Any]:
        return {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in vars(self).items()
        }

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.charts()))


def shapley_values(subject: Subject, row: Array, sample: Sample, seed: int) -> Contributions:
    background, columns = sample.x, len(subject.columns)
    prediction, starts = subject.predictions(row[None])[0], subject.predictions(background)
    is_exact = 2**columns * len(background) <= subject.affordable_runs
    if is_exact:
        values = _over_all_sets(subject, row, background, starts.mean(axis=0), prediction)
    else:
        values = _over_random_orders(subject, row, background, starts, prediction, seed)
    names, answer = subject.output_names, None
    if subject.has_classes:
        model = subject.model
        answer = names[subject.interface.answers(model.graph, model.run(row[None])).item()]
    return Contributions(
        columns=subject.names,
        cells=subject.cells(row),
        outputs=names,
        values=values,
        prediction=prediction,
        mean=starts.mean(axis=0),
        answer=answer,
        rows=len(background),
        rows_read=sample.rows_read,
        is_exact=is_exact,
    )


def _copies_at_once(subject: Subject, background: Array) -> int:
    return max(_VALUES_AT_ONCE // (background.size + len(background) * subject.outputs), 1)


def _over_all_sets(
    subject: Subject, row: Array, background: Array, mean: Array, prediction: Array
) -> Array:
    """The empty set is worth `mean` and the full one `prediction`, so neither is run again."""
    columns = len(subject.columns)
    # The share of all orders in which just some given columns, this many, come before another.
    shares = np.array([1 / (columns * math.comb(columns - 1, size)) for size in range(columns)])
    values = np.tile((prediction - mean) / columns, (columns, 1))
    sets, at_once = np.arange(1, 2**columns - 1), _copies_at_once(subject, background)
    for start in range(0, len(sets), at_once):
        members = (sets[start : start + at_once, None] >> np.arange(columns)) & 1 == 1
        mixed = np.where(members[:, None, subject.column_of_input], row, background)
        outputs = subject.predictions(mixed.reshape(-1, len(row)))
        worths = outputs.reshape(len(members), len(background), -1).mean(axis=1) - mean
        sizes = members.sum(axis=1, keepdims=True)
        values += np.where(members, shares[sizes - 1], -shares[sizes]).T @ worths
    return values


def _over_random_orders(
    subject: Subject, row: Array, background: Array, starts: Array, prediction: Array, seed: int
) -> Array:
    """Each background row becomes `row` a column at a time, in a random order and in its reverse."""
    columns, random = len(subject.columns), np.random.default_rng([seed, 1])
    copies = max(subject.affordable_runs // (2 * columns * len(background)), 1)
    copies = min(copies, _copies_at_once(subject, background))
    background, starts = np.tile(background, (copies, 1)), np.tile(starts, (copies, 1))
    turns = random.permuted(np.tile(np.arange(columns), (len(background), 1)), axis=1)
    values = np.zeros((columns, len(prediction)))
    for turn_of_column in turns, columns - 1 - turns:
        turn_of_input, orders = turn_of_column[:, subject.column_of_input], turn_of_column.argsort()
        mixed, before = background.astype(np.result_type(row, background)), starts
        for turn in range(columns):
            np.copyto(mixed, row, where=turn_of_input == turn)
            after = prediction if turn == columns - 1 else subject.predictions(mixed)
            for totals, changes in zip(values.T, (after - before).T, strict=True):
                totals += np.bincount(orders[:, turn], changes, columns)
            before = after
    return values / (2 * len(background))
