"""A bipolar associative memory."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from xornet.data.arrays import as_numbers
from xornet.errors import DataError, SettingError
from xornet.graph.layers import Array
from xornet.training.settings import check_whole, seeded

MOST_NEURONS = 20_000


class HopfieldMemory:
    """Stores patterns of −1 and +1 by Hebb's rule. It holds about 0.14 random patterns a neuron."""

    def __init__(self, neurons: int) -> None:
        check_whole("neurons", neurons, 1)
        if neurons > MOST_NEURONS:
            raise SettingError(f"A memory may have {MOST_NEURONS:,} neurons.")
        self.weights = np.zeros((neurons, neurons))

    def _rows(self, patterns: ArrayLike) -> Array:
        array = as_numbers(patterns, "A pattern")
        neurons = len(self.weights)
        if (
            neurons not in (array.size, array[0].size if array.ndim and len(array) else 0)
            or not np.isin(array, (-1, 1)).all()
        ):
            raise DataError(
                f"A pattern is {neurons} values, each −1 or +1. For 0 and 1, pass 2 * pattern - 1."
            )
        return array.reshape(-1, neurons).astype(float)

    def store(self, patterns: ArrayLike) -> Self:
        """One pattern or several, each in any shape."""
        rows = self._rows(patterns)
        self.weights += rows.T @ rows / len(self.weights)
        np.fill_diagonal(self.weights, 0)
        return self

    def energy(self, pattern: ArrayLike) -> float:
        """−½ sᵀWs, which no step of `recall` raises."""
        (state,) = self._rows(pattern)
        return float(-state @ self.weights @ state / 2)

    def recall(self, cue: ArrayLike, seed: int | None = 0) -> Array:
        """Flip neurons that disagree with their input, one at a time in random order, until none does."""
        states, random = self._rows(cue), seeded(seed)
        for state in states:
            field = self.weights @ state
            while len(unhappy := np.flatnonzero(state * field < -1e-9)):
                neuron = random.choice(unhappy)
                state[neuron] *= -1
                field += 2 * state[neuron] * self.weights[neuron]
        return states.astype(int).reshape(np.shape(cue))
