"""Batches of images for PyTorch: scaled, and for training shifted and mirrored at random."""

import numpy as np
import torch

from xornet.graph.graph import Scaling
from xornet.graph.layers import Array


def as_batch(images: Array, scaling: Scaling, device: torch.device) -> torch.Tensor:
    """From (rows, height, width, channels). The channels stay last in memory, which is fastest."""
    offset, factor = (
        torch.tensor(values, dtype=torch.float32, device=device)
        for values in vars(scaling).values()
    )
    # Bytes are the quickest to send to a GPU, and Apple's has no float64.
    if images.dtype != np.uint8:
        images = images.astype(np.float32, copy=False)
    return ((torch.from_numpy(images).to(device).float() - offset) * factor).permute(0, 3, 1, 2)


def augmented(images: Array, random: np.random.Generator) -> Array:
    """Colour images are taken for photographs, which move further and can be mirrored. Writing cannot."""
    rows, height, width, channels = images.shape
    reach = min(height, width) // (8 if channels == 3 else 20)
    ys, xs = (
        (np.arange(side) + random.integers(-reach, reach + 1, (rows, 1))).clip(0, side - 1)
        for side in (height, width)
    )
    if channels == 3:
        xs = np.where(random.random((rows, 1)) < 0.5, xs[:, ::-1], xs)
    return images[np.arange(rows)[:, None, None], ys[:, :, None], xs[:, None, :]]
