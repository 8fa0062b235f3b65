"""A fit that is given no epochs: it trains until it is done, and restarts where it is stuck."""

import logging
import math

import numpy as np

from xornet.training.diagnosis import Case, diagnose
from xornet.training.examples import Examples
from xornet.training.fit import Fit, History, Watcher
from xornet.training.settings import Settings
from xornet.training.state import State

_ROUND_STEPS = 100
"""Progress is judged after each round: whole epochs that make at least this many steps."""
_MOST_ROUNDS = 1_000
_STALLED_ROUNDS = 5
_RATE_CUTS = 2
_PROGRESS = 0.99
_TOLERANCE = 0.04
"""Of the distance between two target levels: how near every output must come."""
_RULE_TOLERANCE, _PRINTED_ROWS = 0.45, 16
"""In a truth table that is too long to read, an output need only be on the right side."""
_SAMPLE_ROWS = 4096

# Budgets count vector instructions, not seconds, so that a seed's result does not depend on load.
_ATTEMPT_BUDGET = 2e11
_TABLE_BUDGET, _TABLE_RESTARTS = 1e10, 200
_SAMPLE_BUDGET, _SAMPLE_RESTARTS = 1e9, 4


class AutomaticFit(Fit):
    """A fit with a budget of work, and a sample of the rows by which it judges its progress."""

    def __init__(
        self,
        state: State,
        examples: Examples,
        settings: Settings,
        random: np.random.Generator,
        validation: Examples | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        super().__init__(state, examples, settings, random, validation, watcher)
        self._random, self._spent = random, 0
        self._sample = examples.sample(_SAMPLE_ROWS)
        self._baseline = examples.baseline_loss(
            self._sample, state.architecture.output, self.settings.loss
        )
        self.has_replaced_weights = False
        self.budget = _TABLE_BUDGET
        self.attempt_budget = _ATTEMPT_BUDGET
        self.restarts = _TABLE_RESTARTS
        """For a table. A caller that has a larger network to try next lowers them."""

    def _train(self) -> None:
        architecture, kept, restarts = self.state.architecture, self.history, 0
        try:
            while True:
                score_before = self._best_score
                is_solved = self._attempt()
                loss = self.trainer.assess(self.examples, self._sample).loss
                if not self.validation and (is_solved or (loss,) < self._best_score):
                    self._keep((loss,))
                if self._best_score is not score_before:
                    kept, kept_loss, self.has_replaced_weights = self.history, loss, restarts > 0
                if is_solved or not self._may_restart(restarts, kept_loss):
                    break
                restarts += 1
                logging.getLogger("xornet").debug(
                    "Stalled at loss %.3g; restart %d.", loss, restarts
                )
                self.history = History(settings=self.settings)
                # Larger first weights start the neurons further from the flat middle.
                self.state.load(architecture.initial(self._random, spread=1 + restarts % 3))
        finally:
            self.history, kept.restarts = kept, restarts
        if not is_solved:
            self._explain_failure()

    def _attempt(self) -> bool:
        """Train until the data is learned, which returns True, or the loss no longer falls."""
        round_epochs = 1 if self.validation else -(-_ROUND_STEPS // self.trainer.batches_an_epoch)
        # Binary weights flip back and forth for a long while before they settle.
        patience = _STALLED_ROUNDS * (1 if self.state.architecture.precision == "float" else 3)
        patience = self.settings.patience or (2 * patience if self.validation else patience)
        rate, cuts, stalled, best, spent_before = self.rate, 0, 0, math.inf, self._spent
        for _ in range(_MOST_ROUNDS):
            self._train_epochs(np.full(round_epochs, rate))
            self._spent += round_epochs * self.trainer.epoch_cost
            loss = math.fsum(self.history.loss[-round_epochs:]) / round_epochs
            if self.validation:
                self._validate(self.validation)
                loss = self.history.validation_loss[-1]
            elif self._is_solved():
                return True
            has_gained = loss < _PROGRESS * best - 1e-6 * self._baseline
            stalled, best = (0, loss) if has_gained else (stalled + 1, best)
            if stalled >= patience:
                self._check_weights()
                rate, cuts, stalled = 0.3 * rate, cuts + 1, 0
            if cuts > _RATE_CUTS or self._spent - spent_before > self.attempt_budget:
                break
        self._check_weights()
        return self._is_solved()

    def _is_solved(self) -> bool:
        examples, loss = self.examples, self.history.loss[-1]
        if not examples.has_two_levels:
            return loss <= 1e-6 * self._baseline
        if not examples.looks_like_rule:
            return loss <= 2e-3 * self._baseline
        has_dropout = self.settings.dropout or self.settings.input_dropout
        tolerance = (
            _RULE_TOLERANCE
            if examples.is_rule and len(examples.rows) > _PRINTED_ROWS
            else _TOLERANCE
        )
        if loss > tolerance * examples.outputs and not has_dropout:
            return False
        outputs = self.trainer.assess(examples, examples.rows).outputs
        low, high = examples.levels or examples.target_range
        miss = (
            np.abs(outputs - examples.targets(examples.rows)) * examples.cares(examples.rows)
        ).max()
        return bool(miss <= tolerance * (high - low or 1))

    def _may_restart(self, restarts: int, best_loss: float) -> bool:
        architecture, examples = self.state.architecture, self.examples
        if (
            architecture.is_linear
            and architecture.precision == "float"
            and architecture.output != "relu"
        ):
            return False
        if examples.looks_like_rule and not examples.contradiction:
            return restarts < self.restarts and self._spent < self.budget
        if best_loss > 0.99 * self._baseline and not restarts:
            return True
        is_poor = best_loss > 0.1 * self._baseline
        return is_poor and restarts < _SAMPLE_RESTARTS and self._spent < _SAMPLE_BUDGET

    def _explain_failure(self) -> None:
        if self._best_values is not None:
            self.state.values[:] = self._best_values
        rows = self.examples.rows if self.examples.looks_like_rule else self._sample
        case = Case(
            self.state.architecture, self.state.parameters(), self.examples, rows, self.history
        )
        if findings := diagnose(case, *self.trainer.assess(self.examples, rows), self._baseline):
            self.history.diagnosis = (
                f"{self.state.architecture.name} did not learn the data. "
                + " ".join(map(str, findings[:2]))
            )
