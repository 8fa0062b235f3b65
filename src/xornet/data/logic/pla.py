"""Espresso's PLA files."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xornet.data.dataset import Dataset
from xornet.data.logic.truth_tables import MOST_CELLS, MOST_INPUTS, all_rows, check_size
from xornet.errors import DataError
from xornet.files import read_text
from xornet.graph.layers import Array

MOST_BYTES = 2**26
MOST_LISTED_BITS = 2**26
"""In the inputs and outputs of the rows that a file of type fr or fdr gives."""
_MOST_MARKS = 2**32
"""Cells that all the terms cover, or are compared with, between them."""
_TYPES = ("f", "fd", "fr", "fdr", "r", "dr")
_ON, _OFF, _DONT_CARE = 1, 2, 4
_MARKS = {"f": ("14", _ON), "r": ("03", _OFF), "d": ("-2", _DONT_CARE)}
"""For each letter of a type: the characters that it gives a meaning among the outputs, and which."""
_NOT_BITS = (".mv", ".kiss", ".label", ".symbolic", ".symbolic-output")
_HARMLESS = (".p", ".pair", ".model")


class Pla(NamedTuple):
    """Holds a file's terms as text: each is a cube of inputs, and a mark for each output."""

    name: str
    inputs: int
    outputs: int
    kind: str
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    terms: list[tuple[str, str]]

    def table(self) -> Dataset:
        """Every row. If the type gives both ones and zeros, only the rows that have one of them."""
        cubes = _characters([cube for cube, _ in self.terms], self.inputs)
        meanings = np.zeros(128, np.uint8)
        for characters, meaning in map(_MARKS.__getitem__, self.kind):
            meanings[list(characters.encode())] = meaning
        marks = meanings[_characters([marks for _, marks in self.terms], self.outputs)]
        is_partial = self.kind in ("fr", "fdr")
        x, marked = self._given_rows(cubes, marks) if is_partial else self._all_rows(cubes, marks)
        on, off, dont_care = (marked & bit != 0 for bit in (_ON, _OFF, _DONT_CARE))
        if (on & off).any():
            row, output = np.argwhere(on & off)[0]
            raise DataError(
                f"{self.name}: output {output + 1} is both on and "
                f"off for the inputs {''.join(map(str, x[row]))}."
            )
        cares = ~dont_care & (on | off if is_partial else True)
        y = ((on if "f" in self.kind else ~off) & cares).astype(np.uint8)
        return Dataset(
            self.name, x, y, None, True, self.input_names, self.output_names, cares=cares
        )

    def _all_rows(self, cubes: Array, marks: Array) -> tuple[Array, Array]:
        check_size(self.name, self.inputs, self.outputs)
        self._check_work(_rows_covered(cubes) * self.outputs)
        marked = np.zeros((*[2] * self.inputs, self.outputs), np.uint8)
        for cube, mark in zip(cubes, marks, strict=True):
            marked[_index(cube)] |= mark
        return all_rows(self.inputs), marked.reshape(-1, self.outputs)

    def _given_rows(self, cubes: Array, marks: Array) -> tuple[Array, Array]:
        """Each once, in the order in which the file first gives them."""
        gives = (marks & (_ON | _OFF)).any(axis=1)
        if not gives.any():
            raise DataError(f"{self.name} has only don't-cares, so there is nothing to learn.")
        covered = _rows_covered(cubes[gives])
        is_listable = self.inputs <= MOST_INPUTS and self.outputs << self.inputs <= MOST_CELLS
        if is_listable and covered > 2**self.inputs:
            # The terms overlap so much that the whole table is smaller than a list of their rows.
            x, marked = self._all_rows(cubes, marks)
            first_term = np.full([2] * self.inputs, len(cubes))
            for term in np.flatnonzero(gives)[::-1]:
                first_term[_index(cubes[term])] = term
            rows = np.argsort(first_term.ravel(), kind="stable")[: (first_term < len(cubes)).sum()]
            return x[rows], marked[rows]
        if covered > (most := MOST_LISTED_BITS // (self.inputs + self.outputs)):
            raise DataError(
                f"The terms of {self.name} cover over {most:,} rows, which is the limit for "
                f"{self.inputs + self.outputs:,} inputs and outputs. Each - doubles a term's rows."
            )
        x, terms = _expanded(cubes[gives])
        packed = np.packbits(x, axis=1)
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
        marked = np.zeros((len(firsts), self.outputs), np.uint8)
        np.bitwise_or.at(marked, copies, marks[gives][terms])
        # A term of only don't-cares adds no row, however many it covers, but can strike one out.
        strikes, packed = ~gives & marks.any(axis=1), packed[firsts]
        self._check_work(int(strikes.sum()) * len(packed) * (packed.shape[1] + 1))
        for cube, mark in zip(cubes[strikes], marks[strikes], strict=True):
            differences = (packed ^ np.packbits(cube == ord("1"))) & np.packbits(cube != ord("-"))
            marked[~differences.any(axis=1)] |= mark
        return x[np.sort(firsts)], marked[np.argsort(firsts)]

    def _check_work(self, cells: float) -> None:
        if cells > _MOST_MARKS:
            raise DataError(
                f"The terms of {self.name} cover over {_MOST_MARKS:,} cells between them, which is the limit."
            )


def _characters(texts: list[str], width: int) -> Array:
    return np.frombuffer("".join(texts).encode(), np.uint8).reshape(-1, width)


def _index(cube: Array) -> tuple[int | slice, ...]:
    """The cube's rows, in an array with an axis for each input."""
    return tuple(slice(None) if bit == ord("-") else bit - ord("0") for bit in cube.tolist())


def _rows_covered(cubes: Array) -> float:
    """A row counts once for each cube that covers it. Past 2⁶⁴ the count is only a lower bound."""
    return float(np.exp2((cubes == ord("-")).sum(axis=1).clip(max=64)).sum())


def _expanded(cubes: Array) -> tuple[Array, Array]:
    """Each cube's rows in turn, counting up, and for each row the cube that it came from."""
    is_free = cubes == ord("-")
    counts = 1 << is_free.sum(axis=1)
    terms = np.repeat(np.arange(len(cubes)), counts)
    x = (cubes == ord("1")).view(np.uint8)[terms]
    # The bits of a row's number within its cube fill the free inputs, from the last one back.
    numbers = np.arange(len(x)) - (np.cumsum(counts) - counts)[terms]
    for column in np.flatnonzero(is_free.any(axis=0))[::-1]:
        is_filled = is_free[terms, column]
        x[is_filled, column] = numbers[is_filled] & 1
        numbers >>= is_filled
    return x, terms


def read_pla(path: Path) -> Pla:
    return _Parser(str(path), read_text(path, MOST_BYTES)).pla()


class _Parser:
    """Holds the lines still to be read, and what the keywords so far have said."""

    def __init__(self, name: str, text: str) -> None:
        self._name, self._line_number = name, 0
        self._lines = self._statements(text)
        self._counts: dict[str, int] = {}
        self._names: dict[str, tuple[str, ...]] = {}
        self._kind = "fd"
        self._unknown: set[str] = set()

    def _statements(self, text: str) -> Iterator[list[str]]:
        """The words of each line that has any. `.i 3 .o 2` counts as two lines."""
        # DOS programs end a text file with Ctrl-Z.
        for self._line_number, line in enumerate(text.rstrip("\x1a").splitlines(), 1):
            line = line.partition("#")[0].strip()
            if line.startswith("."):
                yield from map(str.split, re.split(r"\s(?=\.(?:o|p|type|ilb|ob)\s)", line))
            elif line:
                yield line.split()

    def _error(self, problem: str) -> DataError:
        return DataError(f"{self._name}, line {self._line_number}: {problem}.")

    def pla(self) -> Pla:
        terms: list[tuple[str, str]] = []
        titles, pending = [], ""
        for words in self._lines:
            if (keyword := words[0].lower()) in (".e", ".end"):
                break
            if keyword.startswith("."):
                self._take_keyword(keyword, words[1:])
                continue
            characters = "".join(words).replace("|", "")
            if len(self._counts) < 2:
                titles.append((self._line_number, characters))
                continue
            inputs, outputs = self._counts[".i"], self._counts[".o"]
            if stray := re.search(r"[^-0-4~]", characters):
                raise self._error(
                    f"{stray[0]!r} cannot be part of a term. If this is a comment, start it with #"
                )
            if len(pending := pending + characters) > inputs + outputs:
                raise self._error(f"a term has {len(pending)} characters, not {inputs} + {outputs}")
            if len(pending) == inputs + outputs:
                if (cube := pending[:inputs].replace("2", "-")).strip("01-"):
                    raise self._error("a term's inputs may be only 0, 1 and -")
                terms.append((cube, pending[inputs:]))
                pending = ""
        if pending:
            raise self._error("the last term is cut short")
        if not self._line_number:
            raise DataError(f"{self._name} is empty.")
        inputs, outputs = self._count(".i"), self._count(".o")
        # Espresso passes over all text before .i and .o, but a lost term would change the function.
        for self._line_number, characters in titles:
            is_term = re.fullmatch(r"[-0-4~]+", characters) and characters.strip("-~")
            if is_term and len(characters) == inputs + outputs:
                raise self._error(".i and .o must come before the terms")
        if self._unknown:
            logging.getLogger("xornet").warning(
                "%s: passing over unknown keywords: %s.",
                self._name,
                ", ".join(sorted(self._unknown)[:10]),
            )
        names = self._names.get(".ilb", ()), self._names.get(".ob", ())
        return Pla(self._name, inputs, outputs, self._kind, *names, terms)

    def _count(self, keyword: str) -> int:
        if keyword not in self._counts:
            raise self._error(f"{keyword} must give a positive number before the names and terms")
        return self._counts[keyword]

    def _take_keyword(self, keyword: str, values: list[str]) -> None:
        if keyword in (".i", ".o"):
            if not (values and re.fullmatch(r"0*[1-9][0-9]{0,7}", values[0][:20])):
                raise self._error(f"{keyword} must give a positive number")
            if self._counts.setdefault(keyword, int(values[0][:20])) != int(values[0][:20]):
                raise self._error(f"{keyword} was {self._counts[keyword]} before")
        elif keyword in (".ilb", ".ob"):
            count = self._count(".i" if keyword == ".ilb" else ".o")
            # A long list of names may go on in the next lines.
            while len(values) < count and (more := next(self._lines, None)):
                if more[0].startswith(".") or not "".join(more).strip("01234-~|"):
                    break
                values += more
            if len(values) != count:
                raise self._error(f"{keyword} must give {count} names, not {len(values)}")
            self._names[keyword] = tuple(values)
        elif keyword == ".type":
            self._kind = "".join(values).lower()
            if self._kind not in _TYPES:
                raise self._error(f".type must be one of {', '.join(_TYPES)}")
        elif keyword == ".phase":
            if "".join(values).strip("1"):
                raise self._error(
                    ".phase asks for inverted outputs, which is not supported. "
                    "Delete the line to learn the outputs as they are listed"
                )
        elif keyword in _NOT_BITS:
            raise self._error(f"{keyword} is not supported here; xornet reads functions of bits")
        elif keyword not in _HARMLESS:
            self._unknown.add(keyword[:20])
