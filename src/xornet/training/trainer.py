"""The one trainer: it runs epochs in compiled code, and comes back to Python often."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from xornet.errors import DataError
from xornet.graph.layers import Array
from xornet.kernels import descent, epochs
from xornet.kernels.jit.calls import Variable
from xornet.kernels.jit.memory import address_of
from xornet.kernels.jit.threads import Program, Step, thread_count, with_team
from xornet.kernels.rows import LOOK_AHEAD
from xornet.training.examples import Examples
from xornet.training.passes import Passes
from xornet.training.settings import Settings
from xornet.training.state import State

MOST_EPOCHS_AT_ONCE = 4096
ADAM_BETA2, ADAM_EPSILON = 0.999, 1e-8
_SLICE_COST = 300_000_000
"""Vector instructions between returns to Python, which is when Ctrl-C is noticed."""
_CALL_COST = 100
_CALIBRATION_ROWS = 8192


class Assessment(NamedTuple):
    loss: float
    outputs: Array


class Trainer:
    """Trains `state` in place. `settings` has a batch size and a loss."""

    def __init__(self, state: State, examples: Examples, settings: Settings, seed: int) -> None:
        assert settings.batch_size and settings.loss
        self.state, self._settings = state, settings
        self.batch_size = min(int(settings.batch_size), len(examples.rows))
        self._threads = thread_count(settings.threads)
        self.use(examples)
        self._cursor = np.zeros(epochs.CURSOR_WORDS, np.int64)
        self._cursor[epochs.SEED] = seed
        self._rates, self._losses = np.empty((2, MOST_EPOCHS_AT_ONCE))
        self._penalty, self._loss_scale = np.zeros(1), 1.0
        self._passes = passes = Passes(state, settings, self.batch_size, self._cursor, examples)
        self._loop = epochs.run_batches(
            self._cursor, self.batch_size, passes.row_losses, self._penalty, self._losses
        )
        self._binarise = passes.binarise()
        self._score = passes.score(settings.loss)
        begin, coefficients = self._optimiser(settings)
        steps = [begin, *passes.load(examples, for_training=True), *self._binarise]
        if settings.scikit_learn:
            self._loss_scale = float(examples.outputs if settings.loss == "squared" else 1)
            has_weights = examples.weights is not None
            steps += passes.weigh(
                settings.scikit_learn.alpha,
                has_weights,
                self._loss_scale,
                coefficients,
                self._penalty,
            )
        steps += (
            *passes.forward(dropout=True, measure=True),
            self._score,
            *passes.backward(coefficients),
        )
        self._step = Program(steps)
        self.epoch_cost = _cost(self._step) * self.batches_an_epoch
        self._assessing: dict[object, Program] = {}
        self._is_calibrated = True

    def use(self, examples: Examples) -> None:
        """Go on with other rows, which have the types, scalings and kind of targets of the first."""
        self.examples = examples
        self._order = _with_look_ahead(examples.rows)
        self.batches_an_epoch = -(-len(examples.rows) // self.batch_size)

    def _optimiser(self, settings: Settings) -> tuple[Step, Array]:
        _, beta1, beta2, epsilon = settings.scikit_learn or (
            0,
            settings.momentum,
            ADAM_BETA2,
            ADAM_EPSILON,
        )
        fixed = np.zeros(descent.REST2 + 1)
        fixed[descent.EPSILON], fixed[descent.DECAY] = epsilon, settings.weight_decay
        fixed[descent.L1] = settings.l1
        fixed[descent.BETA1], fixed[descent.BETA2] = beta1, beta2
        fixed[descent.REST1], fixed[descent.REST2] = 1 - beta1, 1 - beta2
        coefficients = fixed.astype(self.state.values.dtype)
        epoch = Variable(self._cursor, epochs.EPOCH)
        kind = self.state.rule == "adam", settings.scikit_learn is None
        call = descent.begin_step(*kind, coefficients, fixed, self.state.powers, self._rates, epoch)
        return Step(call), coefficients

    @property
    def has_stepped(self) -> bool:
        return bool(self._cursor[epochs.STEP])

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
        self._rates[: len(rates)], self._is_calibrated = rates, False
        shuffles = orders is None and bool(self._settings.shuffle) and self.batches_an_epoch > 1
        order = self._order if orders is None else orders
        return self._sweep(self._step, self.examples, order, len(rates), shuffles, watch)

    def last_batch(self) -> list[tuple[Array, Array, Array]]:
        """Each layer's net inputs, activations and deltas in the last step, if it changed no weights."""
        steps, arrays = self._passes.record()
        for step in steps:
            step.call()
        return arrays

    def calibrate(self) -> None:
        """Measure batch norm's statistics for the present weights, without dropout."""
        is_binary = self.state.architecture.precision != "float"
        if is_binary and self.has_stepped and not self._is_calibrated:
            rows, size = self.examples.rows, self.batch_size
            count = min(max(_CALIBRATION_ROWS // size, 1), len(rows) // size) * size or len(rows)
            # Rows often come sorted by class, and each batch must be a fair sample.
            sample = np.random.default_rng(0).choice(rows, count, replace=False)
            self._prepare()
            self._sweep(self._calibration, self.examples, _with_look_ahead(sample))
        self._is_calibrated = True

    @cached_property
    def _calibration(self) -> Program:
        return Program(
            [*self._passes.load(self.examples), *self._passes.forward(dropout=False, measure=True)]
        )

    def _prepare(self) -> None:
        for step in self._binarise:
            step.call()

    def assess(self, examples: Examples, rows: Array) -> Assessment:
        """The mean loss and the outputs on these rows, as the finished network would give them."""
        self.calibrate()
        self._prepare()
        key = examples.x.dtype, examples.y.dtype, examples.weights is None
        if key not in self._assessing:
            passes = self._passes
            forward = passes.forward(dropout=False, measure=False)
            steps = [*passes.load(examples), *forward, self._score, passes.store_outputs()]
            self._assessing[key] = Program(steps)
        outputs = np.zeros((len(rows), examples.outputs), self.state.values.dtype)
        self._cursor[epochs.OUTPUTS] = address_of(outputs)
        (loss,) = self._sweep(self._assessing[key], examples, _with_look_ahead(rows))
        return Assessment(float(loss), outputs)

    def _sweep(
        self,
        program: Program,
        examples: Examples,
        order: Array,
        count: int = 1,
        shuffles: bool = False,
        watch: Callable[[float], None] | None = None,
    ) -> Array:
        cursor, total, x = self._cursor, order.shape[-1] - LOOK_AHEAD, examples.x
        cursor[: epochs.SEED] = (
            address_of(program.table),
            address_of(order),
            order[:1].size * (order.ndim - 1),
            total,
            shuffles,
        )
        if isinstance(x, np.ndarray):
            cursor[epochs.INPUTS] = address_of(x)
        else:
            cursor[epochs.INPUTS : epochs.TARGETS] = [
                address_of(part) for part in (x.data, x.indices, x.indptr)
            ]
        cursor[epochs.TARGETS] = address_of(examples.y)
        if examples.weights is not None:
            cursor[epochs.ROW_WEIGHTS] = address_of(examples.weights)
        cursor[epochs.EPOCH] = cursor[epochs.START] = self._losses[:count] = self._penalty[0] = 0
        steps_before = cursor[epochs.STEP]
        batches = count * -(-total // self.batch_size)
        at_once = _SLICE_COST // _cost(program) + 1
        threads = min(self._threads, program.most_parts)
        for done in range(0, batches, at_once):
            has_diverged = with_team(threads, partial(self._loop, min(at_once, batches - done)))
            if self._passes.fault[0]:
                raise DataError(f"The data has values too large for {self.state.values.dtype}.")
            if has_diverged:
                count = int(np.isfinite(self._losses[:count]).argmin()) + 1
                break
            if watch:
                watch(cursor[epochs.EPOCH] + cursor[epochs.START] / total)
        if program is not self._step:
            cursor[epochs.STEP] = steps_before  # Looking must not change the batches that follow.
        return self._losses[:count] / (total * self._loss_scale)


def _cost(program: Program) -> int:
    return program.cost + _CALL_COST * len(program.steps)


def _with_look_ahead(rows: Array) -> Array:
    order = np.zeros(len(rows) + LOOK_AHEAD, np.int64)
    order[: len(rows)] = rows
    return order
