"""Hidden activations in two dimensions."""

import numpy as np

from xornet.graph.layers import Array


def plane_of(activations: Array) -> Array:
    """Two neurons as they are, and more by their first two principal components."""
    if activations.shape[1] > 2:
        centred = activations - activations.mean(axis=0, dtype=float)
        axes = np.linalg.svd(centred, full_matrices=False)[2][:2]
        # An axis may come out either way round, which would make a moving picture flicker.
        activations = centred @ (axes.T * np.where(axes.sum(axis=1) < 0, -1, 1))
    return np.pad(activations, ((0, 0), (0, 2 - activations.shape[1])))
