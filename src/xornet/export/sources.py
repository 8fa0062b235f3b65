"""What the source files have in common: the runtime's parts, the constants and the description."""

import json
import math
import re
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np

from xornet.export.calls import Buffer, Op, Record
from xornet.graph.graph import Graph
from xornet.graph.interface import CLOCK, Column, Interface
from xornet.graph.layers import Array

_MOST_LISTED = 100
_WORDS = re.compile(r'""".*?"""|/\*.*?\*/|(["\'])(?:(?!\1)[^\\\n]|\\.)*\1', re.DOTALL)
_NAMES = re.compile(r"(?<![^.]\.)\b\w+")
"""Not those after a single dot, which are attributes."""


def runtime_parts(file_name: str, user: str) -> str:
    """The definitions in a runtime's file that `user` needs, directly or through each other.

    Two blank lines part the definitions. What stands before the first is about the file itself.
    """
    text = (resources.files("xornet.export") / "runtimes" / file_name).read_text("utf-8")
    parts = {_defined(part): part for part in text.strip().split("\n\n\n")[1:]}
    needed, pending = set[str](), [user]
    while pending:
        for name in (set(_NAMES.findall(_without_words(pending.pop()))) & parts.keys()) - needed:
            needed.add(name)
            pending.append(parts[name])
    return "".join(f"{part}\n\n\n" for name, part in parts.items() if name in needed)


def _without_words(code: str) -> str:
    """Without comments and strings, where users' text could pass for a name."""
    return _WORDS.sub("", code)


def _defined(part: str) -> str:
    """A typedef's last name, or else the name before the first bracket or equals sign."""
    code = _without_words(part).strip()
    found = re.search(r"(\w+);\Z" if code.startswith("typedef") else r"(\w+)\s*[(=\[]", code)
    assert found
    return found[1]


def quoted(text: Any) -> str:
    """A JSON literal that is also safe inside a comment, a docstring or a script element."""
    return (
        re.sub(r"[*/?<]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text))
        if isinstance(text, str)
        else json.dumps(text)
    )


def cell_columns(interface: Interface) -> list[Column]:
    """The cells of a raw row of a table model: every column but the target."""
    return [column for column in interface.columns if column.kind != "target"]


def _content(column: Column) -> str:
    if column.unit == CLOCK:
        return "time or duration, as H:MM:SS, in seconds"
    if column.utc_offset is not None:
        return f"date, on a clock {column.utc_offset} minutes ahead of UTC unless it has a zone"
    return f"{column.kind}, in {quoted(column.unit)}" if column.unit else column.kind


def description(graph: Graph, interface: Interface) -> list[str]:
    columns = cell_columns(interface)
    outputs = math.prod(graph.sizes[-1])
    shape = " x ".join(map(str, interface.image_shape or graph.input_size))
    lines = [f"A neural network for {interface.task}, exported by xornet.", ""]
    if columns:
        lines.append(
            f"A row has {len(columns)} cells. An empty one is missing, and dates are ISO 8601:"
        )
        lines += [
            f"  {at:3}  {quoted(column.name)}: {_content(column)}"
            for at, column in enumerate(columns[:_MOST_LISTED])
        ]
    else:
        kind = "raw pixels, 0 to 255" if interface.has_byte_pixels else "numbers"
        names = ", ".join(map(quoted, interface.input_names[:_MOST_LISTED]))
        lines.append(f"A row has {shape} {kind}" + (f": {names}." if names else "."))
    labels = ", ".join(map(quoted, interface.labels[:_MOST_LISTED])) + ", ..." * (
        len(interface.labels) > _MOST_LISTED
    )
    return [
        *lines,
        f"There {'is 1 output' if outputs == 1 else f'are {outputs} outputs'}."
        + (f" The labels are {labels}." if labels else ""),
    ]


def numbers_text(values: Array, suffix: str = "", infinity: str = "inf") -> list[str]:
    """The shortest text that gives each number back."""
    if values.dtype.kind != "f":
        return [
            f"0x{value:08x}" if values.dtype.kind == "u" else str(value)
            for value in values.tolist()
        ]
    return [
        text.replace("inf", infinity) if "inf" in text else text + suffix
        for text in values.astype(str).tolist()
    ]


def wrapped(items: list[str], indent: str = "    ") -> str:
    per_line = max(96 // (max(map(len, items), default=0) + 2), 1)
    return "".join(
        f"{indent}{', '.join(items[at : at + per_line])},\n"
        for at in range(0, len(items), per_line)
    )


class Constants:
    """Names each array and record that the calls take, and collects their definitions."""

    def __init__(
        self,
        array: Callable[[str, Array], str],
        record: Callable[[str, Record, dict[str, str]], str],
        none: str,
    ) -> None:
        self._array, self._record, self._none = array, record, none
        self.definitions: list[str] = []
        self.bytes = 0

    def arguments(self, op: Op, number: int, buffer: Callable[[Buffer], str]) -> list[str]:
        return [
            buffer(argument)
            if isinstance(argument, Buffer)
            else self.text(argument, f"step{number}_{getattr(argument, 'kind', f'data{at}')}")
            for at, argument in enumerate(op.arguments)
        ]

    def text(self, value: Any, name: str) -> str:
        if isinstance(value, np.ndarray):
            self.definitions.append(self._array(name, value))
            self.bytes += value.nbytes
        elif isinstance(value, Record):
            fields = {
                key: self.text(field, f"{name.partition('_')[0]}_{key}")
                for key, field in value.fields.items()
            }
            self.definitions.append(self._record(name, value, fields))
        else:
            return self._none if value is None else repr(value)
        return name
