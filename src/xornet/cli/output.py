"""Results go to stdout; progress and remarks go to stderr."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from xornet.training.fit import Progress

_QUIET_SECONDS = 0.5
_SECONDS_A_LINE = 10


def remark(text: str) -> None:
    click.echo(text, file=sys.stderr)


class ProgressReport:
    """A bar on a terminal and an occasional line in a log; nothing for work that is soon over."""

    def __init__(self) -> None:
        self._due: float | None = None
        self._bar: Any = None

    def __call__(self, progress: Progress) -> None:
        now, (done, epochs, history, unit) = time.monotonic(), progress
        self._due = self._due or now + _QUIET_SECONDS
        if now < self._due:
            return
        text = f"{unit} {done:.{1 if done < 100 else 0}f}" + (f"/{epochs}" if epochs else "")
        text += f"  loss {history.loss[-1]:.4f}" if history.loss else ""
        text += (
            f"  validation {1 - history.validation_error[-1]:.2%}"
            if history.validation_error
            else ""
        )
        if not sys.stderr.isatty():
            remark(text)
            self._due = now + _SECONDS_A_LINE
            return
        if self._bar is None:
            from rich import console
            from rich import progress as bars

            columns = (
                bars.BarColumn(24),
                bars.TimeRemainingColumn(),
                bars.TextColumn("{task.description}"),
            )
            self._bar = bars.Progress(
                *columns, console=console.Console(stderr=True), transient=True
            )
            self._bar.add_task(text, total=epochs)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, description=text)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
