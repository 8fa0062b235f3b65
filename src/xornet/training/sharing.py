"""The locks that let threads share a network, which trains a copy of its state and then adopts it."""

import os
import threading
from typing import Any
from weakref import WeakSet


class Locks:
    """A network's two locks. Whoever needs both takes `training` first.

    `training` is held for a whole fit, so that fits take turns. `access` is held only to read or
    to replace the fitted state, so that a prediction never waits for a fit.
    """

    def __init__(self) -> None:
        self.renew()
        _all_locks.add(self)

    def renew(self) -> None:
        self.training = threading.RLock()
        self.access = threading.RLock()
        self.is_changing = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Locks, ()


def _renew_all() -> None:
    """A forked child has none of the threads that would release a lock."""
    for locks in _all_locks:
        locks.renew()


_all_locks: WeakSet[Locks] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
