"""One C99 file with no heap."""

import math
import re
import textwrap

import numpy as np

from xornet.data.spelling import fold_letters, loose_codes
from xornet.export.calls import Buffer, Calls, Op, Record
from xornet.export.sources import (
    Constants,
    cell_columns,
    description,
    numbers_text,
    runtime_parts,
    wrapped,
)
from xornet.export.spellings import letter_folds, unit_spellings
from xornet.graph.graph import Graph
from xornet.graph.interface import MISSING, NO_NUMBER, TIME_UNITS, Column, Interface
from xornet.graph.layers import Array

_TYPES = {
    "uint8": "uint8_t",
    "uint32": "uint32_t",
    "int32": "int32_t",
    "float32": "float",
    "float64": "double",
}
_SPARE_BYTES = 32
"""By how much a cell may be longer than the category that it matches, as zeros can make it."""
_NEEDS_DOUBLE = (
    "#include <float.h>\n#if DBL_MANT_DIG < 53\n"
    '#error "This model has large offsets, which need a double of 64 bits."\n#endif\n'
)


def source(graph: Graph, interface: Interface, prefix: str, is_header: bool) -> str:
    input_type = "uint8" if interface.has_byte_pixels else "float64" if graph.scaling else "float32"
    calls = Calls(graph, input_type)
    columns = cell_columns(interface)
    places, sizes = _placed(calls)
    constants = Constants(_array, _record, "NULL")

    def address(buffer: Buffer) -> str:
        if buffer is calls.input or not buffer.length:
            return "input" if buffer.length else "NULL"
        return f"work->{'words' if buffer.is_bits else 'reals'} + {places[buffer]}"

    lines = []
    for number, op in enumerate(calls.ops, 1):
        arguments = [_named(text) for text in constants.arguments(op, number, address)]
        arguments.append(address(op.result))
        if op.scratch:
            arguments.append(address(op.scratch))
        lines.append(f"    xn_{op.function}({', '.join(arguments)});\n")
    sizes_text = {
        "INPUTS": calls.input.length,
        "OUTPUTS": calls.output.length,
        "CELLS": len(columns) or calls.input.length,
    }
    declarations = (
        f"enum {{ {', '.join(f'xn_{name} = {size}' for name, size in sizes_text.items())} }};\n"
        f"typedef {_TYPES[input_type]} xn_input;\n"
        f"typedef {'float' if graph.output_offset is None else 'double'} xn_output;\n"
        f"typedef struct {{ float reals[{max(sizes[0], 1)}]; uint32_t words[{max(sizes[1], 1)}]; }} "
        "xn_workspace;\n\n"
    )
    api = "static inline " if is_header else ""
    declarations += _category_words(columns)
    store = f"memcpy(output, {address(calls.output)}, xn_OUTPUTS * sizeof(float));"
    if graph.output_offset is not None:
        offsets = constants.text(graph.output_offset.ravel(), "output_offsets")
        store = (
            "for (int i = 0; i < xn_OUTPUTS; i++) "
            f"output[i] = ({address(calls.output)})[i] + xn_{offsets}[i];"
        )
    body = "".join(constants.definitions) + (
        f"\n{api}void xn_run(const xn_input *input, xn_output *output, xn_workspace *work) {{\n"
        f"{''.join(lines)}    (void)work;\n    {store}\n}}\n"
    )
    body += _answers(graph, interface, api) + (_encoder(columns, api) if columns else "")
    program = _program(graph, interface)
    parts = runtime_parts("runtime.c", body)
    program_parts = runtime_parts("runtime.c", body + program)
    only_program = "".join(
        f"{part}\n\n\n" for part in program_parts.split("\n\n\n") if part not in parts
    )
    includes = "".join(f"#include <{name}.h>\n" for name in ("math", "stdint", "stdlib", "string"))
    if graph.output_offset is not None or (graph.scaling and graph.scaling.is_far):
        includes += _NEEDS_DOUBLE
    code = (
        f'{includes}\n#ifdef __cplusplus\nextern "C" {{\n#endif\n\n{declarations}{parts}{body}'
        "\n#ifdef __cplusplus\n}\n#endif\n\n"
        f"#ifdef XORNET_MAIN\n#include <stdio.h>\n\n{only_program}{program}#endif\n"
    ).replace("\n\n\n", "\n\n")
    code = f"#ifndef xn_INCLUDED\n#define xn_INCLUDED\n\n{code}\n#endif\n" if is_header else code
    renamed = re.sub(
        r"\bxn_", f"{prefix}_", _usage(interface, constants.bytes, 4 * sum(sizes)) + code
    )
    return (
        "/* "
        + "".join(f"{line}\n * " for line in description(graph, interface))
        .replace(" * \n", " *\n")
        .rstrip()
        + renamed
    )


def _placed(calls: Calls) -> tuple[dict[Buffer, int], list[int]]:
    """Each buffer's offset, at the lowest gap among those still needed; and the reals and words in all."""
    last_use = {
        each: at
        for at, op in enumerate(calls.ops)
        for each in op.arguments
        if isinstance(each, Buffer)
    }
    last_use[calls.output] = len(calls.ops)
    places: dict[Buffer, int] = {}
    live: list[Buffer] = []
    for at, op in enumerate(calls.ops):
        live = [buffer for buffer in live if last_use.get(buffer, -1) >= at]
        for buffer in filter(None, (op.result, op.scratch)):
            places[buffer] = (
                places[op.arguments[0]]
                if _reuses(op, places, last_use, at)
                else _gap(buffer, live, places)
            )
            live.append(buffer)
    ends = [
        max((start + b.length for b, start in places.items() if b.is_bits == is_bits), default=0)
        for is_bits in (False, True)
    ]
    return places, ends


def _reuses(op: Op, places: dict[Buffer, int], last_use: dict[Buffer, int], at: int) -> bool:
    return op.is_in_place and op.arguments[0] in places and last_use[op.arguments[0]] == at


def _gap(buffer: Buffer, live: list[Buffer], places: dict[Buffer, int]) -> int:
    start = 0
    for other in sorted(
        (other for other in live if other.is_bits == buffer.is_bits), key=places.__getitem__
    ):
        if places[other] - start >= buffer.length:
            break
        start = max(start, places[other] + other.length)
    return start


def _named(text: str) -> str:
    return (
        f"{'&' * text.endswith(('_layer', '_window'))}xn_{text}"
        if text.startswith("step")
        else text
    )


def _array(name: str, values: Array) -> str:
    items = numbers_text(values, "f" * (values.dtype == np.float32), "INFINITY")
    return f"static const {_TYPES[values.dtype.name]} xn_{name}[{len(items)}] = {{\n{wrapped(items)}}};\n"


def _record(name: str, record: Record, fields: dict[str, str]) -> str:
    values = (text + "f" * isinstance(record.fields[key], float) for key, text in fields.items())
    return f"static const xn_{record.kind} xn_{name} = {{{', '.join(map(_named, values))}}};\n"


def _string(text: object) -> str:
    """Octal escapes cannot run on into what follows, `?` could start a trigraph, and `xn_` is renamed."""
    content = str(text).encode(errors="replace")
    return (
        '"'
        + "".join(
            chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
            for byte in content
        ).replace("xn_", "xn\\137")
        + '"'
    )


def _strings(name: str, texts: tuple[object, ...]) -> str:
    return (
        f"static const char *const xn_{name}[] = {{\n{wrapped([*map(_string, texts), 'NULL'])}}};\n"
    )


def _answers(graph: Graph, interface: Interface, api: str) -> str:
    if interface.task == "regression":
        return ""
    is_choice = interface.task == "classification" and math.prod(graph.sizes[-1]) > 1
    labels = f"\n{_strings('labels', interface.labels)}\n"
    if interface.task == "logic":
        return (
            f"{labels}{api}const char *xn_label(float output) "
            f"{{\n    return xn_labels[output >= {interface.middle(graph)}f];\n}}\n"
        )
    choice = (
        "xn_largest(output, xn_OUTPUTS)"
        if is_choice
        else f"output[0] >= {interface.middle(graph)}f"
    )
    return (
        f"{labels}{api}const char *xn_label(int index) {{\n    return xn_labels[index];\n}}\n\n"
        f"{api}int xn_predict(const xn_input *input, xn_workspace *work) {{\n    float output[xn_OUTPUTS];\n"
        f"    xn_run(input, output, work);\n    return {choice};\n}}\n"
    )


def _category_words(columns: list[Column]) -> str:
    """What the runtime needs to match a cell with a category that is spelled another way."""
    texts = [text for column in columns if column.kind == "category" for text in column.categories]
    if not texts:
        return ""
    longest = max(len(fold_letters(text).encode(errors="replace")) for text in texts)
    folds = tuple(text for pair in letter_folds(texts).items() for text in pair)
    return (
        f"enum {{ xn_LONGEST = {longest + _SPARE_BYTES} }};\n"
        f"{_strings('folds', folds)}{_strings('missing', MISSING)}\n"
    )


def _spellings(name: str, categories: tuple[str, ...]) -> tuple[str, str]:
    """The definition of a column's sorted spellings, and the arguments for `xn_category`."""
    exact = {text: code for code, text in enumerate(categories)}
    others = {key: code for key, code in loose_codes(categories).items() if exact.get(key) != code}
    entries = [
        f"{{{_string(text)}, {codes[text]}}}"
        for codes in (exact, others)
        for text in sorted(codes, key=lambda text: text.encode(errors="replace"))
    ]
    definition = f"static const xn_spelling xn_{name}[] = {{\n{wrapped(entries)}}};\n"
    return definition, f"xn_{name}, {len(exact)}, {len(others)}"


def _reader(at: int, column: Column) -> tuple[str, str]:
    """Any definitions that reading a column's numbers or dates needs, and the function to call."""
    units = ""
    if column.kind == "date":
        call = f"xn_read_date(cell, {'NAN' if column.utc_offset is None else column.utc_offset})"
    elif column.unit in TIME_UNITS:
        call = f"xn_read_time(cell, {TIME_UNITS[column.unit]})"
    elif column.unit:
        units = _strings(f"units{at}", unit_spellings(column.unit))
        call = f"xn_read_measure(cell, xn_units{at})"
    else:
        return "", "xn_read_number"
    name = f"xn_read_column{at}"
    return f"{units}static inline double {name}(const char *cell) {{ return {call}; }}\n", name


def _encoder(columns: list[Column], api: str) -> str:
    tables, lines, start = "\n", "", 0
    for at, column in enumerate(columns):
        if column.kind == "category":
            definition, arguments = _spellings(f"categories{at}", column.categories)
            tables += definition
            lines += f"    input[{start}] = xn_category(cells[{at}], {arguments});\n"
        elif column.is_input:
            fill = "NAN" if column.fill is None else repr(column.fill)
            definition, read = _reader(at, column)
            tables += definition
            arguments = f"cells[{at}], {read}, xn_no_number, {fill}, input + {start}"
            lines += f"    if ((is_missing = xn_read_cell({arguments})) < 0) return {at + 1};\n"
            lines += "".join(
                f"    input[{start + n}] = xn_modulo(input[{start}], {period!r});\n"
                for n, period in enumerate(column.periods, 1)
            )
            lines += (
                f"    input[{start + column.inputs - 1}] = is_missing;\n" * column.flags_missing
            )
        start += column.inputs
    if "xn_no_number" in lines:
        tables += _strings("no_number", NO_NUMBER)
    lines = "    int is_missing;\n" * ("is_missing" in lines) + lines
    return (
        f"{tables}\n{api}int xn_encode(const char *const *cells, "
        f"xn_input *input) {{\n{lines}    return 0;\n}}\n"
    )


def _program(graph: Graph, interface: Interface) -> str:
    each = r"""for (int i = 0; i < xn_OUTPUTS; i++) printf("{}%c", {}, i + 1 < xn_OUTPUTS ? ',' : '\n');"""
    answer = {
        "classification": "puts(xn_label(xn_predict(input, &work)));",
        "logic": each.format("%s", "xn_label(output[i])"),
        "regression": each.format("%.9g" if graph.output_offset is None else "%.17g", "output[i]"),
    }[interface.task]
    run = (
        ""
        if interface.task == "classification"
        else "static xn_output output[xn_OUTPUTS];\n            xn_run(input, output, &work);\n            "
    )
    encode = (
        "xn_encode(cells, input)"
        if interface.columns
        else f"xn_read_numbers(cells, {int(interface.has_byte_pixels)}, input)"
    )
    return textwrap.dedent(f"""\
        int main(void) {{
            static xn_workspace work;
            static xn_input input[xn_INPUTS];
            static const char *cells[xn_CELLS];
            for (long row = 1, count; (count = xn_read_row(cells)) != 0; row++) {{
                if (count < 0) return xn_fail(row, "is too long, at character", -count);
                if (count != xn_CELLS) return xn_fail(row, "has the wrong number of cells:", count);
                if ((count = {encode}) != 0)
                    return xn_fail(row, "has a value that cannot be read in cell", count);
                {run.replace(" " * 12, " " * 16)}{answer}
            }}
            return 0;
        }}
    """)


def _usage(interface: Interface, flash: int, ram: int) -> str:
    functions = [
        "void xn_run(const xn_input input[xn_INPUTS], xn_output output[xn_OUTPUTS], xn_workspace *work)"
    ]
    if interface.columns:
        functions.insert(
            0, "int xn_encode(const char *const cells[xn_CELLS], xn_input input[xn_INPUTS])"
        )
        functions.insert(1, "    gives 0, or the number from 1 of a cell that it cannot read")
    if interface.task == "classification":
        functions += (
            "int xn_predict(const xn_input input[xn_INPUTS], xn_workspace *work)",
            "const char *xn_label(int index)",
        )
    if interface.task == "logic":
        functions.append("const char *xn_label(float output)")
    lines = [
        *(f"  {function}" for function in functions),
        "",
        f"Flash: {flash:,} bytes of weights, and the code. RAM: {ram:,} bytes of workspace, the caller's",
        "input and output, and a few hundred bytes of stack. Calls with separate workspaces may overlap.",
        "Built with -DXORNET_MAIN, this reads rows of CSV and prints a prediction for each. Link with -lm.",
    ]
    return "".join(f"\n * {line}".rstrip() for line in lines) + "\n */\n"
