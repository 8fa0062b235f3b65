"""Putting off Ctrl-C and other signals while code runs that cannot be stopped halfway."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Python's signal handlers run when the block ends, and what they raise comes from there."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Handlers only ever run in the main thread.
        return
    handlers = {
        int(number): handler
        for number in signal.valid_signals()
        if callable(handler := signal.getsignal(number))
    }
    received: set[int] = set()
    with ExitStack() as handling, ExitStack() as restoring:

        def defer(number: int, frame: FrameType | None) -> None:
            if number not in received:
                received.add(number)
                handling.callback(handlers[number], number, frame)

        for number, handler in handlers.items():
            restoring.callback(signal.signal, number, handler)
            signal.signal(number, defer)
        yield
