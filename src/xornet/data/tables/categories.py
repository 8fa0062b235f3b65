"""Which spellings mean the same category."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from xornet.data.spelling import loose, loose_codes
from xornet.data.tables.sheet import Cells
from xornet.graph.layers import Array

_INNER_CAPITAL = re.compile(r"[a-z]+[A-Z]")


def find_categories(cells: Cells) -> tuple[list[str], Array]:
    """The categories in order, each in its commonest spelling, and every cell's index. "" is missing."""
    texts, indices = cells.distinct()
    spellings = texts.to_pylist()
    counts = np.bincount(indices, minlength=len(texts))
    # Among short codes NA is a code, and letter case and leading zeros tell codes apart.
    are_codes = all(len(text) == 2 and text.isupper() for text in spellings if text)
    is_case_meant = _is_case_meant(spellings, counts)

    def key(text: str) -> str:
        plain = loose(text)
        is_short = (plain or are_codes) and len(text) <= 2 and plain != "no"
        is_exact = is_short or (plain and is_case_meant) or (text.isdigit() and text != plain)
        return text if is_exact else plain

    keys, chosen = [key(text) for text in spellings], {"": ""}
    for at in sorted(range(len(keys)), key=lambda at: (-counts[at], spellings[at])):
        chosen.setdefault(keys[at], spellings[at])
    ordered = sorted(
        set(keys), key=lambda key: (int(key) if key.isdecimal() and len(key) < 16 else -1, key)
    )
    numbers = {key: number for number, key in enumerate(ordered)}
    codes = np.array([numbers[key] for key in keys], np.int64)
    return [chosen[key] for key in ordered], codes[indices]


def _is_case_meant(spellings: list[str], counts: Array) -> bool:
    """Whether letter case tells values apart, as with the vowels hid, hId, hod and hOd.

    That takes two words with an inner capital, each about as common as its twin in lower case.
    """
    uses = dict(zip(spellings, counts.tolist(), strict=True))
    twins = [
        text
        for text in filter(_INNER_CAPITAL.match, spellings)
        if uses[text] / 2 <= uses.get(text.lower(), 0) <= 2 * uses[text]
    ]
    return len(twins) >= 2


class Lookup:
    """A model's categories, by their exact spelling and, once a cell needs that, by a loose one."""

    def __init__(self, categories: Sequence[str]) -> None:
        self._categories = categories
        self.exact = {text: code for code, text in enumerate(categories)}

    @cached_property
    def _loose(self) -> dict[str, int]:
        return loose_codes(self._categories)

    def _code(self, text: str) -> int:
        return self.exact[text] if text in self.exact else self._loose.get(loose(text), -1)

    def codes(self, cells: Cells) -> Array:
        """−1 for a category that is not known."""
        texts, indices = cells.distinct()
        return np.array([self._code(text) for text in texts.to_pylist()], np.int64)[indices]
