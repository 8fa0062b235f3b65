"""Frozen records to JSON and tensors, and back with every field checked against its annotation."""

import dataclasses
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from xornet.errors import ModelError
from xornet.graph.layers import Array, require


def encode(value: Any, tensors: dict[str, Array], name: str) -> Any:
    """Arrays go into `tensors`, named by where they stand."""
    if isinstance(value, np.ndarray):
        tensors[name] = np.ascontiguousarray(value)
        return {"tensor": name}
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        kind: Any = type(value)
        names = _annotations(kind)
        fields = {key: encode(getattr(value, key), tensors, f"{name}.{key}") for key in names}
        return {"type": type(value).__name__, **fields}
    if isinstance(value, tuple):
        return [encode(item, tensors, f"{name}.{index}") for index, item in enumerate(value)]
    return value


def decode(item: Any, annotation: Any, tensors: dict[str, Array], name: str) -> Any:
    """Takes each array out of `tensors`. Builds only the annotated record, or a subclass of it."""
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    for option in options:
        kind = get_origin(option) or option
        if kind in (NoneType, bool, int, float, str) and type(item) is kind:
            return item
        if kind is tuple and isinstance(item, list):
            return tuple(decode(each, get_args(option)[0], tensors, name) for each in item)
        if not isinstance(item, dict):
            continue
        if option == Array and isinstance(key := item.get("tensor"), str):
            require(key in tensors, f"the tensor {key!r} is missing")
            return tensors.pop(key)
        if record := _records(kind).get(str(item.get("type"))):
            fields = _annotations(record)
            require(item.keys() <= {"type", *fields}, f"`{name}` has fields that are not known")
            given = {
                key: decode(item[key], fields[key], tensors, key) for key in item if key != "type"
            }
            try:
                return record(**given)
            except TypeError:
                raise ModelError(f"`{name}` lacks a field") from None
    raise ModelError(f"`{name}` cannot be {str(item)[:60]}")


@cache
def _annotations(record: type) -> dict[str, Any]:
    return get_type_hints(record)


def _records(kind: Any) -> dict[str, type]:
    """The record itself or, if it is a base class, the records at the tips of its family."""
    if not (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")):
        return {}
    children: list[type] = type.__subclasses__(kind)
    tips = {name: tip for child in children for name, tip in _records(child).items()}
    return tips or {kind.__name__: kind}
