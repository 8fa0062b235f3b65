"""SIGTERM and SIGHUP act as Ctrl-C does, and none of the three can break off a save."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class Signals:
    """Holds the first signal that asked the command to stop, and whether it must wait."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._is_deferring = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        """A signal raises `KeyboardInterrupt`, and the exit status is 128 plus its number."""
        self.received = None
        before = {
            number: signal.signal(number, self._handle)
            for number in _STOPS
            # nohup, and a shell's `&`, ignore a signal on purpose.
            if signal.getsignal(number) not in (signal.SIG_IGN, None)
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            if self.received:
                sys.exit(128 + self.received)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """A signal that arrives in this block takes effect at its end."""
        before, self._is_deferring = self.received, True
        try:
            yield
        finally:
            self._is_deferring = False
        if self.received != before:
            raise KeyboardInterrupt

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received = self.received or number
        if not self._is_deferring and not _is_stopping():
            raise KeyboardInterrupt


def _is_stopping() -> bool:
    """Whether the code that runs now is cleaning up after an earlier signal."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


signals = Signals()
