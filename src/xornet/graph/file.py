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
from xornet.graph.graph import Graph
from xornet.graph.interface import Interface
from xornet.graph.layers import Array, require
from xornet.graph.records import decode, encode

VERSION = 1
_KEY = "xornet"
_TENSOR_TYPES = {"F32", "F64", "I32", "U8", "BOOL"}


def to_bytes(graph: Graph, interface: Interface) -> bytes:
    tensors: dict[str, Array] = {}
    content = {
        "version": VERSION,
        "graph": encode(graph, tensors, "graph"),
        "interface": encode(interface, tensors, "interface"),
    }
    text = _canonical({**content, "sha256": checksum(content, tensors)})
    return safetensors.numpy.save(tensors, {_KEY: text})


def write(path: str | os.PathLike[str], graph: Graph, interface: Interface) -> None:
    write_atomically(path, to_bytes(graph, interface))


def read(path: str | os.PathLike[str]) -> tuple[Graph, Interface]:
    try:
        content, tensors = _open(Path(path))
        graph = decode(content.get("graph"), Graph, tensors, "graph")
        interface = decode(content.get("interface"), Interface, tensors, "interface")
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
