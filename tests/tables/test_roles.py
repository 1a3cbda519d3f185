"""Columns are chosen by their values as well as by their headers."""

import pytest

from fedchain.errors import InputError
from fedchain.tables import Columns, read_interactions


def table(**columns):
    """Two purchases of one item by one customer, with these columns beside them."""
    cells = {"customer": ("c", "c"), "sku": ("a", "a")} | columns
    return "".join(";".join(row) + "\n" for row in (cells, *zip(*cells.values(), strict=True)))


DAYS, LATER = ("2024-01-13", "2024-02-14"), ("2024-01-16", "2024-02-19")
MONTH = 32 * 86_400 * 10**6


@pytest.mark.parametrize(
    "header", ["t_dat", "Belegdatum", "Fecha de compra", "Дата", "注文日", "Paid at", "x", "Sales Day"]
)
def test_a_column_of_dates_is_the_time_whatever_its_header(saved, header):
    found = read_interactions(saved(table(order_id=("900", "120"), **{header: DAYS})))
    assert (found.summary.columns["time"], found.time[1] - found.time[0]) == (header, MONTH)


@pytest.mark.parametrize(
    "cells",
    [
        ("20240113", "20240214"),
        ("20240113101500", "20240214101500"),
        ("20240113T101500Z", "20240214T101500Z"),
        ("1705104000", "1707868800"),
        ("13 janv. 2024", "14 févr. 2024"),
        ("13. Januar 2024", "14. Februar 2024"),
        ("13.01.2024 10.15", "14.02.2024 10.15"),
        ("Sat Jan 13 10:15:00 UTC 2024", "Wed Feb 14 10:15:00 UTC 2024"),
    ],
)
def test_dates_are_known_in_many_forms(saved, cells):
    found = read_interactions(saved(table(x=cells)))
    assert (found.clock, found.time[1] - found.time[0]) == (True, MONTH)


@pytest.mark.parametrize(
    "columns",
    [
        {"Sales": ("250", "19")},
        {"Purchase": ("8370", "15200")},
        {"Transaction": ("83.70", "15.20")},
        {"amount": ("1705104000", "1707868800")},
        {"contact": ("1705104000", "1705104000")},
        {"points": ("45000", "45100")},
        {"birthday": DAYS},
        {"date": ("", "NULL")},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_money_other_dates_and_empty_columns_are_no_time(saved, columns):
    summary = read_interactions(saved(table(**columns))).summary
    assert ("time" in summary.columns, summary.kept) == (False, 1)


def test_a_date_that_few_rows_have_is_no_time(saved):
    assert read_interactions(saved("user,item,voucher\n" + "u,a,\n" * 9 + "v,a,2024-01-13\n")).users == ["u", "v"]


def test_a_date_that_belongs_to_the_item_is_no_time(saved):
    text = "user,item,erschienen\n" + "".join(f"u{n},i{n % 3},200{n % 3}-01-01\n" for n in range(60))
    assert read_interactions(saved(text)).time is None


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ({"date": ("", ""), "placed": DAYS}, "placed"),
        ({"Ship Date": LATER, "placed": DAYS}, "placed"),
        ({"created_at": LATER, "Order Date": DAYS}, "Order Date"),
        ({"date": DAYS, "timestamp": ("2024-01-13 10:00:00", "2024-02-14 10:00:00")}, "timestamp"),
        ({"Order": ("#999", "#1010")}, "Order"),
    ],
)
def test_the_time_of_the_purchase_wins(saved, columns, chosen):
    found = read_interactions(saved(table(**columns)))
    assert (found.summary.columns["time"], found.summary.kept) == (chosen, 2)


@pytest.mark.parametrize(
    "columns",
    [
        {"Date": ("2024-01-13",) * 2, "Time": ("08:05:00", "15:05:00")},
        {"Uhrzeit": ("8:05", "15:05"), "Datum": ("13.01.2024",) * 2},
        {"day": ("2024-01-13 00:00:00",) * 2, "at": ("8:05 AM", "3:05 PM")},
        {"year": ("2024",) * 2, "month": ("1",) * 2, "day": ("13",) * 2, "hour": ("8", "15")},
    ],
)
def test_a_date_and_a_time_of_day_are_joined(saved, columns):
    found = read_interactions(saved(table(**columns)))
    assert (found.time // (3600 * 10**6)).tolist() == [19735 * 24 + 8, 19735 * 24 + 15]


def test_the_flag_joins_columns_too(saved):
    path = saved(table(a=("2024-01-13",) * 2, b=LATER, c=("08:05", "")))
    assert [read_interactions(path, Columns(time=time)).summary.kept for time in ("a", "a+c")] == [1, 2]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": DAYS, "b": LATER}, "'a'.*'b'.*equally"),
        ({"date": ("20240113",) * 2, "time": ("90500", "170500")}, "equally"),
        ({"time": ("08:05", "15:05")}, "is not a time"),
        ({"Tilausdatum": ("13 tammikuuta 2024", "14 helmikuuta 2024")}, "is not a time"),
        ({"timestamp": ("1.7e+09", "1.70001E+09")}, "rounded"),
    ],
)
def test_a_time_in_doubt_is_refused_with_its_flag(saved, columns, message):
    with pytest.raises(InputError, match=f"{message}.*time="):
        read_interactions(saved(table(**columns)))


def test_times_that_went_through_float32_are_refused_in_a_file_too(saved):
    def read(step):
        return read_interactions(
            saved("user,item,time\n" + "".join(f"u,a,{1705104000 + n * step}.0\n" for n in range(5)))
        )

    assert read(86_400).summary.kept == 5
    with pytest.raises(InputError, match="rounded"):
        read(128)


@pytest.mark.parametrize("nothing", ["NULL", r"\N", "NaT", "0000-00-00 00:00:00", "0001-01-01", "0", "-"])
def test_a_missing_time_costs_only_its_row(saved, nothing):
    summary = read_interactions(saved(table(date=(DAYS[0], nothing)))).summary
    assert (summary.kept, summary.left_out) == (1, {"without a time": 1})


@pytest.mark.parametrize(
    ("text", "user", "item"),
    [
        ("Customer ID,SKU,Item\nk,,Tea\n", "Customer ID", "Item"),
        ("buyer-name,buyer-email,sku\nAnn,a@example.org,t\n", "buyer-email", "sku"),
        ("customer_id,customer_unique_id,product_id\nk1,p,t\n", "customer_unique_id", "product_id"),
        ("user_id:token\titem_id:token\n1\t2\n", "user_id:token", "item_id:token"),
        ("N° client;Code produit\n1;2\n", "N° client", "Code produit"),
        ("user,Item #,Item Name\na,1,Cup\na,2,Pot\nb,1,Lid\nc,1,Pot\n", "user", "Item Name"),
        ("user,Item #,Item Name\na,1,Cup\na,2,Pot\nb,1,Cup\n", "user", "Item #"),
        ("user,Items,Product name\na,2,Cup\n", "user", "Product name"),
    ],
)
def test_customers_and_items_are_found(saved, text, user, item):
    assert read_interactions(saved(text)).summary.columns == {"user": user, "item": item}


def test_a_column_that_starts_empty_is_not_taken_for_empty(saved):
    text = "customer_id,email,item\n" + ",a@example.org,x\n" * 2500 + "7,b@example.org,x\n"
    assert read_interactions(saved(text)).users == ["7"]
