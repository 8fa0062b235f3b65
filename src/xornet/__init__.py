"""From XOR to XNOR-Net: small neural networks that train in milliseconds and ship as bits."""

import importlib
from typing import TYPE_CHECKING

from xornet.errors import (
    DataError,
    DataWarning,
    DivergedError,
    LearningWarning,
    MissingExtraError,
    ModelError,
    OutputError,
    SettingError,
    XornetError,
)

if TYPE_CHECKING:
    from xornet.estimators import MLPClassifier, MLPRegressor
    from xornet.estimators.table import TableClassifier, TableRegressor
    from xornet.model import Model, load
    from xornet.network import NeuralNetwork
    from xornet.torch.conversion import from_torch as from_torch
    from xornet.workflow import train

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "DataWarning",
    "DivergedError",
    "LearningWarning",
    "MLPClassifier",
    "MLPRegressor",
    "MissingExtraError",
    "Model",
    "ModelError",
    "NeuralNetwork",
    "OutputError",
    "SettingError",
    "TableClassifier",
    "TableRegressor",
    "XornetError",
    "load",
    "train",
]

# These load NumPy and LLVM, so they are imported at first use.
_HOMES = {
    "Model": "model",
    "load": "model",
    "MLPClassifier": "estimators",
    "MLPRegressor": "estimators",
    "TableClassifier": "estimators.table",
    "TableRegressor": "estimators.table",
    "NeuralNetwork": "network",
    "train": "workflow",
    "from_torch": "torch.conversion",
}


def __getattr__(name: str) -> object:
    if name in ("explain", "hopfield", "torch"):
        return importlib.import_module(f"xornet.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'xornet' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"xornet.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
