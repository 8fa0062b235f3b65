"""Espresso's PLA files."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xornet.data.dataset import Dataset
from xornet.data.logic.truth_tables import all_rows, check_size
from xornet.errors import DataError
from xornet.files import read_text

MOST_BYTES = 2**26
_MOST_MARKS = 2**32
"""Cells that all the terms cover between them."""
_TYPES = ("f", "fd", "fr", "fdr")
_SKIPPED = (".p", ".phase", ".pair", ".model")


class Pla(NamedTuple):
    name: str
    inputs: int
    outputs: int
    kind: str
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    terms: list[tuple[str, str]]

    def table(self) -> Dataset:
        check_size(self.name, self.inputs, self.outputs)
        if sum(self.outputs << cube.count("-") for cube, _ in self.terms) > _MOST_MARKS:
            raise DataError(
                f"The terms of {self.name} cover over {_MOST_MARKS:,} cells between them, which is the limit."
            )
        marked = np.zeros((*[2] * self.inputs, self.outputs), np.uint8)
        says = {
            "1": 1,
            "4": 1,
            "0": 2 * ("r" in self.kind),
            "-": 4 * ("d" in self.kind),
            "2": 4 * ("d" in self.kind),
        }
        for cube, marks in self.terms:
            rows = tuple(slice(None) if bit == "-" else int(bit) for bit in cube)
            marked[rows] |= np.array([says.get(mark, 0) for mark in marks], np.uint8)
        on, off, dont_care = (marked.reshape(-1, self.outputs) & bit != 0 for bit in (1, 2, 4))
        x = all_rows(self.inputs)
        if (on & off).any():
            row, output = np.argwhere(on & off)[0]
            raise DataError(
                f"{self.name}: output {output + 1} is both on and "
                f"off for the inputs {''.join(map(str, x[row]))}."
            )
        cares = ~dont_care & (on | off if "r" in self.kind else True)
        return Dataset(
            self.name,
            x,
            (on & cares).astype(np.uint8),
            None,
            True,
            self.input_names,
            self.output_names,
            cares=cares,
        )


def read_pla(path: Path) -> Pla:
    text = read_text(path, MOST_BYTES)
    settings: dict[str, list[str]] = {}
    terms: list[tuple[str, str]] = []
    pending, line_number = "", 0

    def error(problem: str) -> DataError:
        return DataError(f"{path}, line {line_number}: {problem}.")

    for line_number, line in enumerate(text.splitlines(), 1):  # noqa: B007 - `error` reads it.
        keyword, *values = line.partition("#")[0].split() or [""]
        if keyword.lower() in (".e", ".end"):
            break
        if keyword.startswith("."):
            if keyword.lower() not in (".i", ".o", ".ilb", ".ob", ".type", *_SKIPPED) or (
                terms and keyword in (".i", ".o")
            ):
                raise error(f"{keyword[:20]} is not supported here; xornet reads functions of bits")
            settings[keyword.lower()] = values
            continue
        pending += "".join([keyword, *values]).replace("|", "")
        if pending:
            inputs, outputs = (_count(settings, name, error) for name in (".i", ".o"))
            if len(pending) > inputs + outputs:
                raise error(f"a term has {len(pending)} characters, not {inputs} + {outputs}")
            if len(pending) == inputs + outputs:
                cube = pending[:inputs].replace("2", "-")
                marks = pending[inputs:]
                pending = ""
                if set(cube) - set("01-") or set(marks) - set("01234-~"):
                    raise error("a term may hold only 0, 1 and -, and also ~ among its outputs")
                terms.append((cube, marks))
    inputs, outputs = (_count(settings, name, error) for name in (".i", ".o"))
    kind = "".join(settings.get(".type", ["fd"])).lower()
    names = [tuple(settings.get(name, ())) for name in (".ilb", ".ob")]
    if pending or kind not in _TYPES:
        raise error(
            "the last term is cut short" if pending else f".type must be one of {', '.join(_TYPES)}"
        )
    if len(names[0]) not in (0, inputs) or len(names[1]) not in (0, outputs):
        raise error(".ilb and .ob must name every input and output")
    return Pla(str(path), inputs, outputs, kind, names[0], names[1], terms)


def _count(settings: dict[str, list[str]], name: str, error: Callable[[str], DataError]) -> int:
    text = "".join(settings.get(name, [])[:1])
    if not (text.isascii() and text.isdecimal() and len(text) < 9 and int(text)):
        raise error(f"{name} must give a positive number before the terms")
    return int(text)
