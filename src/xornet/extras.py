"""The optional dependencies."""

from importlib.util import find_spec

from xornet.errors import MissingExtraError

_PACKAGES = {"onnx": ["onnx"], "torch": ["torch", "onnx", "onnxscript"]}


def require_extra(extra: str, purpose: str) -> None:
    if missing := " ".join(name for name in _PACKAGES[extra] if not find_spec(name)):
        raise MissingExtraError(
            f'{purpose} needs the {extra} extra. Run `pip install ".[{extra}]"` in xornet\'s folder, '
            f"or `pip install {missing}`."
        )
