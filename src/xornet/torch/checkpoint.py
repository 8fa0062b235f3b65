"""The file from which a killed run goes on. Training never stops for trouble with it."""

import io
import logging
import os
from pathlib import Path
from typing import Any

import torch

from xornet.errors import OutputError
from xornet.files import write_atomically

_logger = logging.getLogger("xornet")


class Checkpoint:
    """Where a run's state is kept, and whether the user knows that it cannot be written."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._has_warned = False

    def save(self, state: dict[str, Any]) -> None:
        torch.save(state, buffer := io.BytesIO())
        try:
            write_atomically(self._path, buffer.getvalue())
        except OutputError as error:
            if not self._has_warned:
                _logger.warning("%s Training goes on without this checkpoint.", error)
            self._has_warned = True

    def load(self) -> dict[str, Any] | None:
        if not os.path.isfile(self._path):
            return None
        try:
            state = torch.load(self._path, "cpu", weights_only=True)
            epoch = len(state["history"]["loss"]) + 1
        except Exception:
            _logger.warning("The checkpoint %s is damaged, so training starts again.", self._path)
            return None
        _logger.info("Resuming from %s, in epoch %d.", self._path, epoch)
        return state

    def discard(self) -> None:
        try:
            if os.path.isfile(self._path):
                self._path.unlink()
        except OSError as error:
            _logger.warning("Cannot remove %s: %s.", self._path, error.strerror or error)
