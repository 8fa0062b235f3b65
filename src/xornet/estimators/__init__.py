"""scikit-learn's estimators, as adapters over the one trainer and the one table recipe.

Those for tables are imported from `table`, so that the MLPs do not wait for the table reader.
"""

from xornet.estimators.importing import after_import
from xornet.estimators.mlp import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]


def _register_converters() -> None:
    from xornet.estimators.converters import register

    register()


# skl2onnx looks an estimator's class up in its own tables. Its hooks on the estimator itself are
# asked too late for `zipmap`, and not at all inside a search or an ensemble.
after_import("skl2onnx", _register_converters)
