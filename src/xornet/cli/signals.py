"""SIGTERM and SIGHUP act as Ctrl-C does."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class Signals:
    """Holds the first signal that asked the command to stop."""

    def __init__(self) -> None:
        self.received: int | None = None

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

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received = self.received or number
        if not _is_stopping():
            raise KeyboardInterrupt


def _is_stopping() -> bool:
    """Whether the code that runs now is cleaning up after an earlier signal."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


signals = Signals()
