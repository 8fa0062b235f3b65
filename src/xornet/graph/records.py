"""Frozen records to JSON and tensors, and back with every field checked against its annotation."""

import dataclasses
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from xornet.errors import ModelError
from xornet.graph.layers import OMITTED_IF_UNSET, Array, PerChannel, require

_MOST_REPEATS = 2**16
_REPEATED_TYPES = ("float32", "float64", "bool")


def repeats(array: Array) -> bool:
    """Whether version 2 stores one column of this array, which is the same for every channel."""
    if array.dtype.name not in _REPEATED_TYPES or not 0 < array.shape[-1] <= _MOST_REPEATS:
        return False
    codes = array.view(f"u{array.itemsize}")
    return bool(np.isfinite(array[..., 0]).all() and (codes == codes[..., :1]).all())


class Codec:
    """Reads and writes just the records in a table of type names. Arrays go by way of `tensors`."""

    def __init__(
        self, types: Mapping[str, type], tensors: dict[str, Array], is_compact: bool = False
    ) -> None:
        """With `is_compact`, a per-channel array that `repeats` is written in the JSON itself."""
        self._types, self.tensors, self._is_compact = types, tensors, is_compact
        self._names = {kind: name for name, kind in types.items()}

    def encode(self, value: Any, name: str) -> Any:
        """Arrays are named by where they stand."""
        if isinstance(value, np.ndarray):
            self.tensors[name] = np.ascontiguousarray(value)
            return {"tensor": name}
        kind: type = type(value)
        if kind in self._names:
            fields = {
                key: self._field(value, key, f"{name}.{key}")
                for key in _annotations(kind)
                if getattr(value, key) is not None or key not in _omitted_if_unset(kind)
            }
            return {"type": self._names[kind], **fields}
        if kind is tuple:
            return [self.encode(item, f"{name}.{index}") for index, item in enumerate(value)]
        require(isinstance(value, bool | int | float | str | None), f"`{name}` cannot be saved")
        return value

    def _field(self, record: Any, key: str, name: str) -> Any:
        value = getattr(record, key)
        is_by_channel = isinstance(record, PerChannel) and isinstance(value, np.ndarray)
        if self._is_compact and is_by_channel and repeats(value):
            return {value.dtype.name: value[..., 0].tolist(), "repeats": value.shape[-1]}
        return self.encode(value, name)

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
                if (array := _repeated(item)) is not None:
                    return array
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


def _repeated(item: dict[str, Any]) -> Array | None:
    count, dtypes = item.get("repeats"), item.keys() & _REPEATED_TYPES
    if type(count) is not int or not 0 < count <= _MOST_REPEATS or len(dtypes) != 1:
        return None
    (dtype,) = dtypes
    numbers = item[dtype] if isinstance(item[dtype], list) else [item[dtype]]
    if not all(isinstance(number, bool | float) for number in numbers):
        return None
    with np.errstate(over="ignore"):
        column = np.array(item[dtype], dtype)
    return np.broadcast_to(column[..., None], (*column.shape, count))


@cache
def _annotations(record: type) -> dict[str, Any]:
    """Without the fields that the record's type fixes."""
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    fixed = {field.name for field in fields if not field.init}
    return {key: hint for key, hint in get_type_hints(record).items() if key not in fixed}


@cache
def _omitted_if_unset(record: type) -> set[str]:
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return {field.name for field in fields if field.metadata == OMITTED_IF_UNSET}
