"""When two cells say the same thing."""

import re
import unicodedata
from collections.abc import Sequence

from xornet.graph.interface import MISSING

_NUMBER = re.compile(r"([-+]?\d{1,15})([.,]0*)?")
CURRENCY_SIGNS = {"usd": "$", "eur": "€", "gbp": "£"}


def fold_letters(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def loose(text: str) -> str:
    """Without what re-saving a file changes: letter case, spacing, a full stop, zeros around a number."""
    text = " ".join(fold_letters(text).split())
    text = text.removesuffix(".") if text[-2:-1].isalpha() else text
    if number := _NUMBER.fullmatch(text):
        return str(int(number[1]))
    return "" if text in MISSING else text


def loose_codes(categories: Sequence[str]) -> dict[str, int]:
    """The index of the first category with each loose spelling."""
    return {loose(text): code for code, text in reversed(list(enumerate(categories)))}


def unit_key(unit: str) -> str:
    """Without letter case, a full stop or a plural. The m of mW stays apart from the M of MW."""
    key = unicodedata.normalize("NFKC", unit).removesuffix(".")
    if not re.match(r"m[A-KM-Z]", key):
        key = key.casefold()
    if len(key) > 2 and key.isalpha():
        key = key.removesuffix("s")
    return CURRENCY_SIGNS.get(key, key)
