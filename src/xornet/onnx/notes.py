"""What xornet adds to the metadata of its own ONNX files, so that they import as the same model."""

import hashlib
import json
from dataclasses import dataclass, replace

import numpy as np
import onnx

from xornet.graph.file import RECORD_TYPES
from xornet.graph.graph import Scaling
from xornet.graph.interface import Interface
from xornet.graph.layers import Size
from xornet.graph.records import Codec

_KEY = "xornet"


@dataclass(frozen=True)
class Notes:
    interface: Interface
    start: str = ""
    """The tensor after the encoding and scaling of the inputs, if the file has any."""
    size: Size = ()
    offset: tuple[float, ...] = ()
    factor: tuple[float, ...] = ()
    digest: str = ""
    """Of the nodes before `start`, for which these notes stand in."""

    def scaling(self) -> Scaling | None:
        return Scaling(np.array(self.offset), np.array(self.factor)) if self.offset else None


def _codec() -> Codec:
    return Codec({**RECORD_TYPES, "Notes": Notes}, {})


def write_notes(model: onnx.ModelProto, notes: Notes) -> None:
    notes = replace(notes, digest=_digest(model.graph, notes.start))
    model.metadata_props.add(key=_KEY, value=json.dumps(_codec().encode(notes, _KEY)))


def read_notes(model: onnx.ModelProto) -> Notes | None:
    """Other tools keep the notes but edit the graph. Its nodes are then taken as written."""
    texts = [entry.value for entry in model.metadata_props if entry.key == _KEY]
    if not texts:
        return None
    notes: Notes = _codec().decode(json.loads(texts[0]), Notes, _KEY)
    return notes if _is_unedited(model.graph, notes) else replace(notes, start="")


def _is_unedited(graph: onnx.GraphProto, notes: Notes) -> bool:
    if notes.digest:
        return notes.digest == _digest(graph, notes.start)
    # Older files have no digest. A scaling can be imported as written, but a table's encoding cannot,
    # so that is known by the names that its nodes were given.
    names = [node.name for node in _makers(graph, notes.start)]
    numbered = {f"node{number}" for number in range(len(names))}
    return bool(notes.interface.columns and names) and set(names) == numbered


def _makers(graph: onnx.GraphProto, tensor: str) -> list[onnx.NodeProto]:
    wanted, makers = {tensor}, []
    for node in reversed(graph.node):
        if not wanted.isdisjoint(node.output):
            wanted.update(node.input)
            makers.append(node)
    return makers


def _digest(graph: onnx.GraphProto, tensor: str) -> str:
    """Of the nodes and constants that make a tensor. It is empty if no node does."""
    wanted, parts = {tensor}, []
    for node in _makers(graph, tensor):
        wanted.update(node.input)
        parts += [node.op_type.encode(), *(name.encode() for name in node.input)]
        parts += [each.SerializeToString() for each in node.attribute]
    if not parts:
        return ""
    parts += [each.SerializeToString() for each in graph.initializer if each.name in wanted]
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()
