"""What one cell means as text, as an id or as a quantity, and the cells that mean nothing."""

import re
import unicodedata
from decimal import Decimal

from fedchain.errors import InputError

MISSING = (
    "|[-?.\u2013\u2014]+"
    r"|\\n|[(<\[]?(null|none|nan|nat|n/a|undefined|blank|empty|missing|not set)[)>\]]?|<na>"
    r"|#(n/a|nv|null!|ref!|value!|name\?|div/0!)"
)
"""What databases, spreadsheets and data frames write for no value, in any case. Python and DuckDB both match it."""
TOTAL = (
    r"(grand |sub-? ?)?totals?|sum|(gesamt|zwischen)?summe|gesamt(ergebnis)?|totale|totaal|total g[eé]n[eé]ral"
    r"|итого|всего|合计|总计|小计|合計|総計|小計|합계"
)
"""The label of a row that adds up others, likewise."""

_MISSING = re.compile(MISSING, re.IGNORECASE)
_TOTAL = re.compile(rf"({TOTAL})( ?:[\d.,\s]*| \(\d.*\))?", re.IGNORECASE)
# Exports write ="007" or '007 so that a spreadsheet keeps the zeros, and ours write '=7 so that it runs nothing.
_SHIELDED = re.compile(r"""="([^"]*)"|'([0-9][\w.-]*|[-=+@].*)""")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.[^\W\d]{2,}")
_PICTURE = re.compile(r".*\.(jpe?g|png|webp|gif|bmp)", re.IGNORECASE)
_GAP = "[ '\u2019\xa0\u202f]"
_GROUPED = re.compile(rf"\s*[$€£¥]? ?[1-9]\d{{0,2}}({_GAP}\d{{3}})+([.,]\d\d?)?\s*[$€£¥]?\s*")
_INVISIBLE = "\0\u200b\u200e\u200f\ufeff"
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
# The sign is required: 12E45 is a product code, 1.2E+45 is a spreadsheet's doing.
_EXPONENT = re.compile(r"[0-9](?:\.[0-9]+|(?=e))[eE]\+[0-9]{2}")
_QUANTITY = re.compile(r"([-+\u2212(]?) ?([\d.,' ]*\d\.?)(?:[eE][-+]?\d+)? ?([-)]?) ?[^\W\d]*\.?")


def clean_text(cell: str) -> str:
    """The cell without padding, with composed accents, and with 17850.0 as 17850."""
    text = cell.strip().strip(_INVISIBLE).strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    whole = "." in text and _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def clean_id(value: object) -> str:
    """An id as the text that every form of its file gives; empty for None and NaN."""
    if value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>")):
        return ""
    text = clean_text(str(value))
    if text.startswith(("=", "'")) and (shielded := _SHIELDED.fullmatch(text)):
        return (shielded[1] or shielded[2] or "").strip()
    if "@" in text and is_email(text):
        return text.lower()
    if "+" not in text or not _EXPONENT.fullmatch(text):
        return text
    if is_rounded(text):
        raise InputError(f"the id {text} was rounded as a number and lost digits; export the ids as text")
    return clean_text(f"{Decimal(text):f}")


def ungrouped(cell: str) -> str:
    """A number such as 1 234,50 or 1'234.50 without its gaps. Any other cell stays as it is."""
    return re.sub(_GAP, "", cell) if _GROUPED.fullmatch(cell) else cell


def is_missing(text: str) -> bool:
    return _MISSING.fullmatch(text) is not None


def is_total(text: str) -> bool:
    return _TOTAL.fullmatch(text) is not None


def is_email(text: str) -> bool:
    return _EMAIL.fullmatch(text) is not None


def is_picture(cell: str) -> bool:
    return _PICTURE.fullmatch(cell) is not None


def is_rounded(text: str) -> bool:
    """Whether a number such as 1.7E+09 has lost its last digits."""
    if not _EXPONENT.fullmatch(text):
        return False
    number = Decimal(text)
    return int(number.as_tuple().exponent) > 0 or number >= 2**53


def is_purchase(quantity: str) -> bool | None:
    """Whether a quantity is above 0 or not given; None if it is no number.

    Only the sign matters, so 1,234 and 1.234 need no locale.
    """
    text = unicodedata.normalize("NFKC", clean_text(quantity))
    if is_missing(text) or text == "NA":
        return True
    match = _QUANTITY.fullmatch(text)
    if not match:
        return None
    before, digits, after = match.groups()
    return before in ("", "+") and not after and bool(digits.strip("0.,' "))
