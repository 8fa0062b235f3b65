"""A model as one file of C, Python, JavaScript or ONNX."""

import re
from pathlib import PurePath

from xornet.errors import SettingError
from xornet.export import c, scripts
from xornet.export.narrowing import for_export
from xornet.extras import require_extra
from xornet.files import EXPORT_SUFFIXES
from xornet.graph import file
from xornet.graph.graph import Graph
from xornet.graph.interface import Interface

SUFFIXES = (*EXPORT_SUFFIXES, ".safetensors")


def render(
    graph: Graph, interface: Interface, name: str, prefix: str | None = None, qonnx: bool = False
) -> bytes:
    """The content of the file `name`."""
    suffix, stem = PurePath(name).suffix.lower(), PurePath(name).stem
    if suffix not in SUFFIXES:
        raise SettingError(
            f"The extension picks the format, and {name} has none of {', '.join(SUFFIXES)}."
        )
    if (qonnx and suffix != ".onnx") or (prefix is not None and suffix not in (".c", ".h")):
        raise SettingError("qonnx is for .onnx files, and a prefix for .c and .h files.")
    if suffix == ".safetensors":
        return file.to_bytes(graph, interface)
    graph = for_export(graph, interface)
    if suffix == ".onnx":
        require_extra("onnx", "Writing ONNX files")
        from xornet.export.onnx import to_onnx

        return to_onnx(graph, interface, qonnx).SerializeToString()
    if suffix not in (".c", ".h"):
        return (scripts.python if suffix == ".py" else scripts.javascript)(
            graph, interface
        ).encode()
    if prefix is None:
        prefix = re.sub(
            r"^(?![A-Za-z])", "model_", re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")
        ).rstrip("_")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
        raise SettingError(f"The prefix must be a name in C, not {prefix!r}.")
    return c.source(graph, interface, prefix.rstrip("_"), is_header=suffix == ".h").encode()
