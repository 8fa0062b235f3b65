"""One Python file, or one JavaScript module."""

import base64
import math
import re
import textwrap
from collections.abc import Callable
from typing import Any

from xornet.export.calls import Buffer, Calls, Record
from xornet.export.sources import (
    Constants,
    cell_columns,
    description,
    numbers_text,
    quoted,
    runtime_parts,
    wrapped,
)
from xornet.export.spellings import unit_spellings
from xornet.graph.graph import Graph
from xornet.graph.interface import MISSING, NO_NUMBER, TIME_UNITS, Column, Interface
from xornet.graph.layers import Array

_MOST_LITERALS = 2000
_JAVASCRIPT_ARRAYS = {
    "float32": "Float32Array",
    "float64": "Float64Array",
    "uint32": "Uint32Array",
    "int32": "Int32Array",
}


def _base64_lines(values: Array) -> list[str]:
    text = base64.b64encode(values.astype(values.dtype.newbyteorder("<")).tobytes()).decode()
    return [f'"{text[at : at + 92]}"' for at in range(0, len(text), 92)]


def _reader(column: Column) -> str | None:
    """The runtime's function for a column's cells. Those that no column names are left out."""
    if column.kind == "number":
        return "read_time" if column.unit in TIME_UNITS else "read_measure"
    return f"read_{column.kind}" if column.is_input else None


def _settings(graph: Graph, interface: Interface, literal: Callable[[Any], str]) -> dict[str, str]:
    def listed(items: Any) -> str:
        return f"[{', '.join(map(literal, items))}]"

    columns = [
        f'    {{"name": {literal(c.name)}, "kind": "{c.kind}", "read": {_reader(c) or literal(None)}, '
        f'"categories": {listed(c.categories)}, "fill": {literal(c.fill)},\n'
        f'     "periods": {listed(c.periods)}, "flags_missing": {literal(c.flags_missing)}, '
        f'"utc_offset": {literal(c.utc_offset)},\n'
        f'     "seconds": {literal(TIME_UNITS.get(c.unit or ""))}, '
        f'"units": {listed(() if c.unit in TIME_UNITS else unit_spellings(c.unit))}}},\n'
        for c in cell_columns(interface)
    ]
    settings = {
        "TASK": literal(interface.task),
        "LABELS": listed(interface.labels),
        "MIDDLE": repr(interface.middle(graph)),
    }
    if not columns:
        return settings | {"INPUTS": str(math.prod(graph.input_size))}
    return settings | {
        "COLUMNS": f"[\n{''.join(columns)}]",
        "MISSING": listed(MISSING),
        "NO_NUMBER": listed(NO_NUMBER),
    }


def _calls(graph: Graph, constants: Constants) -> tuple[list[tuple[str, str]], str]:
    """Each call with the name of its result, and the name of the output."""
    calls = Calls(graph, "float64")
    names: dict[Buffer, str] = {calls.input: "inputs"}
    lines = []
    for number, op in enumerate(calls.ops, 1):
        names[op.result] = f"x{number}"
        lines.append(
            (
                names[op.result],
                f"{op.function}({', '.join(constants.arguments(op, number, names.__getitem__))})",
            )
        )
    output = names[calls.output]
    if graph.output_offset is not None:
        offsets = constants.text(graph.output_offset.ravel(), "output_offsets")
        lines.append(("outputs", f"add_offsets({output}, {offsets})"))
        output = "outputs"
    return lines, output


def python(graph: Graph, interface: Interface) -> str:
    def array(name: str, values: Array) -> str:
        code = {"float32": "f", "float64": "d", "uint32": "I", "int32": "i"}[values.dtype.name]
        if values.size <= _MOST_LITERALS:
            return f'{name} = array("{code}", [\n{wrapped(numbers_text(values, infinity="math.inf"))}])\n'
        return (
            f'{name} = decode("{code}",\n'
            + "".join(f"    {line}\n" for line in _base64_lines(values))
            + ")\n"
        )

    def record(name: str, _: Record, fields: dict[str, str]) -> str:
        return f"{name} = SimpleNamespace(\n{wrapped([f'{key}={text}' for key, text in fields.items()])})\n"

    constants = Constants(array, record, "None")
    calls, output = _calls(graph, constants)
    encode = "encode_cells" if interface.columns else "encode_numbers"
    body = "".join(
        f"{name} = {text}\n" for name, text in _settings(graph, interface, ascii).items()
    ) + (
        '\n\ndef run(row):\n    """The network\'s outputs for one row of raw values."""\n'
        f"    inputs = {encode}(row)\n{''.join(f'    {name} = {call}{chr(10)}' for name, call in calls)} "
        f"   return list({output})\n\n\n"
        'def predict(row):\n    """The label or value for one row; a list of them if there are several."""\n'
        "    return answer(run(row))\n\n\n"
    )
    data = "".join(constants.definitions) + '\nif __name__ == "__main__":\n    main()\n'
    usage = [
        "",
        "Import `predict` and `run`, or run this file: "
        "it reads rows of CSV and prints a prediction for each.",
    ]
    heading = (
        "\n".join([*description(graph, interface), *usage])
        .replace("\\", "\\\\")
        .replace('""', '"\\"')
    )
    code = runtime_parts("runtime.py", body + data) + body + data
    imports = [
        f"import {name}"
        for name in (
            "base64",
            "csv",
            "datetime",
            "itertools",
            "math",
            "operator",
            "re",
            "sys",
            "unicodedata",
        )
        if re.search(rf"\b{name}[.,]", code)
    ]
    imports.append("from array import array")
    if "SimpleNamespace(" in code:
        imports.append("from types import SimpleNamespace")
    return f'"""{heading}\n"""\n\n' + "\n".join(imports) + f"\n\n\n{code}"


def javascript(graph: Graph, interface: Interface) -> str:
    def array(name: str, values: Array) -> str:
        kind = _JAVASCRIPT_ARRAYS[values.dtype.name]
        if values.size <= _MOST_LITERALS:
            return (
                f"const {name} = new "
                f"{kind}([\n{wrapped(numbers_text(values, infinity='Infinity'), '  ')}]);\n"
            )
        return f"const {name} = decode({kind}, [\n{wrapped(_base64_lines(values), '  ')}]);\n"

    def record(name: str, _: Record, fields: dict[str, str]) -> str:
        return f"const {name} = {{\n{wrapped([f'{key}: {text}' for key, text in fields.items()], '  ')}}};\n"

    constants = Constants(array, record, "null")
    calls, output = _calls(graph, constants)
    encode = "encode_cells" if interface.columns else "encode_numbers"
    body = (
        "".join(
            f"export const {name} = {text};\n"
            for name, text in _settings(graph, interface, quoted).items()
        )
        + (
            "\n/** The network's outputs for one row of raw values. */\nexport function run(row) {\n"
            "  const inputs = "
            f"{encode}(row);\n{''.join(f'  const {name} = {call};{chr(10)}' for name, call in calls)} "
            f" return Array.from({output});\n}}\n\n"
            "/** The label or value for one row; an array of them if there are several. */\n"
            "export function predict(row) {\n  return answer(run(row));\n}\n\n"
        )
        + "".join(constants.definitions)
    )
    heading = textwrap.indent(
        "\n".join(description(graph, interface)), " * ", lambda line: True
    ).replace(" * \n", " *\n")
    return (
        f"/*\n{heading}\n */\n\n"
        + runtime_parts("runtime.js", body).replace("\n\n\n", "\n\n")
        + body
    )
