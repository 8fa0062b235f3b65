"""The model file. `docs/file-format.md` describes it."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from xornet.errors import ModelError
from xornet.files import write_atomically
from xornet.graph.graph import LAYER_TYPES, Graph, Node, Scaling
from xornet.graph.interface import Column, Interface
from xornet.graph.layers import Activation, Array, Bits, Divide, Layer, Signs, require
from xornet.graph.quantisers import Quantise, Staircase
from xornet.graph.records import Codec
from xornet.graph.spatial import Window
from xornet.graph.structure import Embed, Mask

VERSION = 2
RECORD_TYPES: dict[str, type] = {
    **LAYER_TYPES,
    "Graph": Graph,
    "Node": Node,
    "Scaling": Scaling,
    "Bits": Bits,
    "Signs": Signs,
    "Window": Window,
    "Interface": Interface,
    "Column": Column,
}
"""Everything that a file may hold, by its name there."""
_KEY = "xornet"
_TENSOR_TYPES = {"F32", "F64", "I32", "U8", "BOOL"}


def to_bytes(graph: Graph, interface: Interface) -> bytes:
    version = oldest_version_for(graph, interface)
    codec = Codec(RECORD_TYPES, {}, is_compact=version > 1)
    content = {
        "version": version,
        "graph": codec.encode(graph, "graph"),
        "interface": codec.encode(interface, "interface"),
    }
    text = _canonical({**content, "sha256": checksum(content, codec.tensors)})
    return safetensors.numpy.save(codec.tensors, {_KEY: text})


def oldest_version_for(graph: Graph, interface: Interface) -> int:
    def needs_version_2(layer: Layer) -> bool:
        if isinstance(layer, Activation):
            return layer.name in ("floor", "float16", "float32", "erf", "sqrt", "reciprocal")
        arrays = layer.arrays()
        if "zero_until" in arrays or type(arrays.get("weights")) is Bits:
            return True
        return isinstance(layer, Divide | Mask | Embed | Quantise | Staircase)

    if graph.output_offset is not None or interface.input_range or interface.tie_is_no:
        return 2
    if any(column.needs_version_2 for column in interface.columns):
        return 2
    return 2 if any(needs_version_2(node.layer) for node in graph.nodes) else 1


def write(path: str | os.PathLike[str], graph: Graph, interface: Interface) -> None:
    write_atomically(path, to_bytes(graph, interface))


def read(path: str | os.PathLike[str]) -> tuple[Graph, Interface]:
    try:
        content, tensors = _open(Path(path))
        codec = Codec(RECORD_TYPES, tensors)
        graph = codec.decode(content.get("graph"), Graph, "graph")
        interface = codec.decode(content.get("interface"), Interface, "interface")
        require(not tensors, "it has tensors that no layer uses")
        interface.check(graph)
    except OSError as error:
        raise ModelError(f"Cannot load {path}: {error.strerror or error}.") from error
    except safetensors.SafetensorError as error:
        raise ModelError(
            f"Cannot load {path}: it is cut short, or not a safetensors file ({error})."
        ) from error
    except ModelError as error:
        raise ModelError(f"Cannot load {path}: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"Cannot load {path}: its description is damaged.") from error
    return graph, interface


def _open(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    path.open("rb").close()  # For the system's own words on a file that is missing, or a folder.
    with safetensors.safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get(_KEY)
        require(text, "it is a safetensors file, but not a model that xornet saved")
        content = json.loads(text or "")
        version = content.get("version") if isinstance(content, dict) else None
        require(type(version) is int and version > 0, "its description has no format version")
        require(
            content["version"] <= VERSION,
            f"it has format version {version}, and this xornet reads up to {VERSION}. Upgrade xornet",
        )
        names = file.keys()
        kinds = {file.get_slice(name).get_dtype() for name in names}
        require(kinds <= _TENSOR_TYPES, "it has tensors of a type that xornet never writes")
        tensors = {name: file.get_tensor(name) for name in names}
    stated = content.pop("sha256", None)
    require(
        stated == checksum(content, tensors), "it was damaged or altered: its checksum is wrong"
    )
    return content, tensors


def _canonical(content: Any) -> str:
    return json.dumps(content, sort_keys=True, separators=(",", ":"))


def checksum(content: dict[str, Any], tensors: dict[str, Array]) -> str:
    digest = hashlib.sha256(_canonical(content).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(_canonical([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.data)
    return digest.hexdigest()
