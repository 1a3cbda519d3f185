"""The same purchases give the same arrays, whatever form they come in."""

import csv
import gzip
import io
import json
import random
import zipfile
from datetime import UTC, datetime, timedelta

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedchain.errors import InputError
from fedchain.tables import Columns, read_attributes, read_interactions

HEADER = ["CustomerID", "StockCode", "InvoiceDate", "Quantity"]
ITEMS = ["00123", "NA", "85123A", "Café crème", "Tea, green", 'Frame 7" wide', "a;b|c", "#5", "Müller's"]


def purchases(items=ITEMS):
    draw = random.Random(6)
    start = datetime(2010, 12, 1)
    return [
        [
            draw.randrange(17850, 17858),
            draw.choice(items),
            start + timedelta(seconds=draw.randrange(10**7)),
            2,
        ]
        for _ in range(60)
    ]


ROWS = purchases()
BY_COLUMN = dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))


def as_csv(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows] if header else rows)
    return text.getvalue()


def as_xlsx(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def as_zip(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def as_parquet():
    file = io.BytesIO()
    pq.write_table(pa.table(BY_COLUMN), file)
    return file.getvalue()


def with_times(spell):
    return as_csv([[user, item, spell(time), quantity] for user, item, time, quantity in ROWS])


def unix(time):
    return int(time.replace(tzinfo=UTC).timestamp())


def assert_holds(found, rows=ROWS):
    expected = sorted({(str(user), unix(time) * 10**6, item) for user, item, time, _ in rows})
    listed = zip(found.user, found.time.tolist(), found.item, strict=True)
    assert [(found.users[user], time, found.items[item]) for user, time, item in listed] == expected
    assert found.users == sorted({row[0] for row in expected})
    assert found.items == sorted({row[2] for row in expected})
    assert (found.user.dtype, found.item.dtype, found.time.dtype, found.clock) == ("i4", "i4", "i8", True)


PLAIN = as_csv()
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FILES = {
    "plain": PLAIN,
    "semicolons": as_csv(delimiter=";"),
    "tabs": as_csv(delimiter="\t"),
    "bars": as_csv(delimiter="|"),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "backslash escapes": as_csv(quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "gzip": gzip.compress(PLAIN.encode()),
    "zip": as_zip(**{"orders.csv": PLAIN, "__MACOSX/._orders.csv": "x"}),
    "json under a key": json.dumps({"orders": RECORDS, "page": 1}, default=str),
    "short total": PLAIN + "Total: 120\n",
    "parquet": as_parquet(),
    "json lines": "\n".join(json.dumps(record, default=str) for record in RECORDS),
    "json array": json.dumps(RECORDS, default=str, indent=1).encode("utf-8-sig"),
    "xlsx": as_xlsx(orders=[HEADER, *ROWS]),
    "xlsx with notes": as_xlsx(notes=[["Read me", "first"]], orders=[HEADER, *ROWS]),
    "xlsx with a title": as_xlsx(orders=[[], ["Sales"], [], *([None, *row] for row in [HEADER, *ROWS])]),
    **{name: PLAIN.encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"]},
    "decomposed accents": PLAIN.replace("é", "e\u0301"),
    "crlf": as_csv(lineterminator="\r\n"),
    "cr": as_csv(lineterminator="\r"),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 9).rstrip(),
    "padded cells": as_csv([[f" {cell} " for cell in row] for row in ROWS], [f" {h} " for h in HEADER]),
    "space after commas": as_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "empty rows": "\n" + PLAIN.replace("\n", "\n\n  \n,,,\n", 5) + ",,\n\n",
    "title": "Sales by customer, December\n\n" + PLAIN,
    "title with other delimiters": "Sales, by day, week, month, year\n" + as_csv(delimiter=";"),
    "export details": "Customer,all,,\nDate,2011-04-01,,\n" + PLAIN,
    "sep line": "sep=;\n" + as_csv(delimiter=";"),
    "totals": PLAIN + "Total,,,120\n",
    "two exports joined": as_csv(ROWS[:30]) + as_csv(ROWS[30:]),
    "header ends with a comma": PLAIN.replace("\n", ",\n", 1),
    "extra columns": as_csv([["a\nb", *row[::-1], ""] for row in ROWS], ["no\nte", *HEADER[::-1], ""]),
    "rows reversed and doubled": as_csv(ROWS[::-1] * 2),
    "ids as floats": as_csv([[float(user), *rest] for user, *rest in ROWS]),
    "snake case": as_csv(header=["user_id", "item_id", "timestamp", "qty"]),
    "words": as_csv(header=["CUSTOMER NO.", "sku", "Order date (UTC)", "Units"]),
    "chinese headers": as_csv(header=["用户ID", "商品编号", "下单时间", "数量"]),
    "iso with z": with_times(lambda time: f"{time:%FT%T}.000Z"),
    "iso with an offset": with_times(lambda time: f"{time + timedelta(hours=5.5):%FT%T}+05:30"),
    "spaced offset": with_times(lambda time: f"{time - timedelta(hours=5):%F %T} -0500"),
    "unix seconds": with_times(unix),
    "unix milliseconds": with_times(lambda time: unix(time) * 1000),
    "unix nanoseconds": with_times(lambda time: unix(time) * 10**9),
    "excel dates": with_times(lambda time: f"{unix(time) / 86400 + 25569:.6f}"),
    "day first": with_times(lambda time: f"{time:%d.%m.%Y %T}"),
    "month first": with_times(lambda time: f"{time.month}/{time.day}/{time:%y %I:%M:%S %p}"),
    "month names": with_times(lambda time: f"{time:%a, %d %b %Y %T} GMT"),
    "chinese dates": with_times(lambda time: f"{time.year}年{time.month}月{time.day}日 {time:%T}"),
}
FRAMES = {
    "pandas": lambda: pd.DataFrame(BY_COLUMN),
    "pandas, indexed": lambda: pd.DataFrame(BY_COLUMN).set_index("CustomerID"),
    "pandas, retyped": lambda: pd.DataFrame(BY_COLUMN).astype({"CustomerID": "f4", "StockCode": "category"}),
    "polars": lambda: pl.DataFrame(BY_COLUMN),
    "polars, zoned": lambda: pl.DataFrame(BY_COLUMN).with_columns(
        pl.col("InvoiceDate").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    ),
    "arrow": lambda: pa.table(BY_COLUMN),
}


@pytest.mark.parametrize("form", FILES)
def test_every_form_of_file_gives_the_same_rows(saved, form):
    assert_holds(read_interactions(saved(FILES[form])))


@pytest.mark.parametrize("form", FRAMES)
def test_every_kind_of_frame_gives_the_same_rows(form):
    assert_holds(read_interactions(FRAMES[form]()))


@pytest.mark.parametrize(
    ("encoding", "items"),
    [
        ("gb18030", ["绿茶", "咖啡杯", "红色连衣裙"]),
        ("cp1251", ["Чайник", "Кофейная чашка", "Полотенце"]),
        ("shift_jis", ["ほうじ茶", "コーヒーカップ", "ふきん"]),
        ("cp949", ["녹차", "머그컵", "수건"]),
    ],
)
def test_an_encoding_is_detected_and_shown_as_read(saved, encoding, items):
    rows = purchases(items)
    found = read_interactions(saved(as_csv(rows).encode(encoding)))
    assert_holds(found, rows)
    assert repr(items[0]) in found.summary.text()
    assert "Read as" not in read_interactions(saved(as_csv(rows))).summary.text()


def test_the_encoding_flag_overrules_detection(saved):
    rows = purchases(["чай", "кофе"])
    assert_holds(read_interactions(saved(as_csv(rows).encode("cp1251")), Columns(encoding="cp1251")), rows)


@pytest.mark.parametrize("header", [None, ["wer", "was", "wann", "wieviel"]])
def test_positions_name_columns_with_or_without_a_header(saved, header):
    found = read_interactions(saved(as_csv(header=header)), Columns("1", "2", "3"))
    assert_holds(found)
    assert (found.summary.read, found.summary.header) == (len(ROWS), bool(header))


def test_flags_name_unusual_headers_and_stay_text(saved):
    text = "A title\n" + as_csv(header=["who'); --", 'wh"at', "$1", "n"])
    assert_holds(read_interactions(saved(text), Columns("who'); --", 'WH"AT', "$1")))


def test_double_colons_delimit(saved):
    text = "".join("::".join(map(str, row)) + "\n" for row in purchases(["1", "2"]))
    assert_holds(read_interactions(saved(text), Columns("1", "2", "3")), purchases(["1", "2"]))


def test_the_delimiter_flag_overrules_sniffing(saved):
    assert_holds(read_interactions(saved(as_csv(delimiter="~")), Columns(delimiter="~")))


def test_a_path_is_never_a_pattern(saved):
    saved("user,item\n1,2\n", "it's a.csv")
    assert_holds(read_interactions(saved(PLAIN, "it's [a]*.csv")))


def test_a_workbook_with_two_tables_needs_the_sheet(saved):
    path = saved(as_xlsx(old=[HEADER, ROWS[0]], orders=[HEADER, *ROWS]), "book.xlsx")
    with pytest.raises(InputError, match=r"'old', 'orders'.*sheet="):
        read_interactions(path)
    assert_holds(read_interactions(path, Columns(sheet="orders")))


@pytest.mark.parametrize("form", ["gzip", "zip", "parquet", "xlsx", "json lines"])
def test_a_file_cut_short_is_refused(saved, form):
    with pytest.raises(InputError, match=r"damaged.*export it again$") as refusal:
        read_interactions(saved(FILES[form][:-30]))
    assert "\n" not in str(refusal.value)
    assert "fedchain-" not in str(refusal.value)


def test_an_archive_of_several_files_is_refused(saved):
    with pytest.raises(InputError, match=r"2 files \('a', 'b'\); unpack"):
        read_interactions(saved(as_zip(a=PLAIN, b=PLAIN)))


PRODUCTS = [["sku", "title"], ["a", "Cup"]]


@pytest.mark.parametrize("sheet", [None, "orders", "products"])
def test_one_workbook_holds_purchases_and_items(saved, sheet):
    path = saved(as_xlsx(products=PRODUCTS, orders=[HEADER, *ROWS]), "book.xlsx")
    assert_holds(read_interactions(path, Columns(sheet=sheet)))
    assert read_attributes(path, Columns(sheet=sheet), kind="item", orders=True).columns == {"title": ["Cup"]}


def test_either_flag_names_the_items_sheet(saved):
    path = saved(as_xlsx(old=[PRODUCTS[0], ["z", "Jug"]], new=PRODUCTS), "book.xlsx")
    for columns, flag in (
        (Columns(), r"\(sheet="),
        (Columns(sheet="x"), "items_sheet="),
        (Columns(items_sheet="x"), "no such"),
    ):
        with pytest.raises(InputError, match=flag):
            read_attributes(path, columns, kind="item")
    for columns in (Columns(sheet="new"), Columns(sheet="old", items_sheet="new")):
        assert read_attributes(path, columns, kind="item").ids == ["a"]


@pytest.mark.parametrize("titles", [['"Best" cup', "Pot", "Tray"], ['"Best cup', "Pot", 'Tray 12"']])
def test_quotes_in_a_file_that_does_not_quote_are_text(saved, titles):
    text = "user\titem\tqty\n" + "".join(f"u\t{title}\t1\n" for title in titles)
    assert read_interactions(saved(text)).items == titles


def test_a_quoted_cell_of_two_lines_is_one_cell_between_tabs_too(saved):
    assert read_interactions(saved('user\titem\nu\t"a\nb"\nu\t"c"\n')).items == ["a\nb", "c"]


@pytest.mark.parametrize(
    "text", ["7 1 5\n7 2 4\n8 1 3.5\n", "  7   1  5\n  7   2  4\n  8   1 10\n", "3\n7\t1\n7\t2\n8\t1\n"]
)
def test_research_files_with_spaces_or_a_count_on_top_are_read(saved, text):
    found = read_interactions(saved(text), Columns("1", "2"))
    assert (found.users, found.items, found.summary.read) == (["7", "8"], ["1", "2"], 3)


NESTED = [
    {
        "customer": {"id": 7, "orders": 1},
        "date": "2024-01-05",
        "line_items": [{"sku": "a", "quantity": 1}, {"sku": "b", "quantity": -1}],
    },
    {"customer": {"id": 7, "orders": 2}, "date": "2024-01-06", "line_items": [{"sku": "c", "quantity": 1}]},
    {"customer": {"id": 8, "orders": 1}, "date": "2024-01-07", "line_items": []},
]


def test_objects_become_columns_and_lists_of_items_become_rows(saved):
    for source in (saved(json.dumps(NESTED)), pl.DataFrame(NESTED)):
        found = read_interactions(source)
        assert (found.users, found.items) == (["7"], ["a", "c"])
        assert found.summary.left_out == {"without an item": 1, "returns": 1}
    baskets = pa.table({"user": [1, 2], "items": [["a", "b"], ["b"]], "tags": [["x", "y", "z"], []]})
    assert read_interactions(baskets).summary.kept == read_interactions(baskets).summary.read == 3
