"""The table recipe, from a table's columns to a model.

Pilot networks of a few kinds train on part of the rows. The rest of the rows choose the best mix of
those kinds, and calibrate it. The model is that mix, trained anew on every row.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xornet.data import splits
from xornet.data.tables.encoding import encode, fit_column
from xornet.data.tables.inference import Found
from xornet.data.tables.training import Table
from xornet.errors import DataError
from xornet.graph.graph import Graph
from xornet.graph.interface import Interface
from xornet.graph.layers import Array, Clip
from xornet.kernels.jit.threads import thread_count
from xornet.model import Model
from xornet.training import table_recipe
from xornet.training.calibration import MOST_LOGITS
from xornet.training.embedding import Embedding
from xornet.training.ensemble import Member, Team, joined
from xornet.training.examples import Examples
from xornet.training.extrapolation import extended
from xornet.training.fit import Fit, History, Progress, Watcher
from xornet.training.objectives import (
    LEAST_WEIGHT,
    Classes,
    Objective,
    Values,
    YesOrNo,
    prefers_logarithms,
)
from xornet.training.outliers import without_slips
from xornet.training.settings import seeded
from xornet.training.table_recipe import Choice
from xornet.workflow.job import Options

_MOST_JUDGED_ROWS = 20_000
_PILE = 0.05
_LEAST_TARGET = 1e-30
"""The last layer's weights, in float32, are smaller still."""


class Trial(NamedTuple):
    """A model that has not seen some rows, and those rows as its `run` takes them."""

    model: Model
    x: Array


class _Stage(NamedTuple):
    """Some of the table's rows, the encoding that was fitted on them, and the embedding's inputs."""

    rows: Array
    columns: list[Found]
    embedding: Embedding
    inputs: Array

    def encoded(self, rows: Array) -> Array:
        return _encoded(self.columns, rows)


class TableFit:
    """The networks of one run on a table. Call `explore`, any `trial`, and then `finish`.

    Rows are indices into the table. `groups` has a number for each of the table's rows, and rows
    that share one stay on the same side wherever the recipe sets some aside.
    """

    def __init__(self, table: Table, options: Options, watcher: Watcher | None = None) -> None:
        self.table, self.options, self._watcher = table, options, watcher
        self._random = seeded(options.seed)
        self._threads = thread_count(options.threads)
        self._objective, self._logarithms = _objectives(table)
        self._groups: Array | None = None
        search = table_recipe.search_for(len(table.y), options.precision)
        self._search = search.with_layers(options.hidden_sizes(), options.activation)
        self._team = Team(self._threads, self._report)
        self._trial_networks, self._is_finishing = 0, False
        self._choices: list[Choice] = []
        self._begun: list[tuple[_Stage, Objective, list[Member]]] = []
        self._judged = np.empty(0), np.empty(0)
        """The chosen pilots' scores on rows that they did not see, and those rows."""
        self._pilot: Model | None = None

    def describe(self) -> str:
        if self._search.members > 1:
            return "Trying a few kinds of network, and then training the best mix of them."
        hidden = list(self._search.variants[0].hidden)
        return f"Training a network ({self.options.precision}) with hidden layers {hidden}."

    def explore(self, kept: Array, held: Array, groups: Array | None = None) -> Trial:
        """Choose the model's networks. The trial is a mix of pilots that owes nothing to `held`."""
        search, self._groups = self._search, groups
        # Every variant's scores on each fold and on `held` are kept at once, so they share the room.
        room = MOST_LOGITS // (self._objective.outputs * (search.folds + 1) * len(search.variants))
        most_judged = int(np.clip(room, 1, _MOST_JUDGED_ROWS))
        folds = splits.folds(
            self._random.permutation(kept)[: table_recipe.MOST_PILOT_ROWS],
            self.table.y if self.table.task == "classification" else None,
            groups,
            search.folds,
        )
        stages = [self._stage(rows, groups) for rows, _ in folds]
        judged = [rows[:most_judged] for _, rows in folds]
        if self._logarithms:
            self._choose_scale(stages, judged, self._logarithms)
        choices = [Choice(variant) for variant in search.variants]
        pilots = self._train([(stage, self._objective, choices) for stage in stages])
        scores = np.concatenate(list(map(self._scores, stages, pilots, judged)), axis=1)
        rows = np.concatenate(judged)
        sizes = [sum(each.fit.state.architecture.weight_counts) for each in pilots[0]]
        members = [
            pilots[0][search.variants.index(variant)]._replace(correction=correction)
            for variant, correction in search.choose(self._objective, scores, rows, sizes)[0]
        ]
        self._pilot = self._model(stages[0], self._objective, members)

        # Once the trial is settled, the held-out rows may have their say in the model too.
        extra = held[:most_judged]
        rows = np.concatenate([rows, extra])
        scores = np.concatenate([scores, self._scores(stages[0], pilots[0], extra)], axis=1)
        self._choices, mixed = search.choose(self._objective, scores, rows, sizes)
        self._judged = mixed, rows
        self._begun = []
        return Trial(self._pilot, stages[0].encoded(held))

    def trial(self, kept: Array, held: Array, groups: Array | None = None) -> Trial:
        """Two of the chosen networks, trained on `kept` alone."""
        # A trial draws from its own generator, so that the model is the same with or without it.
        begun, random, self._random = self._begun, self._random, self._random.spawn(1)[0]
        choices = self._choices[:2]
        self._trial_networks += len(choices)
        try:
            rows = self._random.permutation(kept)[: table_recipe.MOST_PILOT_ROWS]
            stage = self._stage(rows, self._groups)
            (members,) = self._train([(stage, self._objective, choices)])
        finally:
            self._begun, self._random = begun, random
        return Trial(self._model(stage, self._objective, members), stage.encoded(held))

    def finish(self, rows: Array) -> None:
        """Train the model."""
        stage = self._stage(self._random.permutation(rows), self._groups)
        self._is_finishing = True
        objective = self._objective
        (members,) = self._train([(stage, objective, self._choices)])
        if objective.has_rare_class:
            sample = stage.rows[: max(min(MOST_LOGITS // objective.outputs, 200_000), 1)]
            scores = self._run(joined(stage.embedding, members, None)).run(stage.encoded(sample))
            shift = objective.rate_correction(scores, sample, *self._judged)
            members[:] = [each._replace(correction=each.correction.then(shift)) for each in members]

    def model(self) -> Model:
        """After Ctrl-C: the model's finished networks, or else the pilots, finished or not."""
        if self._pilot and not self._begun:
            return self._pilot
        stage, objective, members = self._begun[0]
        finished = [
            each for each in members if len(each.fit.history.loss) == each.fit.settings.epochs
        ]
        if self._pilot and not (finished and self._is_finishing):
            return self._pilot
        begun = [member for member in members if member.fit.trainer.has_stepped]
        return self._model(stage, objective, finished if self._pilot else (finished or begun)[:1])

    @property
    def networks_trained(self) -> int:
        return self._team.finished

    @property
    def has_stepped(self) -> bool:
        members = self._begun[0][2] if self._begun else []
        return bool(self._pilot) or any(member.fit.trainer.has_stepped for member in members)

    def _choose_scale(self, stages: list[_Stage], judged: list[Array], logarithms: Values) -> None:
        """Whether to learn the values or their logarithms."""
        plain = self._objective
        assert isinstance(plain, Values)
        rows, probe, answers = np.concatenate(judged), [Choice(self._search.variants[0])], []
        for objective in plain, logarithms:
            pilots = self._train([(stage, objective, probe) for stage in stages])
            (scores,) = np.concatenate(list(map(self._scores, stages, pilots, judged)), axis=1)
            answers.append(objective.values(objective.last_correction(scores, rows).apply(scores)))
        if prefers_logarithms(
            plain.values(plain.y[rows]), answers[0], answers[1], plain.weights[rows]
        ):
            self._objective = logarithms

    def _stage(self, rows: Array, groups: Array | None) -> _Stage:
        if (counts := self._objective.weights[rows] > LEAST_WEIGHT).any():
            rows = rows[counts]
        found = [
            fit_column(each, rows) if each.column.is_input else each for each in self.table.columns
        ]
        embedding, inputs = Embedding.fitted(
            _encoded(found, rows),
            [column for column, _ in found if column.is_input],
            (self._logarithms or self._objective).sketch(rows, self._random),
            self._objective.weights[rows],
            np.arange(len(rows)) if groups is None else groups[rows],
            self._random,
        )
        return _Stage(rows, found, embedding, inputs)

    def _train(self, tasks: list[tuple[_Stage, Objective, list[Choice]]]) -> list[list[Member]]:
        threads = max(self._threads // sum(len(choices) for *_, choices in tasks), 1)
        begun = [
            (stage, objective, [self._member(stage, objective, each, threads) for each in choices])
            for stage, objective, choices in tasks
        ]
        self._begun = begun
        self._team.run([member.fit for *_, members in begun for member in members])
        return [members for *_, members in begun]

    def _member(self, stage: _Stage, objective: Objective, choice: Choice, threads: int) -> Member:
        (variant, correction), rows = choice, stage.rows
        gains = stage.embedding.gains(variant.bend_gain, variant.importance_power)
        ramps = stage.embedding.features(gains)
        weights = None if self.table.weights is None else objective.weights[rows]
        y, order = objective.y[rows], np.arange(len(rows))
        examples = Examples(stage.inputs, y, objective.outputs, order, weights, ramps=ramps)
        state = self._search.start(variant, len(ramps), objective, rows, self._random)
        settings = self._search.completed(
            self.options.over(self._search.settings(variant, len(rows))),
            variant,
            objective,
            len(rows),
        )
        settings = dataclasses.replace(settings, threads=threads)
        fit = Fit(state, examples, settings, self._random, None, self._team.watch)
        return Member(fit, gains, correction)

    def _scores(self, stage: _Stage, members: Sequence[Member], rows: Array) -> Array:
        """(members, rows, outputs)."""
        x = stage.encoded(rows)
        return np.array(
            [self._run(joined(stage.embedding, [each], None)).run(x) for each in members]
        )

    def _run(self, graph: Graph) -> Model:
        return Model(graph, threads=self._threads)

    def _model(self, stage: _Stage, objective: Objective, members: list[Member]) -> Model:
        table, columns = self.table, tuple(column for column, _ in stage.columns)
        graph = joined(stage.embedding, members, objective.unscaling())
        if layers := objective.last_layers():
            graph = graph.then(Graph.chain(objective.outputs, layers))
        if isinstance(objective, Values):
            if self.options.precision == "float":
                starts = np.cumsum([0, *(column.inputs for column in columns)])[:-1]
                numbers = starts[[column.kind in ("number", "date") for column in columns]]
                x, is_relative = stage.encoded(stage.rows), objective is self._logarithms
                graph = extended(graph, self._run(graph).run, x, numbers, is_relative)
            graph = _never_negative(graph, table.y)
        interface = Interface(
            table.task,
            table.labels,
            output_names=table.target_names if len(table.targets) > 1 else (),
            columns=columns,
            has_header=table.has_header,
            losses=members[0].fit.history.sketch(),
        )
        return Model(graph, interface, self.options.threads)

    def _report(self, networks_done: float) -> None:
        if self._watcher:
            search, probes = self._search, 2 if self._logarithms else 0
            count = (len(search.variants) + probes) * search.folds + self._trial_networks
            count += len(self._choices) or search.members
            self._watcher(Progress(min(networks_done, count), count, History(), "network"))


def _objectives(table: Table) -> tuple[Objective, Values | None]:
    """The table's own, and the logarithms of its values if those may be better to learn."""
    y = table.y
    weights = np.ones(len(y)) if table.weights is None else table.weights / table.weights.mean()
    if table.task == "classification":
        return Classes(y.astype(np.int32), len(table.labels), weights), None
    if table.task == "logic":
        return YesOrNo(y.astype(np.float32), y.shape[1], weights), None
    y = without_slips(y.reshape(len(y), -1))
    if y.any() and np.abs(y).max() < _LEAST_TARGET:
        raise DataError(
            f"The targets are all below {_LEAST_TARGET:g}: give them in a smaller unit."
        )
    return Values.of(y, weights), Values.as_logarithms(y, weights)


def _never_negative(graph: Graph, y: Array) -> Graph:
    """Targets that pile up at 0 and never go below it are amounts, and so are their predictions."""
    y = y.reshape(len(y), -1)
    is_amount = (y.min(axis=0) == 0) & ((y == 0).mean(axis=0) >= _PILE)
    if not is_amount.any() or graph.output_offset is not None:
        return graph
    lows = np.where(is_amount, 0, -np.inf).astype(np.float32)
    return graph.then(Graph.chain(len(lows), [Clip(lows, np.full_like(lows, np.inf))]))


def _encoded(columns: list[Found], rows: Array) -> Array:
    return encode([(column, values[rows]) for column, values in columns if column.is_input])
