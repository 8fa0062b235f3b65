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
        self.state, self.examples = state, examples
        self.batch_size = min(int(settings.batch_size), len(examples.rows))
        self.batches_an_epoch = -(-len(examples.rows) // self.batch_size)
        self._shuffles = bool(settings.shuffle) and self.batches_an_epoch > 1
        self._threads = thread_count(settings.threads)
        self._order = _with_look_ahead(examples.rows)
        self._cursor = np.zeros(epochs.CURSOR_WORDS, np.int64)
        self._cursor[epochs.SEED] = seed
        self._rates, self._losses = np.empty((2, MOST_EPOCHS_AT_ONCE))
        self._passes = passes = Passes(state, settings, self.batch_size, self._cursor)
        self._loop = epochs.run_batches(
            self._cursor, self.batch_size, passes.row_losses, self._losses
        )
        self._binarise, self._score = passes.binarise(), passes.score(settings.loss)
        begin, coefficients = self._optimiser(settings)
        forward, backward = (
            passes.forward(dropout=True, measure=True),
            passes.backward(coefficients),
        )
        self._step = Program(
            [
                begin,
                *passes.load(examples, jitter=True),
                *self._binarise,
                *forward,
                self._score,
                *backward,
            ]
        )
        self.epoch_cost = _cost(self._step) * self.batches_an_epoch
        self._assessing: dict[Examples, Program] = {}
        self._is_calibrated = True

    def _optimiser(self, settings: Settings) -> tuple[Step, Array]:
        fixed = np.zeros(descent.REST2 + 1)
        fixed[descent.EPSILON], fixed[descent.DECAY] = ADAM_EPSILON, settings.weight_decay
        fixed[descent.BETA1], fixed[descent.BETA2] = settings.momentum, ADAM_BETA2
        fixed[descent.REST1], fixed[descent.REST2] = 1 - settings.momentum, 1 - ADAM_BETA2
        coefficients, epoch = (
            fixed.astype(self.state.values.dtype),
            Variable(self._cursor, epochs.EPOCH),
        )
        is_adam = self.state.rule == "adam"
        call = descent.begin_step(
            is_adam, coefficients, fixed, self.state.powers, self._rates, epoch
        )
        return Step(call), coefficients

    @property
    def has_stepped(self) -> bool:
        return bool(self._cursor[epochs.STEP])

    def train(self, rates: Array, watch: Callable[[float], None] | None = None) -> Array:
        """One epoch for each rate. Returns their losses, which end early at one that is not finite.

        `watch` is told now and then how many of these epochs are done.
        """
        self._rates[: len(rates)], self._is_calibrated = rates, False
        return self._sweep(
            self._step, self.examples, self._order, len(rates), self._shuffles, watch
        )

    def calibrate(self) -> None:
        """Measure batch norm's statistics for the present weights, without dropout."""
        if (
            not self._is_calibrated
            and self.has_stepped
            and self.state.architecture.precision != "float"
        ):
            batches = min(
                max(_CALIBRATION_ROWS // self.batch_size, 1),
                len(self.examples.rows) // self.batch_size,
            )
            # The training order is shuffled, so its first rows are a fair sample.
            self._prepare()
            self._sweep(
                self._calibration,
                self.examples,
                self._order[: batches * self.batch_size + LOOK_AHEAD],
            )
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
        if examples not in self._assessing:
            passes = self._passes
            forward = passes.forward(dropout=False, measure=False)
            steps = [*passes.load(examples), *forward, self._score, passes.store_outputs()]
            self._assessing[examples] = Program(steps)
        outputs = np.zeros((len(rows), examples.outputs), self.state.values.dtype)
        self._cursor[epochs.OUTPUTS] = address_of(outputs)
        (loss,) = self._sweep(self._assessing[examples], examples, _with_look_ahead(rows))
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
        cursor, total = self._cursor, len(order) - LOOK_AHEAD
        cursor[epochs.PROGRAM], cursor[epochs.ORDER] = address_of(program.table), address_of(order)
        cursor[epochs.INPUTS], cursor[epochs.TARGETS] = (
            address_of(examples.x),
            address_of(examples.y),
        )
        if examples.weights is not None:
            cursor[epochs.ROW_WEIGHTS] = address_of(examples.weights)
        cursor[epochs.TOTAL], cursor[epochs.SHUFFLE] = total, shuffles
        cursor[epochs.EPOCH] = cursor[epochs.START] = self._losses[:count] = 0
        steps_before = cursor[epochs.STEP]
        batches, at_once = count * -(-total // self.batch_size), _SLICE_COST // _cost(program) + 1
        threads = min(self._threads, program.most_parts)
        for done in range(0, batches, at_once):
            with_team(threads, partial(self._loop, min(at_once, batches - done)))
            if self._passes.fault[0]:
                raise DataError(f"The data has values too large for {self.state.values.dtype}.")
            if not (is_finite := np.isfinite(self._losses[:count])).all():
                count = int(is_finite.argmin()) + 1
                break
            if watch:
                watch(cursor[epochs.EPOCH] + cursor[epochs.START] / total)
        if program is not self._step:
            cursor[epochs.STEP] = steps_before  # Looking must not change the batches that follow.
        return self._losses[:count] / total


def _cost(program: Program) -> int:
    return program.cost + _CALL_COST * len(program.steps)


def _with_look_ahead(rows: Array) -> Array:
    order = np.zeros(len(rows) + LOOK_AHEAD, np.int64)
    order[: len(rows)] = rows
    return order
