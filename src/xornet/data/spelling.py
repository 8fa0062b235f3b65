"""When two cells say the same thing."""

import re
import unicodedata

from xornet.graph.interface import MISSING

_NUMBER = re.compile(r"([-+]?\d{1,15})([.,]0*)?")


def fold_letters(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def loose(text: str) -> str:
    """Without what re-saving a file changes: letter case, spacing, a full stop, zeros around a number."""
    text = " ".join(fold_letters(text).split())
    text = text.removesuffix(".") if text[-2:-1].isalpha() else text
    if number := _NUMBER.fullmatch(text):
        return str(int(number[1]))
    return "" if text in MISSING else text
