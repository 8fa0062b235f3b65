"""Other tools' model files, which xornet can only name, with the way to convert each."""

import os
from typing import NamedTuple

from xornet.errors import ModelError


class _Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    signature: tuple[int, bytes] | None
    """Where its files have which bytes."""
    advice: str


_WITH_TF2ONNX = "Convert it with tf2onnx: `python -m tf2onnx.convert --{} FILE --output model.onnx`"
_FORMATS = (
    _Format(
        "a TensorFlow Lite model",
        (".tflite", ".lite"),
        (4, b"TFL3"),
        _WITH_TF2ONNX.format("tflite"),
    ),
    _Format(
        "a Keras model", (".h5", ".hdf5", ".keras"), (0, b"\x89HDF"), _WITH_TF2ONNX.format("keras")
    ),
    _Format(
        "an ONNX Runtime model", (".ort",), (4, b"ORTM"), "Use the .onnx file that it was made from"
    ),
    _Format(
        "a PyTorch file",
        (".pt", ".pth", ".ckpt"),
        None,
        "Load the module in PyTorch, and pass it to `xornet.from_torch`",
    ),
    _Format(
        "a pickle",
        (".pkl", ".pickle", ".joblib"),
        None,
        "Convert a scikit-learn model to .onnx with skl2onnx",
    ),
)


def refuse_other_format(path: str | os.PathLike[str]) -> None:
    """For a file that could not be loaded: say what it is, if that is known."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return
    with open(path, "rb") as file:
        start = file.read(9)
    # A safetensors file's description begins after the 8 bytes of its length.
    suffix = "" if start[8:] == b"{" else os.path.splitext(path)[1].lower()
    for name, suffixes, signature, advice in _FORMATS:
        if suffix in suffixes or (signature and start.startswith(signature[1], signature[0])):
            raise ModelError(f"Cannot load {path}: it is {name}. {advice}.") from None
