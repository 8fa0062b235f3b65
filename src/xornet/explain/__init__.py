"""Understanding a network: why it needs a hidden layer, and every number of a step.

The pictures are in `xornet.explain.plots`.
"""

from xornet.explain.gates import gate
from xornet.explain.step import Step, explain_step
from xornet.training.separability import Separability, separability

__all__ = ["Separability", "Step", "explain_step", "gate", "separability"]
