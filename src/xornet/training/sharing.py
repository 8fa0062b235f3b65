"""The locks that let threads share a network, which trains a copy of its state and then adopts it."""

import threading
from typing import Any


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
