"""Text, categories and numbers as hashed tokens, with no vocabulary and nothing to download.

A cell is read on its own, never by the look of its column, so that every terminal reads it alike.
"""

import math
import re
import unicodedata
import zlib

from fedchain.tables.columns import fold

LONGEST_TEXT = 2000
"""Characters of a cell that are read."""

_STEM = 5
# Thai, Lao, Burmese, Khmer, kana and Han are written without spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f"
# `\w` leaves out the vowel signs of Indic scripts.
_WORDS = re.compile(f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
_NUMBER = re.compile(r"[$€£¥]? ?([-+]?[0-9]{1,30}(?:[.,][0-9]{1,30})?(?:[eE][-+]?[0-9]{1,2})?) ?[$€£¥%]?")


def key(token: str) -> int:
    return zlib.crc32(token.encode(errors="replace"))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def tokens(column: str, cell: str) -> dict[int, float]:
    """The keys of a cell's tokens with their weights. A long text weighs only a little more than a short one."""
    text = unicodedata.normalize("NFKC", cell[:LONGEST_TEXT]).casefold()
    if number := _NUMBER.fullmatch(text):
        found = [f"{fold(column)}#{band}" for band in _bands(float(number[1].replace(",", ".")))]
    else:
        found = [f"{fold(column)}={text}", *_words(text)]
    keys = dict.fromkeys(map(key, found))
    return dict.fromkeys(keys, len(keys) ** -0.25)


def _bands(number: float) -> list[str]:
    """Ever narrower ranges around a number, so that near numbers share most of theirs, whatever the unit."""
    mantissa, exponent = f"{number:.9e}".split("e")
    return [f"{exponent}/{parts}/{math.trunc(float(mantissa) * parts)}" for parts in (0.25, 1, 2, 10, 100, 1000)]


def _words(text: str) -> list[str]:
    found = []
    for unspaced, word in _WORDS.findall(text):
        found += [*unspaced, *map(str.__add__, unspaced, unspaced[1:])]
        if word:
            found += [word, word[:_STEM]] if word.isalpha() else [word]
    return found
