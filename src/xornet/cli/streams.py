"""Standard streams that may be closed, full, hung up or no longer read."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TextIO

from xornet.errors import OutputError


class _Outlet(io.BufferedIOBase):
    """Holds a stream's bytes side. It flushes each write, and discards all after one has failed."""

    def __init__(self, target: BinaryIO, carries_results: bool) -> None:
        self._target, self._carries_results = target, carries_results

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            # Under `python -u`, the target may take only a part.
            while rest:
                rest = rest[self._target.write(rest) :]
            self._target.flush()
        except OSError as error:
            # Python would otherwise try the unwritten bytes again as it exits, and complain.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if self._carries_results:
                if isinstance(error, BrokenPipeError):
                    sys.exit(1)
                raise OutputError(f"Cannot write to stdout: {error.strerror}.") from error
        return len(whole)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._target.fileno()

    def isatty(self) -> bool:
        return self._target.isatty()


def _guarded(stream: TextIO, carries_results: bool) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    outlet: Any = _Outlet(stream.buffer, carries_results)
    # Windows gives a redirected stream a code page that lacks the signs in formulas and tables.
    return io.TextIOWrapper(outlet, "utf-8", "replace", write_through=True)


@contextmanager
def guarded_streams() -> Iterator[None]:
    """A remark that cannot be written is dropped. A result that cannot ends the command with 1."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            # The next file to be opened would get the closed stream's descriptor, and with it what
            # libraries write there. This stand-in is read-only, so that writing still fails.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), mode, closefd=False))
    before = sys.stdout, sys.stderr
    sys.stdout = _guarded(sys.stdout, carries_results=True)
    sys.stderr = _guarded(sys.stderr, carries_results=False)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = before
