from datetime import UTC, datetime, timedelta

import pytest

from fedchain.errors import InputError
from fedchain.tables import Columns, read_interactions


@pytest.fixture
def read(saved):
    def read(*cells, header="date", date_order=None):
        text = f"user\titem\t{header}\n" + "".join(f"u{n}\tx\t{cell}\n" for n, cell in enumerate(cells))
        return read_interactions(saved(text), Columns(date_order=date_order))

    return read


def micros(*parts):
    return (datetime(*parts, tzinfo=UTC) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2024-01-31T10:00:00.123456-01:00", (2024, 1, 31, 11, 0, 0, 123456)),
        ("2024-01-31T10:00Z", (2024, 1, 31, 10)),
        ("1706695201.25", (2024, 1, 31, 10, 0, 1, 250000)),
        ("1706695201001", (2024, 1, 31, 10, 0, 1, 1000)),
        ("20240131", (2024, 1, 31)),
        ("45322", (2024, 1, 31)),
        ("45322,5", (2024, 1, 31, 12)),
        ("2024/1/31 9:05", (2024, 1, 31, 9, 5)),
        ("January 31st, 2024 12:30 am", (2024, 1, 31, 0, 30)),
        ("02-Jan-95", (1995, 1, 2)),
        ("05/05/2024", (2024, 5, 5)),
    ],
)
def test_a_time_is_exact_microseconds_in_utc(read, cell, moment):
    found = read(cell)
    assert (found.time.tolist(), found.clock) == ([micros(*moment)], True)


def test_dates_that_fit_both_orders_need_the_flag(read):
    with pytest.raises(InputError, match=r"'01/02/2024' fit both orders.*date_order="):
        read("01/02/2024")
    assert read("01/02/2024", date_order="day-first").time[0] == micros(2024, 2, 1)
    assert read("01/02/2024", date_order="month-first").time[0] == micros(2024, 1, 2)


def test_one_date_settles_the_order_of_its_column(read):
    assert read("01/02/2024", "13/02/2024").time[0] == micros(2024, 2, 1)
    assert read("01/02/2024", "02/13/2024").time[0] == micros(2024, 1, 2)


def test_dates_in_both_orders_are_refused(read):
    with pytest.raises(InputError, match="'13/02/2024' is day-first but '02/13/2024' is month-first"):
        read("13/02/2024", "02/13/2024")


@pytest.mark.parametrize(
    ("header", "cells"),
    [("Order No", [45322, 45321]), ("invoice", [1706695201, 1706695200]), ("seq", [2**60 + 1, 2**60])],
)
def test_order_numbers_stay_exact_and_are_no_clock(read, header, cells):
    found = read(*cells, header=header)
    assert (found.time.tolist(), found.clock) == (cells, False)


def test_fractional_order_numbers_keep_their_order(read):
    assert read(0.2, 0.1, 7, header="position").time.tolist() == [1, 0, 2]


@pytest.mark.parametrize("good", ["2024-01-31", "1706695201"])
@pytest.mark.parametrize("bad", ["soon", "2024-02-30", "2024-01-31 25:00", "2024-01-31 9:00 EST", "inf"])
def test_a_bad_time_is_named(read, good, bad):
    with pytest.raises(InputError, match=f"'{bad}' in data row 3 of column 'date'.*time="):
        read(good, good, bad)


def test_the_time_of_a_row_left_out_is_not_judged(saved):
    found = read_interactions(saved("InvoiceNo,user,item,qty\n536365,a,x,1\nC536379,a,x,-1\n"))
    assert found.time.tolist() == [536365]
