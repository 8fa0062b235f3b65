"""The network and settings that `xornet train` uses when it is told nothing."""

import math

from xornet.graph.layers import Size
from xornet.kernels.training import bfloat16
from xornet.precision import Precision
from xornet.training.architecture import Architecture
from xornet.training.settings import Settings

_ROWS_SEEN = 3_000_000
"""About how many rows a run trains on, counting each epoch's."""
_WEIGHTS_SEEN = 5e12
"""Rows seen times weights: this keeps a large network's run to a few minutes."""


def default_hidden(inputs: int, precision: str) -> tuple[int, ...]:
    width = 64 if inputs < 32 else 256 if inputs < 256 else 512
    return (max(width, 256),) * 2 if Precision.named(precision).has_signs else (width,) * 2


def validation_share(rows: int) -> float | None:
    """Few rows are better spent on training: the best epoch among them would be luck."""
    return min(0.1, 3000 / rows) if rows >= 2000 else None


def recipe(architecture: Architecture, rows: int, image_shape: Size, task: str) -> Settings:
    weights = sum(plan.inputs * plan.outputs for plan in architecture.layers)
    rows_seen = min(_ROWS_SEEN, _WEIGHTS_SEEN / weights)
    is_wide = min(architecture.sizes[1:-1], default=0) >= 128
    is_float, is_long = architecture.precision == "float", rows >= 10_000
    has_signs = Precision.named(architecture.precision).has_signs
    drops_out = is_wide and task == "classification" and not has_signs
    return Settings(
        epochs=min(max(math.ceil(rows_seen / rows), 5), 300),
        learning_rate=0.002 if is_wide and (is_float or is_long) else 0.01,
        schedule="cosine",
        dropout=0.1 if drops_out else 0.0,
        input_dropout=0.1 if image_shape else 0.0,
        weight_decay=1e-5 if is_float else 0.0,
        bfloat16_from=_bfloat16_from(image_shape) if is_wide and task == "classification" else None,
        pixel_strides=_pixel_strides(image_shape) if task == "classification" else None,
    )


def _bfloat16_from(image_shape: Size) -> int | None:
    """Three digits are plenty for pixels and hidden layers, when only a class is asked for.

    Other inputs keep all of theirs: the class may hang on a small difference between two columns.
    """
    if not bfloat16.IS_FASTER:
        return None
    return 0 if image_shape else 1


def _pixel_strides(shape: Size) -> tuple[int, int] | None:
    """None for images so small that one pixel is a large step."""
    if len(shape) not in (2, 3):
        return None
    height, width, channels = (
        (*shape[1:], 1) if shape[0] <= 4 and len(shape) == 3 else (*shape, 1)[:3]
    )
    return (width * channels, channels) if min(height, width) >= 20 else None
