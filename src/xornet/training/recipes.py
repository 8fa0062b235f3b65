"""The network and settings that `xornet train` uses when it is told nothing."""

import math

from xornet.training.architecture import Architecture
from xornet.training.settings import Settings

_ROWS_SEEN = 3_000_000
"""About how many rows a run trains on, counting each epoch's."""


def default_hidden(inputs: int, precision: str, is_truth_table: bool) -> tuple[int, ...]:
    if is_truth_table:
        return (max(2, 2 ** min(inputs - 1, 6)) * (1 if precision == "float" else 4),)
    width = 64 if inputs < 32 else 256 if inputs < 256 else 512
    return (max(width, 256),) * 2 if precision == "xnor" else (width,) * 2


def validation_share(rows: int) -> float | None:
    """Few rows are better spent on training: the best epoch among them would be luck."""
    return min(0.1, 3000 / rows) if rows >= 2000 else None


def recipe(
    architecture: Architecture, rows: int, is_image: bool, is_classification: bool
) -> Settings:
    is_wide = min(architecture.sizes[1:-1], default=0) >= 128
    is_float = architecture.precision == "float"
    return Settings(
        epochs=min(max(math.ceil(_ROWS_SEEN / rows), 5), 300),
        learning_rate=0.002 if is_wide and is_float else 0.01,
        schedule="cosine",
        dropout=0.2 if is_wide and is_classification and architecture.precision != "xnor" else 0.0,
        input_dropout=0.15 if is_image else 0.0,
        weight_decay=1e-5 if is_float else 0.0,
        monitor="error",
    )
