import random
import re

import numpy as np
import pandas as pd
import pytest

from fedchain.errors import InputError, as_flags
from fedchain.tables import Columns, clean_id, read_interactions


def pairs(found):
    return [(found.users[user], found.items[item]) for user, item in zip(found.user, found.item, strict=True)]


def test_each_row_left_out_is_counted_once(saved):
    text = (
        "user,item,time,qty\nann,tea,1,1\nann,tea,1,5\n,tea,2,-1\nbob,,3,1\nbob,tea,4,0\nbob,tea,5,-2\n"
        "bob,tea,,1\ncat,gin,6,1\nbob,jam,7,\n,,,\n"
    )
    found = read_interactions(saved(text), catalogue=["cup", "jam", "tea"])
    assert pairs(found) == [("ann", "tea"), ("bob", "jam")]
    assert (found.users, found.items) == (["ann", "bob"], ["cup", "jam", "tea"])
    assert found.summary.text() == (
        "Kept 2 of 10 rows; left out 1 without a customer or item, 1 without a customer, 1 without an item, "
        "2 returns, 1 without a time, 1 not in the catalogue, 1 duplicate.\n"
        "Columns: user 'user', item 'item', time 'time', quantity 'qty'; times are order numbers; "
        "encoding ascii."
    )


def test_a_long_file_matches_the_slow_obvious_reading(saved):
    draw = random.Random(1)
    rows = [
        (f"u{draw.randrange(900)}", draw.randrange(9), f"i{draw.randrange(300)}", draw.randrange(-1, 4))
        for _ in range(130_000)  # More than one of DuckDB's row groups.
    ]
    found = read_interactions(saved("user,position,item,qty\n" + "".join(f"{u},{t},{i},{q}\n" for u, t, i, q in rows)))
    listed = [(user, time, item) for (user, item), time in zip(pairs(found), found.time, strict=True)]
    assert listed == sorted({row[:3] for row in rows if row[3] > 0})


def test_without_a_time_a_customers_items_are_a_set(saved):
    found = read_interactions(saved("user,item,time\na,y,1\na,x,2\na,y,3\n"), Columns(time="none"))
    assert (pairs(found), found.time, found.clock) == ([("a", "x"), ("a", "y")], None, False)


def test_the_item_map_applies_before_the_catalogue(saved):
    path = saved("user,item\na,t1\na,t2\nb,jam\nb,gin\n")
    found = read_interactions(path, catalogue=["jam", "tea"], item_map={"t1": "tea", "t2": "tea"})
    assert pairs(found) == [("a", "tea"), ("b", "jam")]


def test_nothing_in_the_catalogue_is_an_empty_result(saved):
    found = read_interactions(saved("user,item,time\na,gin,1\n"), catalogue=["tea"])
    assert (found.users, found.items, len(found.user), len(found.time)) == ([], ["tea"], 0, 0)
    assert found.summary.left_out == {"not in the catalogue": 1}


def test_terminals_are_numbered_in_sorted_order_and_never_guessed(saved):
    path = saved("user,item,terminal\na,x,York\na,x,Bath\nb,x,York\nc,x,\n")
    assert read_interactions(path, Columns(terminal="terminal")).terminal.tolist() == [0, 1, 1]
    assert read_interactions(path).terminal is None


def test_an_id_column_beats_a_name_column(saved):
    found = read_interactions(saved("Customer Name,Customer ID,Product,SKU\nAnn,7,Tea,T1\n"))
    assert pairs(found) == [("7", "T1")]


def test_a_product_named_like_a_header_is_data(saved):
    found = read_interactions(saved("ann,Life\nbob,Time\ncat,Vogue\n"), Columns("1", "2"))
    assert len(found.user) == 3


@pytest.mark.parametrize(("header", "rows"), [(True, 1), (False, 2)])
def test_the_header_flag_settles_a_first_row_of_words(saved, header, rows):
    assert len(read_interactions(saved("who,what\nann,tea\n"), Columns("1", "2", header=header)).user) == rows


def test_a_late_accent_and_a_late_escaped_quote_are_read(saved):
    text = "user,item\n" + '"1","tea"\n' * 30_000 + '"2","7\\" café"\n'
    assert read_interactions(saved(text.encode("cp1252"))).items == ['7" café', "tea"]


def test_missing_values_of_a_frame_are_no_ids():
    frame = pd.DataFrame({"user": [17850.0, np.nan, 2.0], "item": ["NA", "x", None]})
    assert pairs(read_interactions(frame)) == [("17850", "NA")]


def test_json_keeps_ids_as_written(saved):
    uuid = "0E4C2B1A-AAAA-4BBB-8CCC-123456789ABC"
    text = f'{{"user": "{uuid}", "item": 5}}\n{{"item": "007", "user": "{uuid}"}}\n{{"item": "x"}}\n'
    assert pairs(read_interactions(saved(text))) == [(uuid, "007"), (uuid, "5")]


@pytest.mark.parametrize(
    ("quantity", "kept"),
    [
        *((q, 2) for q in ["1,200", "0,5", ".5", "1 200", "3 kg", "1e-3", "\uff12"]),
        *((q, 1) for q in ["0", "0.00", "-1", "\u22121", "(1)", "1-", "0e5"]),
    ],
)
def test_quantities_count_by_their_sign(saved, quantity, kept):
    assert read_interactions(saved(f"user;item;qty\na;x;1\nb;x;{quantity}\n")).summary.kept == kept


@pytest.mark.parametrize(
    ("value", "cleaned"),
    [
        (17850.0, "17850"),
        (np.float32(17850), "17850"),
        (" 17850.00\xa0", "17850"),
        ("1.7850E+04", "17850"),
        ("1.785000e+04", "17850"),
        ("00123", "00123"),
        ("1.10", "1.10"),
        ("12E45", "12E45"),
        ('="00123"', "00123"),
        ("'00123", "00123"),
        ("'71 Mustang", "'71 Mustang"),
        ("Ann@Example.org", "ann@example.org"),
        ("NA", "NA"),
        ("nan", "nan"),
        (float("nan"), ""),
        (None, ""),
    ],
)
def test_ids_are_text(value, cleaned):
    assert clean_id(value) == cleaned


REFUSALS = {
    "empty": ("", Columns(), "empty"),
    "blank": ("\n \n", Columns(), "empty"),
    "header only": ("user,item\n", Columns(), "no rows"),
    "junk": (random.Random(0).randbytes(3000), Columns(), "not text.*--encoding"),
    "two delimiters": ("7;2,5\n8;3,5\n", Columns("1", "2"), "may split its lines.*--delimiter"),
    "no header": ("1,2\n3,4\n", Columns(), "without a header.*--user-column and --item-column"),
    "no item": ("user,thing\n1,2\n", Columns(), "'user', 'thing'; give --item-column"),
    "two users": ("user_id,customer_id,item\n1,2,3\n", Columns(), "'user_id'.*'customer_id'.*--user-column"),
    "two times": ("user,item,date,created_at\n1,2,3,4\n", Columns(), "'date'.*'created_at'.*--time-column"),
    "same header twice": ("user,item,item\n1,2,3\n", Columns(), "column 2.*column 3.*--item-column"),
    "wrong name": ("user,item\n1,2\n", Columns(terminal="shop"), "no column 'shop'.*--terminal-column"),
    "wrong position": ("user,item\n1,2\n", Columns(user="0"), "no column '0'.*--user-column"),
    "one column twice": ("user,item\n1,2\n", Columns("1", "1"), "same column"),
    "short line": ("Title\nuser,item,n\n1,2,3\n\n1,2\n1,2,3\n", Columns(), "line 5 has fewer"),
    "short first line": ("1,2\n1,2,3\n1,2,3\n", Columns("1", "2"), "line 2 has more"),
    "long line": ("user,item\n1,2\n1,Tea, green\n1,3\n", Columns(), "line 3 has more"),
    "open quote": ('user,item\n1,2\n1,"Tea\n2,3\n', Columns(), "line 3 has a quote"),
    "nothing left": ("user,item,qty\n1,2,0\n", Columns(), r"no row is left \(1 return\)"),
    "bad quantity": ("user,item,qty\n1,2,1\n1,2,few\n", Columns(), "'few' in data row 2.*--quantity-column"),
    "rounded id": ("user,item\n1,9.78074E+12\n", Columns(), "9.78074E.12 was rounded"),
    "wrong encoding": (b"user,item\n1,caf\xe9\n", Columns(encoding="utf-8"), "0xe9.*--encoding"),
    "unknown encoding": ("user,item\n1,2\n", Columns(encoding="hex"), "--encoding 'hex' is unknown"),
    "unknown date order": ("user,item\n1,2\n", Columns(date_order="dmy"), "--date-order"),
    "a page": ("<html><table><tr><td>1</td></tr></table></html>", Columns(), "HTML.*save it as xlsx"),
    "baskets": ("tea,jam,oats\njam\ntea,rice\n", Columns(), "one basket a line"),
    "swallowed rows": ('user,item,note\na,x,"Best\nb,y,Pot\nc,z,12"\n', Columns(), "line 2 has a quote.*swallow"),
    "written lists": ('user,item\n1,"[""a"", ""b""]"\n', Columns(), "lists or objects.*--item-column"),
    "joined items": ("user,item\n1,tea|jam\n2,jam|tea|oats\n3,oats\n", Columns(), "lists or objects"),
    "sparse codes": ("user,sku,item\n1,,Tea\n1,,Jam\n2,o1,Oats\n", Columns(), "'sku'.*'item'.*--item-column"),
    "no condition": ("user,item\n1,2\n", Columns(where="paid"), "--where is 'paid'"),
    "wrong condition": ("user,item\n1,2\n", Columns(where="status=paid"), "no column 'status'.*--where"),
}


@pytest.mark.parametrize("fault", REFUSALS)
def test_bad_input_is_one_line_with_cause_and_remedy(saved, fault):
    content, columns, message = REFUSALS[fault]
    with pytest.raises(InputError) as refusal:
        read_interactions(saved(content), columns)
    assert re.search(message, as_flags(str(refusal.value)))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(("name", "message"), [("gone.csv", "No such file"), ("", "directory")])
def test_a_path_must_be_a_file(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read_interactions(tmp_path / name)


def test_a_list_is_no_table():
    with pytest.raises(InputError, match="is a list"):
        read_interactions([("ann", "tea")])


@pytest.mark.parametrize("column", ["user", "time"])
def test_numbers_rounded_by_float32_are_refused(column):
    frame = pd.DataFrame({"user": [881250949], "item": [1], "time": [881250949]}).astype({column: "f4"})
    with pytest.raises(InputError, match=f"'{column}' is float32"):
        read_interactions(frame)
