"""The headers that shops and data sets give their columns, as patterns over `plain` text."""

import re
import unicodedata
from functools import lru_cache

Spellings = tuple[str, ...]
"""Patterns, best first: `Customer ID` wins over `Customer Name` beside it."""

_USER = "(user|customer|cust|client|member|buyer|shopper|visitor|reviewer|kunden?|用户|客户|会员|顾客)"
_OTHER_USER = "(household|cliente|klant|klient|kund|usuario|клиента?|покупател[ья]|顧客|客戶|会員|买家|고객|회원)"
_ITEM = "(item|product|prod|article|artikel|goods|movie|book|game|商品|产品|物品)"
_OTHER_ITEM = "(produ[ck]to?|produit|prodotto|produto|articulo|articolo|товара?|產品|상품)"
_LINE = "((order)?(line)?items?|(order)?lines?|products)"
_ORDER = "(order|invoice|transaction|receipt|basket|订单|交易)"
_SALE = f"({_ORDER}|purchase|sales?|event|下单|购买)"
_ID = "(id|no|nr|num|number|nummer|code|key|ref|uuid|编号|编码|号)"
_OTHER_ID = f"({_ID}|n|cod|codigo|codice|numero|код|номер|コード|番号|編號|번호|코드)(de|del|du|do)?"
_NAME = "(name|title|名|名称)"
_WHEN = "(date|time|datetime|timestamp|ts|datum|日期|时间|时间戳)"

USER = (
    f"{_USER}unique{_ID}|unique{_USER}{_ID}",
    f"{_USER}{_ID}|id{_USER}|uid",
    _USER,
    f"({_USER}|{_OTHER_USER}){_OTHER_ID}|{_OTHER_ID}({_USER}|{_OTHER_USER})",
    f"{_USER}?email",
    f"{_USER}{_NAME}",
    f"{_OTHER_USER}|({_USER}|billing|contact|order)?e?mail(address|adresse)?",
)
ITEM_NAME = f"({_ITEM}|{_OTHER_ITEM}|{_LINE}){_NAME}"
ITEM = (
    f"{_ITEM}{_ID}|id{_ITEM}|stock{_ID}|({_ITEM}|lineitem|variant)?sku{_ID}?|asin|isbn|iid|货号",
    f"{_ITEM}|barcode|ean|upc|gtin",
    f"({_ITEM}|{_OTHER_ITEM}){_OTHER_ID}|{_OTHER_ID}({_ITEM}|{_OTHER_ITEM})|{_LINE}(sku|{_ITEM}{_ID})|sellersku|артикул",
    f"{ITEM_NAME}|{_OTHER_ITEM}",
)
ITEM_LIST = f"{_ITEM}({_ID}s|s{_ID}?)|skus"
"""The header of a column in which each cell is a list of items."""
ANY_ID = (f"(own|our|old|new|local|shop|catalog|catalogue)?({_ID}|sku)",)
QUANTITY = (
    f"({_SALE}|{_ITEM}|lineitem)?(quantity|qty|units|menge|数量)(sold|ordered|purchased)?",
    f"{_LINE}(quantity|qty)|anzahl|aantal|cantidad|quantite|quantita|quantidade|количество|колво|數量|수량",
)

SALE_TIME = f"{_SALE}{_WHEN}(utc|ms)?|(ordered|purchased|sold)(at|on)|orderpurchase{_WHEN}"
CLOCK = f"{SALE_TIME}|(unix|review|unixreview)?{_WHEN}(utc|ms)?|created(at|on)|when"
SEQUENCE = "position|seq|sequence"
ORDER_ID = f"{_ORDER}{_ID}?|(purchase|sales?|salesorder|bestell|auftrags|rechnungs|注文|주문){_OTHER_ID}"
ORDER_NUMBER = f"{SEQUENCE}|{ORDER_ID}|event{_ID}"
TIME = (CLOCK, ORDER_NUMBER)

MONEY = "amount|price|total|sales|revenue|cost|value|spen[dt]|betrag|umsatz|preis|montant|importe|金额"
"""Found anywhere in the header of a column of money."""
IDENTIFIER = f"(?!.*paid)(.*({_ID}|phone|mobile|tel|zip|ean|upc|barcode|isbn|sku|account|card)|id.*)"


def fold(name: str) -> str:
    """A header without its case, spaces, punctuation and bracketed unit. Models hash this, so it must not change."""
    return re.sub(r"(?<=.)\(.*\)|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


@lru_cache(4096)
def plain(text: str) -> str:
    """Folded text, also without its accents and without a type such as RecBole's `:token`."""
    bare = re.sub(r"[\u0300-\u036f]|:(token|float)(_seq)?$", "", unicodedata.normalize("NFD", text))
    return fold(bare)


def spelled(name: str, pattern: str) -> bool:
    return re.fullmatch(pattern, plain(name)) is not None


def mentions(name: str, pattern: str) -> bool:
    """Whether the pattern is anywhere in a header, even between brackets."""
    return re.search(pattern, plain(name.replace("(", " "))) is not None
