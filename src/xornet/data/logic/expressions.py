"""Boolean expressions in the notations of programmers, logicians and engineers. They are only parsed."""

import re
from collections.abc import Callable

import numpy as np

from xornet.data.dataset import Dataset
from xornet.data.logic.truth_tables import all_rows, check_size
from xornet.errors import DataError
from xornet.graph.layers import Array

MOST_DEPTH = 100
MOST_CHARACTERS = 20_000
_SPELLINGS = {
    "not": "not ! ~ ¬",
    "and": "and & && * · ∧",
    "nand": "nand ↑",
    "xor": "xor ^ ⊕ ⊻ !=",
    "or": "or | || + ∨",
    "nor": "nor ↓",
    "implies": "implies -> => →",
    "xnor": "xnor iff == <-> <=> ↔ ≡",
    "'": "' ’ ′",
    "(": "( [",
    ")": ") ]",
    "0": "0 false",
    "1": "1 true",
    "=": "=",
    ";": "; ,",
}
_KINDS = {
    spelling: kind for kind, spellings in _SPELLINGS.items() for spelling in spellings.split()
}
_TOKEN = re.compile(r"\w+|<[-=]>|[-=]>|[=!]=|&&|\|\||\S")
# From the loosest to the tightest.
_OPERATORS: dict[str, tuple[int, Callable[[Array, Array], Array]]] = {
    "xnor": (1, lambda a, b: ~(a ^ b)),
    "implies": (2, lambda a, b: ~a | b),
    "or": (3, np.bitwise_or),
    "nor": (3, lambda a, b: ~(a | b)),
    "xor": (4, np.bitwise_xor),
    "and": (5, np.bitwise_and),
    "nand": (5, lambda a, b: ~(a & b)),
}


def as_table(text: str) -> Dataset | None:
    """None for a lone word or a path. `S = A ^ B; C = A & B` has two outputs."""
    words = _TOKEN.findall(text[: MOST_CHARACTERS + 1])
    if not any(word.lower() in _KINDS and word not in "01" for word in words) or re.search(
        r"[\\/]|\.[a-z]{2,}\w*$", text
    ):
        return None
    if len(text) > MOST_CHARACTERS:
        raise DataError(f"An expression may have {MOST_CHARACTERS:,} characters.")
    return _Parser(text, words).table()


def _is_terse(words: list[str]) -> bool:
    """Whether this is the engineers' notation, in which AB is A and B."""
    has_sign_for_and = {"and", "not", "&", "&&", "*", "·", "∧"} & {word.lower() for word in words}
    return not has_sign_for_and and bool({"+", "'", "’", "′", "⊕"} & set(words))


class _Parser:
    def __init__(self, text: str, words: list[str]) -> None:
        self._text, self._at = text, 0
        is_terse = _is_terse(words)
        self._tokens: list[tuple[str, str]] = []
        for word, following in zip(words, [*words[1:], ""], strict=True):
            if word.lower() in _KINDS:
                self._tokens.append((_KINDS[word.lower()], word))
            elif not word.isidentifier():
                raise self._error(f"{word!r} is neither a name nor an operator")
            elif (
                is_terse and following != "=" and re.fullmatch(r"([A-Z]\d*)+|([a-z]\d*){1,4}", word)
            ):
                self._tokens += [("name", name) for name in re.findall(r"\D\d*", word)]
            else:
                self._tokens.append(("output" if following == "=" else "name", word))
        self._tokens.append(("end", "the end"))
        outputs = {word for kind, word in self._tokens if kind == "output"}
        names = {word for kind, word in self._tokens if kind == "name"} - outputs
        self._names = sorted(
            names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)
        )
        if not names:
            raise self._error("it has no variable")
        check_size("The expression", len(names), 1 + sum(kind == ";" for kind, _ in self._tokens))
        self._x = all_rows(len(names))
        # Eight rows a byte.
        self._values = dict(zip(self._names, np.packbits(self._x.T, axis=1), strict=True))

    def _error(self, problem: str) -> DataError:
        return DataError(f"Cannot read the expression {self._text[:80]!r}: {problem}.")

    def _take(self, *kinds: str) -> str | None:
        kind, word = self._tokens[self._at]
        self._at += kind in kinds
        return word if kind in kinds else None

    def table(self) -> Dataset:
        names: list[str] = []
        columns: list[Array] = []
        while not (columns and self._take("end")):
            if name := self._take("output"):
                self._take("=")
            columns.append(self._expression(0, 0))
            names.append(name or (f"y{len(columns)}" if len(columns) > 1 else "y"))
            self._values |= {name: columns[-1]} if name else {}
            if not self._take(";") and self._tokens[self._at][0] != "end":
                raise self._error(f"{self._tokens[self._at][1]!r} is out of place")
        y = np.unpackbits(np.array(columns), axis=1, count=len(self._x)).T
        return Dataset(self._text, self._x, y, None, True, tuple(self._names), tuple(names))

    def _expression(self, least_binding: int, depth: int) -> Array:
        value = self._operand(depth)
        while True:
            kind = self._tokens[self._at][0]
            is_implied = kind in ("name", "(", "not")
            binding, combine = _OPERATORS.get("and" if is_implied else kind, (0, np.bitwise_and))
            if binding <= least_binding:
                return value
            self._at += not is_implied
            value = combine(value, self._expression(binding - (kind == "implies"), depth + 1))

    def _operand(self, depth: int) -> Array:
        if depth > MOST_DEPTH:
            raise self._error(f"it is nested over {MOST_DEPTH} deep")
        if self._take("not"):
            return ~self._operand(depth + 1)
        if self._take("("):
            value = self._expression(0, depth + 1)
            if not self._take(")"):
                raise self._error("a bracket is not closed")
        elif self._tokens[self._at][0] in ("0", "1"):
            value = np.full_like(self._values[self._names[0]], 255 * int(self._tokens[self._at][0]))
            self._at += 1
        elif (name := self._take("name")) in self._values:
            value = self._values[name]
        else:
            raise self._error(
                f"{name!r} is used before it is defined"
                if name
                else f"a value is missing before {self._tokens[self._at][1]}"
            )
        while self._take("'"):
            value = ~value
        return value
