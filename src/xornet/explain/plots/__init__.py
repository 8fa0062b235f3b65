"""Pictures of a network or a `Model`. Each draws on `ax`, or on a new figure, and returns the axes."""

from xornet.explain.plots.bars import columns
from xornet.explain.plots.diagram import network
from xornet.explain.plots.planes import hidden_space, regions, side_by_side
from xornet.explain.plots.scores import animation, confusion_matrix, loss_curves
from xornet.explain.plots.tours import tour

__all__ = [
    "animation",
    "columns",
    "confusion_matrix",
    "hidden_space",
    "loss_curves",
    "network",
    "regions",
    "side_by_side",
    "tour",
]
