"""The columns of events, statuses, labels and ratings, which decide whether a row is a purchase."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fedchain.tables.cells import clean_text, is_missing, is_purchase
from fedchain.tables.columns import named_column
from fedchain.tables.conditions import Condition
from fedchain.tables.roles import Roles
from fedchain.tables.spellings import ITEM, USER, mentions, plain, spelled
from fedchain.tables.table import Table

_OF_ORDER = "(order|financial|payment|transaction|invoice|purchase|sales?|(order)?(line|item|lineitem))"
_STATUS = (
    f"{_OF_ORDER}?status(name|code|id)?|{_OF_ORDER}state|(event|action|behaviou?r|interaction|activity)(type|name)?"
    "|(transaction|document|record)(type|kind)|(bestell|zahlungs|auftrags)status|statut|estado|stato|статус(заказа)?"
    "|(订单|交易)?状态|行为(类型)?|ステータス|(주문)?상태"
)
_DELIVERY = ".*(fulfil+ment|shipping|shipment|delivery|return|refund)status"
_LABEL = "(is|was|has)?(label|target|y|purchased?|bought|buy|ordered|paid|converted|conversion)"
_INTEREST = "(is)?(click(ed)?|liked?)"
_VAGUE = "search|click|browse|play|quote|basket|sales?|order|payment"
"""Values that a channel or a category may have too."""
_UNDONE = (
    "(is|was|order)?(cancell?ed|refunded|returned|voided|storniert)(at|on|date|flag)?|is(return|refund|void|test)"
    "|cancel(l?ation)?(date|reason|flag)"
)
_RATING = "(user|book|movie)?rating|stars"
_AMOUNT = "(line|net|gross|order|total|sales?)*(amount|total|sales|revenue)"

# Values, as `plain` text. WooCommerce starts its statuses with `wc-`.
_BOUGHT = (
    "(wc|order|checkout)?(completed?|processing|placed)|purchased?|buy|bought|transaction|order(ed)?|sales?|sold"
    "|payment|(partially)?(paid|shipped|fulfilled)|partiallyrefunded|delivered|dispatched|invoiced?|salesreceipt|unshipped"
    "|kauf|verkauf|bezahlt|versendet|versandt|geliefert|abgeschlossen|achat|payee?|livree?|expediee?|terminee?"
    "|compra|venta|pagado|pago|entregado|entregue|enviado|completado|покупка|оплачен|доставлен|выполнен"
    "|购买|已完成|已支付|已付款|已发货|交易成功|購入|完了|発送済み?|구매|결제완료|배송완료"
)
_NOT_BOUGHT = (
    "(page|product|item|detail)?view(ed|item|itemlist|content|product)?|pv|click(ed)?|impression|browse|search|play"
    "|(add(ed)?to|removed?from|view)?(cart|basket|wishlist)|begincheckout|checkoutstarted|selectitem|fav|favou?rited?"
    "|(wc|order)?(cancell?ed|refunded|failed|draft|checkoutdraft)|cancel(l?ation)?|refund|return(ed)?|void(ed)?"
    "|creditnote|creditmemo|chargeback|declined|rejected|denied|expired|abandoned|unavailable|fraud|trash|quote"
    "|storniert|storno|retoure|erstattet|gutschrift|annulee?|remboursee?|cancelad[oa]|reembolsado|devuelto|annullato"
    "|отменен|возврат|просмотр|已取消|已退款|退款|退货|交易关闭|浏览|点击|加购|收藏|キャンセル|返品|취소|주문취소|반품|환불"
)
_IN_ORDER = "ok|success(ful)?|succeeded|approved|authori[sz]ed|captured|settled|confirmed|accepted|done|intransit"
"""These mean a purchase only under a header that says that they are statuses."""
_YES = "1|true|t|yes|y|x|ja|oui|si|wahr|pos|positive|是"
_NO = "0|-1|false|f|no|n|nein|non|falsch|neg|negative|否"
_FEW = 10


@dataclass(frozen=True)
class Filter:
    column: int
    keeps: Callable[[str], bool | None]
    """Whether a cell's row is a purchase; None if the cell is not understood."""
    reason: str
    inherited: bool = False
    """Whether it is about the whole order, so that its first line alone may give it."""
    note: str = ""


def find_filters(table: Table, roles: Roles, conditions: Sequence[Condition]) -> list[Filter]:
    """The user's conditions, and a filter for each other column that tells purchases from other rows."""
    filters = []
    for condition in conditions:
        column = named_column(table.names, condition.column, "`Columns(where=)`")
        filters.append(Filter(column, condition.holds, f"not selected by {table.label(column)!r}", inherited=True))
    taken = {roles.order, *(each.column for each in filters), *(i for each in roles.columns().values() for i in each)}
    free = [i for i, name in enumerate(table.names) if i not in taken and not spelled(name, "|".join(USER + ITEM))]
    found = [each for i in free if (each := _filter_of(table, i))]
    if roles.quantity is None:
        found += _signs(table, free, rated=not found)
    return filters + found


def _filter_of(table: Table, column: int) -> Filter | None:
    name, reason = table.names[column], f"not bought according to {table.label(column)!r}"
    cells = set(table.sample[column]) - {""}
    if spelled(name, _UNDONE):
        return Filter(column, _not_undone, reason, inherited=mentions(name, "cancel|void|test"))
    if spelled(name, _DELIVERY):
        return Filter(column, lambda cell: _status(cell) is not False, reason)
    if spelled(name, _LABEL) and cells:
        numbered = spelled(name, "label|target") and len(cells) <= _FEW and all(map(str.isdecimal, cells))
        if numbered or all(_label(cell) is not None for cell in cells):
            return Filter(column, _label, reason)
    if spelled(name, _STATUS) or _has_events(table.sample[column]) or (spelled(name, "label") and 1 < len(cells) <= 3):
        return Filter(column, _status, reason, inherited=True in map(_status, cells))
    return None


def _has_events(cells: list[str]) -> bool:
    """Whether most rows of a column are events or statuses, whatever its header."""
    counts = Counter(filter(None, cells))
    if len(counts) > 3 * _FEW or all(_meaning(cell) is None or spelled(cell, _VAGUE) for cell in counts):
        return False
    known = sum(rows for cell, rows in counts.items() if _status(cell) is not None)
    return known == counts.total() or (False in map(_status, counts) and 2 * known > counts.total())


def _signs(table: Table, free: Sequence[int], rated: bool) -> Iterator[Filter]:
    """With no quantities, an amount below 0 is a refund. If the rows are only `rated`, ratings and clicks decide."""
    for column in free:
        name, cells = table.names[column], table.sample[column]
        if rated and spelled(name, _RATING) and any(cells):
            note = f"Every rating above 0 in {name!r} counts as a purchase. To keep fewer, give "
            note += f"`Columns(where='{flag_name(table, column)}>=4')`."
            yield Filter(column, lambda cell: is_purchase(cell) is not False, "rated 0 or less", note=note)
        elif rated and spelled(name, _INTEREST) and any(cells) and None not in map(_label, cells):
            yield Filter(column, _label, f"not marked in {name!r}")
        elif spelled(name, _AMOUNT) and 2 * sum(map(_is_negative, cells)) < sum(map(bool, cells)):
            yield Filter(column, lambda cell: not _is_negative(cell), f"below 0 in {name!r}")


def flag_name(table: Table, column: int) -> str:
    """How a message's example names a column: by its header, unless that has characters with another meaning."""
    return table.names[column] if re.fullmatch(r"[\w .:-]+", table.names[column]) else str(column + 1)


def _meaning(cell: str) -> bool | None:
    return True if spelled(cell, _BOUGHT) else False if spelled(cell, _NOT_BOUGHT) else None


def _status(cell: str) -> bool | None:
    return True if is_missing(clean_text(cell)) or spelled(cell, _IN_ORDER) else _meaning(cell)


def _label(cell: str) -> bool | None:
    text = clean_text(cell).casefold()
    return True if re.fullmatch(_YES, text) else False if is_missing(text) or re.fullmatch(_NO, text) else None


def _not_undone(cell: str) -> bool:
    """Any date, reason or mark in a column such as `Cancelled at` says that the order was."""
    return _label(cell) is False or not plain(cell).strip("0") or spelled(cell, "na|not[a-z]+")


def _is_negative(cell: str) -> bool:
    return re.match(r"\s*[$€£¥]?[-\u2212(]\D*[0.,]*[1-9]", cell) is not None
