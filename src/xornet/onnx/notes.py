"""What xornet adds to the metadata of its own ONNX files, so that they import as the same model."""

import json
from collections.abc import Collection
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

    def scaling(self) -> Scaling | None:
        return Scaling(np.array(self.offset), np.array(self.factor)) if self.offset else None


def _codec() -> Codec:
    return Codec({**RECORD_TYPES, "Notes": Notes}, {})


def write_notes(model: onnx.ModelProto, notes: Notes) -> None:
    model.metadata_props.add(key=_KEY, value=json.dumps(_codec().encode(notes, _KEY)))


def read_notes(model: onnx.ModelProto, tensors: Collection[str]) -> Notes | None:
    """Other tools keep the notes but rename the tensors. The nodes there are then taken as written."""
    texts = [entry.value for entry in model.metadata_props if entry.key == _KEY]
    if not texts:
        return None
    notes: Notes = _codec().decode(json.loads(texts[0]), Notes, _KEY)
    return notes if notes.start in tensors else replace(notes, start="")
