"""The one trainer: it runs epochs in compiled code, and comes back to Python often."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from xornet.errors import DataError
from xornet.graph.layers import Array
from xornet.kernels.jit.calls import Call
from xornet.kernels.jit.memory import allocate, copied
from xornet.kernels.jit.threads import Program, Task, check_threads, thread_count, with_team
from xornet.kernels.rows import LOOK_AHEAD
from xornet.kernels.training import descent, epochs
from xornet.training.examples import Examples
from xornet.training.feed import Feed, format_of
from xornet.training.passes import Passes
from xornet.training.settings import Settings
from xornet.training.state import State

MOST_EPOCHS_AT_ONCE = epochs.MOST_EPOCHS_AT_ONCE
ADAM_EPSILON = 1e-8
_SLICE_COST = 300_000_000
"""Vector instructions between returns to Python, which is when Ctrl-C is noticed."""
_CALL_COST = 100
_CALIBRATION_ROWS = 8192
_NO_RATE, _NO_LOSSES = np.zeros(1), np.zeros(0)


class Assessment(NamedTuple):
    loss: float
    outputs: Array


class _Loop(NamedTuple):
    """A program, the slots that it reads, and the call that takes batch after batch through it."""

    feed: Feed
    call: Call
    batch_cost: int
    most_parts: int


@dataclass(slots=True)
class _Sweep:
    """Some epochs of a loop, with all that is needed to go on after others have used the cursor."""

    loop: _Loop
    examples: Examples
    order: Array
    rates: Array
    shuffles: bool = False
    outputs: Array | None = None
    place: epochs.Place | None = None


class Trainer:
    """Trains `state` in place. `settings` has a batch size and a loss.

    Any thread may call it, and so may a `watch` callback: such a call runs between two stretches
    of `train`, which then goes on where it was.
    """

    def __init__(self, state: State, examples: Examples, settings: Settings, seed: int) -> None:
        assert settings.batch_size and settings.loss
        check_threads(settings.threads)
        self.state, self._settings = state, settings
        self.batch_size = min(int(settings.batch_size), len(examples.rows))
        self._lock = threading.Lock()
        self._feed = feed = Feed(state.architecture, examples)
        self.use(examples)
        self._cursor = epochs.Cursor(self.batch_size, seed)
        self._bound: _Sweep | None = None
        self._loss_scale = 1.0
        self._passes = passes = Passes(state, settings, self._cursor, feed.is_sparse)
        self._round_weights = passes.round_weights()
        self._score = passes.score(settings.loss)
        begin, coefficients = self._optimiser(settings)
        tasks = [begin, *passes.load(feed, for_training=True), *self._round_weights]
        if settings.scikit_learn:
            self._loss_scale = float(examples.outputs if settings.loss == "squared" else 1)
            has_weights = examples.weights is not None
            tasks += passes.weigh(
                settings.scikit_learn.alpha, has_weights, self._loss_scale, coefficients
            )
        tasks += (
            *passes.forward(feed, for_training=True, measure=True),
            self._score,
            *passes.backward(feed, coefficients),
        )
        self._training = self._loop(feed, tasks, is_training=True)
        self.epoch_cost = self._training.batch_cost * self.batches_an_epoch
        self._assessing: dict[object, _Loop] = {}
        self._is_calibrated = True

    def use(self, examples: Examples) -> None:
        """Go on with other rows, which have the types, scalings and kind of targets of the first."""
        self._feed.check_format(examples)
        if not len(examples.rows):
            raise DataError("There are no rows to train on.")
        order = _with_look_ahead(examples.rows)
        with self._lock:
            self.examples, self._order = examples, order
            self.batches_an_epoch = -(-len(examples.rows) // self.batch_size)

    def _loop(self, feed: Feed, tasks: list[Task], is_training: bool = False) -> _Loop:
        program = Program(tasks)
        call = self._cursor.loop(program, self._passes.row_losses, is_training)
        return _Loop(feed, call, program.cost + _CALL_COST * program.calls, program.most_parts)

    @cached_property
    def _threads(self) -> int:
        return thread_count(self._settings.threads)

    def _optimiser(self, settings: Settings) -> tuple[Task, Array]:
        _, beta1, beta2, epsilon = settings.scikit_learn or (
            0,
            settings.momentum,
            settings.beta2,
            ADAM_EPSILON,
        )
        fixed = allocate([descent.REST2 + 1], np.float64, aligned=False)
        fixed[descent.EPSILON], fixed[descent.DECAY] = epsilon, settings.weight_decay
        fixed[descent.L1], fixed[descent.SHRINK] = settings.l1, settings.decoupled_decay
        fixed[descent.BETA1], fixed[descent.BETA2] = beta1, beta2
        fixed[descent.REST1], fixed[descent.REST2] = 1 - beta1, 1 - beta2
        coefficients = copied(fixed, self.state.values.dtype)
        rates, epoch = self._cursor.rates, self._cursor.epoch
        kind = self.state.rule == "adam", settings.scikit_learn is None
        call = descent.begin_step(*kind, coefficients, fixed, self.state.powers, rates, epoch)
        return Task(call), coefficients

    @property
    def has_stepped(self) -> bool:
        return self._cursor.steps > 0

    def train(
        self,
        rates: Array,
        watch: Callable[[float], None] | None = None,
        orders: Array | None = None,
    ) -> Array:
        """One epoch for each rate. Returns their losses, which end early at one that is not finite.

        `watch` is told now and then how many of these epochs are done. `orders` gives each epoch's
        rows in place of the trainer's own shuffling, followed by `LOOK_AHEAD` zeros.
        """
        with self._lock:
            shuffles = orders is None and bool(self._settings.shuffle) and self.batches_an_epoch > 1
            order = self._order if orders is None else copied(orders, np.int64)
            sweep = _Sweep(self._training, self.examples, order, rates, shuffles)
        rows, epoch, losses = order.shape[-1] - LOOK_AHEAD, 0, _NO_LOSSES
        while epoch < len(rates):
            with self._lock:
                self._is_calibrated = False
                has_diverged, (epoch, start, losses) = self._advance(sweep)
            if has_diverged:
                losses = losses[: np.isfinite(losses).argmin() + 1]
                break
            if watch:
                watch(epoch + start / rows)
        return losses / (rows * self._loss_scale)

    def last_batch(self) -> list[tuple[Array, Array, Array]]:
        """Each layer's net inputs, activations and deltas in the last step, if it changed no weights."""
        with self._lock:
            tasks, arrays = self._passes.record()
            for task in tasks:
                task.call()
        return arrays

    def calibrate(self) -> None:
        """Measure batch norm's statistics for the present weights, without dropout."""
        if self.state.architecture.precision != "float":
            with self._lock:
                self._prepare()

    def _prepare(self) -> None:
        """Bring a network's rounded weights and batch norm's statistics up to date."""
        for step in self._round_weights:
            step.call()
        has_norms = self.state.architecture.precision != "float"
        if has_norms and self.has_stepped and not self._is_calibrated:
            rows, size = self.examples.rows, self.batch_size
            count = min(max(_CALIBRATION_ROWS // size, 1), len(rows) // size) * size or len(rows)
            # Rows often come sorted by class, and each batch must be a fair sample.
            sample = np.random.default_rng(0).choice(rows, count, replace=False)
            self._look(self._calibration, self.examples, sample)
        self._is_calibrated = True

    @cached_property
    def _calibration(self) -> _Loop:
        feed, passes = self._feed, self._passes
        forward = passes.forward(feed, for_training=False, measure=True)
        return self._loop(feed, [*passes.load(feed), *forward])

    def assess(self, examples: Examples, rows: Array) -> Assessment:
        """The mean loss and the outputs on these rows, as the finished network would give them."""
        key = format_of(examples)
        with self._lock:
            if key not in self._assessing:
                self._assessing[key] = self._assessment(examples)
            self._prepare()
            shape = len(rows), examples.outputs
            outputs = allocate(shape, self.state.values.dtype, aligned=False)
            return Assessment(self._look(self._assessing[key], examples, rows, outputs), outputs)

    def _assessment(self, examples: Examples) -> _Loop:
        feed, passes = Feed(self.state.architecture, examples, with_outputs=True), self._passes
        if self._feed.is_sparse and not feed.is_sparse:
            raise DataError("X is dense, but this trainer was set up for a sparse matrix.")
        assert feed.outputs
        forward = passes.forward(feed, for_training=False, measure=False)
        store = passes.store_outputs(feed.outputs)
        return self._loop(feed, [*passes.load(feed), *forward, self._score, store])

    def _look(
        self, loop: _Loop, examples: Examples, rows: Array, outputs: Array | None = None
    ) -> float:
        """Take all the rows through a loop that changes no weights. Returns their mean loss."""
        sweep = _Sweep(loop, examples, _with_look_ahead(rows), _NO_RATE, False, outputs)
        epoch = 0
        while not epoch:
            _, (epoch, _, losses) = self._advance(sweep)
        return float(losses[0] / (len(rows) * self._loss_scale))

    def _advance(self, sweep: _Sweep) -> tuple[bool, epochs.Place]:
        """Run a stretch of batches, under the lock. Returns whether it diverged, and where it ended."""
        cursor, (feed, call, batch_cost, most_parts) = self._cursor, sweep.loop
        if self._bound is not sweep:
            before, self._bound = self._bound, None
            rows = feed.bind(sweep.examples, sweep.outputs, sweep.order.shape[-1] - LOOK_AHEAD)
            cursor.bind(sweep.order, rows, sweep.rates, sweep.shuffles)
            if sweep.place:
                cursor.go_to(sweep.place)
            if before is None or before.loop.feed.weights:
                self._passes.weigh_rows_equally()
            self._bound = sweep
        batches = _SLICE_COST // batch_cost + 1
        if most_parts == 1:
            outcome = call(batches, 0)
        else:
            outcome = with_team(min(self._threads, most_parts), partial(call, batches))
        if outcome == epochs.FAULT:
            raise DataError(f"The data has values too large for {self.state.values.dtype}.")
        sweep.place = cursor.place()
        return outcome == epochs.DIVERGED, sweep.place


def _with_look_ahead(rows: Array) -> Array:
    order = allocate([len(rows) + LOOK_AHEAD], np.int64, aligned=False)
    order[: len(rows)] = rows
    return order
