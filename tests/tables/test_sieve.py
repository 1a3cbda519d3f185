"""Which rows are purchases by a known customer."""

import pytest

from fedchain.errors import InputError, as_flags
from fedchain.tables import Columns, read_interactions


@pytest.fixture
def kept(saved):
    """The cells of a column whose rows are kept."""

    def kept(header, *cells, where=None):
        text = f"user;item;{header}\n" + "".join(f"u;i{n};{cell}\n" for n, cell in enumerate(cells))
        found = read_interactions(saved(text), Columns(where=where))
        assert found.summary.kept + sum(found.summary.left_out.values()) == len(cells)
        return [cells[int(item[1:])] for item in found.items]

    return kept


@pytest.mark.parametrize(
    ("header", "purchases", "others"),
    [
        ("event_type", ["purchase"], ["view", "cart", "remove_from_cart"]),
        ("what", ["buy"], ["pv", "fav"]),
        ("payment_result", ["success"], ["failed"]),
        ("Order Status", ["wc-completed", "Processing", ""], ["wc-cancelled", "Refunded"]),
        ("Bestellstatus", ["versendet"], ["storniert"]),
        ("Fulfillment Status", ["fulfilled", "pending"], ["returned"]),
        ("label", ["1", "1.0"], ["0", "-1"]),
        ("is_purchased", ["TRUE"], ["false", ""]),
        ("Cancelled at", ["", "NULL", "0000-00-00"], ["2024-01-13"]),
        ("Returned", ["No"], ["Yes"]),
        ("rating", ["5", "0.5", ""], ["0", "-1"]),
        ("Amount", ["4.50", "0", "12"], ["-4.50"]),
    ],
)
def test_a_column_decides_which_rows_are_purchases(kept, header, purchases, others):
    assert kept(header, *others, *purchases) == purchases


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("State", ["Ohio", "Utah"]),
        ("source", ["search", "click"]),
        ("category", ["Sale", "Cart", "Toys", "Garden", "Tools"]),
        ("status", ["P", "P"]),
        ("paid", ["4.50", "0"]),
        ("Amount", ["-4.50", "-12"]),
        ("qty;rating", ["1;0", "1;5"]),
    ],
)
def test_columns_that_only_look_so_decide_nothing(kept, header, cells):
    assert kept(header, *cells) == cells


def test_values_that_are_not_understood_are_refused_with_a_remedy_that_works(kept):
    cells = ("Order Status", "paid", "on hold", "cancelled")
    with pytest.raises(InputError) as refusal:
        kept(*cells)
    assert "'on hold'" in (said := as_flags(str(refusal.value)))
    assert ("--where 'Order Status=paid'" in said, "--where 'Order Status=*'" in said) == (True, True)
    assert kept(*cells, where="Order Status=paid") == ["paid"]
    assert len(kept(*cells, where="Order Status=*")) == 3


def test_a_cancelled_order_far_down_the_file_is_left_out(saved):
    text = "user,item,outcome\n" + "".join(f"u{n},a,delivered\n" for n in range(3000)) + "v,a,cancelled\n"
    assert "v" not in read_interactions(saved(text)).users


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("code=1,web", ["1.0", "Web"]),
        (["code=1", "3=4"], []),
        (["code=1", "code=4"], ["1.0", "4"]),
        ("code!=4,", ["1.0", "Web", "a, b"]),
        ("code=a, b", ["a, b"]),
        (["code>0", "code<=3"], ["1.0"]),
    ],
)
def test_conditions_select_rows(kept, where, expected):
    cells = ("code", "1.0", "4", "Web", "a, b", "")
    if expected:
        assert kept(*cells, where=where) == expected
    else:
        with pytest.raises(InputError, match=r"no row is left.*where="):
            kept(*cells, where=where)


def test_the_summary_says_that_low_ratings_count(saved):
    assert "rating>=4" in read_interactions(saved("user,item,rating\nu,a,1\n")).summary.text()


@pytest.fixture
def customers(saved):
    def customers(*ids, guest=None):
        text = "user,item\n" + "".join(f"{user},i{n}\n" for n, user in enumerate(ids))
        return read_interactions(saved(text), Columns(guest=guest)).users

    return customers


@pytest.mark.parametrize(
    "nobody",
    ["NULL", r"\N", "#N/A", "nan", "None", "(blank)", "NA", "Guest", "Walk-in customer", "散客", "Total", "-1", "0"],
)
def test_a_placeholder_is_no_customer(customers, nobody):
    assert customers(nobody, "71", "72") == ["71", "72"]


@pytest.mark.parametrize("ids", [["0", "0", "0", "1", "2"], ["0", "10", "20"], ["0", "5"], ["0"], ["NA", "Ann", "Bob"]])
def test_zero_is_a_customer_where_they_are_numbered_from_it(customers, ids):
    assert customers(*ids) == sorted(set(ids))


def test_zero_is_nobody_where_it_is_a_crowd(customers, saved):
    assert customers(*["0"] * 30, "1", "2") == ["1", "2"]
    assert customers(*["0"] * 30, "1", "2", guest="none") == ["0", "1", "2"]
    text = "customer_id,email,item\n0,a@example.org,x\n0,b@example.org,y\n1,c@example.org,x\n1,c@example.org,y\n"
    assert read_interactions(saved(text)).users == ["1"]


def test_na_is_nobody_among_codes(customers):
    assert customers("NA", "C01", "C02") == ["C01", "C02"]


def test_the_user_names_the_shops_own_guest(customers):
    assert customers("99999", "1", guest=["99999"]) == ["1"]


def test_a_product_may_be_called_total(saved):
    found = read_interactions(saved("user,item,date\nu,Total,2024-01-13\nv,Total,\n"))
    assert (found.users, found.summary.left_out) == (["u"], {"totals": 1})


def test_a_missing_quantity_is_a_purchase(kept):
    assert kept("qty", "NULL", "n/a", "0") == ["NULL", "n/a"]


def bought(found):
    return {found.items[item]: found.users[user] for user, item in zip(found.user, found.item, strict=True)}


@pytest.mark.parametrize("step", [1, -1])
def test_lines_of_one_order_share_its_customer_time_and_status(saved, step):
    lines = [
        "#1,ann,paid,2024-01-13,a",
        "#1,,,,b",
        "#2,bob,refunded,2024-01-14,c",
        "#2,bob,,2024-01-14,d",
        "#3,,paid,2024-01-15,e",
    ]
    found = read_interactions(
        saved("\n".join(["Name,Customer,Financial Status,Created at,Lineitem sku", *lines[::step]]))
    )
    assert (bought(found), len(set(found.time))) == ({"a": "ann", "b": "ann"}, 1)
    assert found.summary.left_out == {"without a customer": 1, "not bought according to 'Financial Status'": 2}


def test_a_line_under_merged_cells_continues_the_one_above(saved):
    found = read_interactions(
        saved("user,date,item\nann,2024-01-13,a\n,,b\n,2024-01-14,c\n,,d\nbob,2024-01-15,e\n,,Total\n")
    )
    assert bought(found) == {"a": "ann", "b": "ann", "e": "bob"}
    assert found.summary.left_out == {"totals": 1, "without a customer": 2}


@pytest.mark.parametrize(
    "text",
    [
        "receipt,user,date,item\n1,ann,2024-01-13,a\n1,,2024-01-14,b\n",
        "user,item\nann,a\n,b\n",
        "user,date,item\nann,2024-01-13,a\n,,\n,,b\n",
        "order_id,user,item,status\n1,ann,b,returned\n1,ann,a,\n",
    ],
)
def test_nothing_is_inherited_from_what_may_be_another_order_or_line(saved, text):
    assert bought(read_interactions(saved(text))) == {"a": "ann"}


def test_a_catalogue_that_kept_a_spreadsheets_apostrophe_still_matches(saved):
    found = read_interactions(saved("user,item\nu,'007\nv,007\n"), catalogue=["'007", "x"])
    assert found.item.tolist() == [0, 0]
