"""What one cell means as text, as an id or as a quantity."""

import re
import unicodedata
from decimal import Decimal

from fedchain.errors import InputError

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
    if "+" not in text or not _EXPONENT.fullmatch(text):
        return text
    number = Decimal(text)
    if int(number.as_tuple().exponent) > 0 or number >= 2**53:
        raise InputError(f"the id {text} was rounded as a number and lost digits; export the ids as text")
    return clean_text(f"{number:f}")


def is_purchase(quantity: str) -> bool | None:
    """Whether a quantity is above 0 or not given; None if it is no number.

    Only the sign matters, so 1,234 and 1.234 need no locale.
    """
    text = unicodedata.normalize("NFKC", clean_text(quantity))
    if not text:
        return True
    match = _QUANTITY.fullmatch(text)
    if not match:
        return None
    before, digits, after = match.groups()
    return before in ("", "+") and not after and bool(digits.strip("0.,' "))
