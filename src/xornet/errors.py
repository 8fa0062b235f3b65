"""The errors and warnings that a user can cause."""


class XornetError(Exception):
    """Base of every error that a user can cause."""


class DataError(XornetError, ValueError):
    """Data that cannot be read, or does not fit the network."""


class SettingError(XornetError, ValueError):
    """An option with an impossible value, or options that contradict each other."""


class ModelError(XornetError, ValueError):
    """A model or model file that is damaged, inconsistent or too new."""


class OutputError(XornetError, OSError):
    """A file that cannot be written."""


class MissingExtraError(XornetError, ImportError):
    """An optional dependency that is not installed."""


class DivergedError(XornetError, ValueError):
    """Training blew up. The network keeps the weights that it had before."""


class DataWarning(UserWarning):
    """Rows were read for a prediction, but some were left out or may not mean what was intended."""


class LearningWarning(UserWarning):
    """`fit` could not learn the data, or replaced existing weights in order to."""
