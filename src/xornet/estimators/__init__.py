"""scikit-learn's MLP estimators, as adapters over the one trainer."""

from xornet.estimators.mlp import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
