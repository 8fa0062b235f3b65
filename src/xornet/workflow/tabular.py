"""A run that trains on a table, and scores the recipe on rows held out from it."""

import numpy as np

from xornet.data.tables.training import Table
from xornet.errors import DataError
from xornet.evaluation import Scores, Tally
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.model import Model
from xornet.training.fit import History, Watcher
from xornet.workflow.findings import describe, leaks
from xornet.workflow.job import LEAST_ROWS, Job, Options
from xornet.workflow.splitting import split
from xornet.workflow.table_fit import TableFit


class TableJob(Job):
    def __init__(self, table: Table, options: Options, watcher: Watcher | None = None) -> None:
        self.table, self.options = table, options
        self._y = table.y.astype(np.int32) if table.labels else table.y[:, None]
        if len(self._y) < LEAST_ROWS:
            raise DataError(f"{table.source} has {len(self._y)} rows, too few to hold some out.")
        self._rows, self._kept, self._held, self._copies = split(table)
        self._fit = TableFit(table, options, watcher)
        self._scores: Scores = {}
        self.interface = Interface(table.task, table.labels)

    def describe(self) -> list[str]:
        copies = f"{self._copies:,} rows repeat another. None is held out apart from its twin."
        return [
            *describe(self.table),
            *[copies] * bool(self._copies),
            *leaks(self.table, self._kept, self._held),
            self._fit.describe(),
        ]

    def run(self) -> None:
        pilot, x = self._fit.explore(self._kept, self._held)
        tally = Tally(self.interface)
        tally.add(pilot.answer(x), self._answers(self._held))
        self._scores = tally.scores() | {"baseline": self._baseline()}
        self._fit.finish(self._rows)

    def _answers(self, rows: Array) -> Array:
        return np.array(self.table.labels)[self._y[rows]] if self.table.labels else self._y[rows, 0]

    def _baseline(self) -> float:
        """The accuracy of the commonest class, or the RMSE of the mean."""
        kept, held = self._y[self._kept], self._y[self._held]
        if self.table.labels:
            return float((held == np.bincount(kept).argmax()).mean())
        return float(np.sqrt(np.mean((held - kept.mean()) ** 2)))

    def model(self) -> Model:
        return self._fit.model()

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
        return self._fit.history

    @property
    def has_stepped(self) -> bool:
        return self._fit.has_stepped
