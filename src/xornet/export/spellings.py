"""Other ways to write a category or a unit, for the languages that cannot normalise text themselves."""

import unicodedata
from collections.abc import Iterable, Sequence

from xornet.data.spelling import CURRENCY_SIGNS, fold_letters, loose, loose_codes, unit_key
from xornet.graph.interface import MISSING

_COMMON_LETTERS = (*range(0x80, 0x530), *range(0x1E00, 0x2070), 0x3000)
"""Latin, Greek and Cyrillic letters, punctuation, and spaces."""
_MOST_RESPELLED = 1000
"""Above this many categories, a score of spellings for each would outweigh the network."""


def listed_spellings(categories: Sequence[str]) -> dict[str, int]:
    """Each category's code, also under the usual ways in which a cell departs from it."""
    codes, found = loose_codes(categories), {}
    for text in categories:
        words = (text, loose(text)) if text else MISSING
        spellings = [cased for word in words for cased in _cases(word)]
        if len(categories) <= _MOST_RESPELLED:
            spellings = [other for cased in spellings for other in _respelled(cased)]
        for spelling in dict.fromkeys(spellings):
            if (key := loose(spelling)) in codes:
                found[spelling] = codes[key]
    return found | {text: code for code, text in enumerate(categories)}


def _cases(word: str) -> tuple[str, ...]:
    return word, word.lower(), word.upper(), word.title()


def _respelled(word: str) -> tuple[str, ...]:
    padded = f"{word}.", f"{word}.0", f" {word}", f"{word} "
    spaced = word.replace(" ", "  "), word.replace(" ", "\N{NO-BREAK SPACE}")
    return word, *padded, *spaced, unicodedata.normalize("NFD", word)


def unit_spellings(unit: str | None) -> tuple[str, ...]:
    """The usual ways to write a unit, the longest first."""
    if unit is None:
        return ()
    key = unit_key(unit)
    spellings = {
        cased for word in (unit, key, f"{key}s", *CURRENCY_SIGNS) for cased in _cases(word)
    }
    same = (spelling for spelling in spellings if unit_key(spelling) == key)
    return tuple(sorted(same, key=lambda text: (-len(text), text)))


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
