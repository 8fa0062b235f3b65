"""What lets threads share a network: it trains a copy of its state, and adopts it when done."""

import threading
from typing import Any

from xornet.training.state import State


class Locks:
    """A network's two locks. Whoever needs both takes `training` first.

    `training` is held for a whole fit, so that fits take turns. `access` is held only to read or
    to replace the fitted state, so that a prediction never waits for a fit.
    """

    def __init__(self) -> None:
        self.training = threading.RLock()
        self.access = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Locks, ()


def copy_of(state: State, spare: State | None = None) -> State:
    """With the optimiser's moments. A `spare` of the same architecture and rule is overwritten."""
    copy = spare or State(state.architecture, state.rule)
    copy._vectors[...] = state._vectors
    copy.powers[...] = state.powers
    return copy
