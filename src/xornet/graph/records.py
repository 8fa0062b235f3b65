"""Frozen records to JSON and tensors, and back with every field checked against its annotation."""

import dataclasses
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from xornet.errors import ModelError
from xornet.graph.layers import OMITTED_IF_UNSET, Array, require


class Codec:
    """Reads and writes just the records in a table of type names. Arrays go by way of `tensors`."""

    def __init__(self, types: Mapping[str, type], tensors: dict[str, Array]) -> None:
        self._types, self.tensors = types, tensors
        self._names = {kind: name for name, kind in types.items()}

    def encode(self, value: Any, name: str) -> Any:
        """Arrays are named by where they stand."""
        if isinstance(value, np.ndarray):
            self.tensors[name] = np.ascontiguousarray(value)
            return {"tensor": name}
        kind: type = type(value)
        if kind in self._names:
            fields = {
                key: self.encode(getattr(value, key), f"{name}.{key}")
                for key in _annotations(kind)
                if getattr(value, key) is not None or key not in _omitted_if_unset(kind)
            }
            return {"type": self._names[kind], **fields}
        if kind is tuple:
            return [self.encode(item, f"{name}.{index}") for index, item in enumerate(value)]
        require(isinstance(value, bool | int | float | str | None), f"`{name}` cannot be saved")
        return value

    def decode(self, item: Any, annotation: Any, name: str) -> Any:
        """Takes each array out of `tensors`. Builds only the annotated record, or a subclass of it."""
        is_union = get_origin(annotation) in (Union, UnionType)
        for option in get_args(annotation) if is_union else [annotation]:
            kind = get_origin(option) or option
            if kind in (NoneType, bool, int, float, str) and type(item) is kind:
                return item
            if kind is tuple and isinstance(item, list):
                return tuple(self.decode(each, get_args(option)[0], name) for each in item)
            if not isinstance(item, dict):
                continue
            if option == Array:
                if isinstance(key := item.get("tensor"), str):
                    require(key in self.tensors, f"the tensor {key!r} is missing")
                    return self.tensors.pop(key)
            elif (record := self._types.get(str(item.get("type")))) and issubclass(record, kind):
                return self._record(item, record, name)
        raise ModelError(f"`{name}` cannot be {str(item)[:60]}")

    def _record(self, item: dict[str, Any], record: type, name: str) -> Any:
        fields = _annotations(record)
        require(item.keys() <= {"type", *fields}, f"`{name}` has fields that are not known")
        given = {key: self.decode(item[key], fields[key], key) for key in item if key != "type"}
        try:
            return record(**given)
        except TypeError:
            raise ModelError(f"`{name}` lacks a field") from None


@cache
def _annotations(record: type) -> dict[str, Any]:
    return get_type_hints(record)


@cache
def _omitted_if_unset(record: type) -> set[str]:
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return {field.name for field in fields if field.metadata == OMITTED_IF_UNSET}
