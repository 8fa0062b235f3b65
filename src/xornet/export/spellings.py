"""Other ways to write a category, for the languages that cannot normalise text themselves."""

import unicodedata
from collections.abc import Iterable, Sequence

from xornet.data.spelling import fold_letters, loose
from xornet.graph.interface import MISSING

_COMMON_LETTERS = (*range(0x80, 0x530), *range(0x1E00, 0x2070), 0x3000)
"""Latin, Greek and Cyrillic letters, punctuation, and spaces."""


def listed_spellings(categories: Sequence[str]) -> dict[str, int]:
    """Each category's code, also under the usual ways in which a cell departs from it."""
    codes = {loose(text): code for code, text in reversed(list(enumerate(categories)))}
    found = {}
    for text in categories:
        for word in (text, loose(text)) if text else MISSING:
            for cased in word, word.lower(), word.upper(), word.title():
                others = f"{cased}.", f"{cased}.0", f" {cased}", f"{cased} "
                spaced = cased.replace(" ", "  "), cased.replace(" ", "\N{NO-BREAK SPACE}")
                for spelling in cased, *others, *spaced, unicodedata.normalize("NFD", cased):
                    if loose(spelling) in codes:
                        found[spelling] = codes[loose(spelling)]
    return found | {text: code for code, text in enumerate(categories)}


def letter_folds(categories: Iterable[str]) -> dict[str, str]:
    """The letters beyond ASCII that a cell could write these categories with, and what each becomes.

    Longer ones come first, so that a letter is matched together with its accent.
    """
    own = "\0".join(categories)
    known = f" {fold_letters(own)}"
    letters = {*map(chr, _COMMON_LETTERS), *own, *known}
    letters |= {cased for letter in {*own, *known} for cased in (letter.upper(), letter.title())}
    letters |= {unicodedata.normalize("NFD", letter) for letter in letters}
    folds = {letter: fold_letters(letter) for letter in letters if not letter.isascii()}
    wanted = [letter for letter, plain in folds.items() if plain != letter and plain in known]
    return {letter: folds[letter] for letter in sorted(wanted, key=lambda text: (-len(text), text))}
