import polars as pl
import pytest

from fedchain.errors import InputError
from fedchain.tables import read_attributes, read_ids, read_item_map


def test_attributes_are_cleaned_text_in_the_order_of_the_ids(saved):
    path = saved("title;SKU;size;empty\n Tea ;b;24.0;\n;007;;\nstray;;;\n")
    found = read_attributes(path, kind="item")
    assert (found.ids, found.folder) == (["007", "b"], path.parent)
    assert found.columns == {"size": [None, "24"], "title": [None, "Tea"]}
    assert found.notes == ["Left out rows without an id: 1."]


def test_a_frame_has_no_folder_and_its_lists_are_joined():
    found = read_attributes(pl.DataFrame({"id": [2, 1], "tags": [["a", "b"], []]}), kind="user")
    assert (found.ids, found.columns, found.folder) == (["1", "2"], {"tags": [None, "a|b"]}, None)


def test_without_a_header_the_first_column_is_the_id(saved):
    found = read_attributes(saved("1|24|M|customer\n2|53|F|other\n"), kind="user")
    assert (found.ids, found.columns["4"]) == (["1", "2"], ["customer", "other"])


def test_an_unusual_id_column_must_be_named(saved):
    path = saved("title,thing\nTea,t\n")
    with pytest.raises(InputError, match=r"no column of item ids.*items_id="):
        read_attributes(path, kind="item")
    assert read_attributes(path, kind="item", id_column="thing").ids == ["t"]


@pytest.mark.parametrize("step", [1, -1])
def test_a_repeated_id_gets_its_commonest_value_and_a_note(saved, step):
    rows = ["a,Tea", "a,damaged", "a,damaged", "b,Mug", "b,Cup", "c,Jam", "c,"]
    found = read_attributes(saved("\n".join(["sku,title", *rows[::step]])), kind="item")
    assert found.columns == {"title": ["damaged", "Cup", "Jam"]}
    assert "'title' (2, such as 'a')" in found.notes[0]


def test_an_order_file_gives_a_catalogue_without_its_customers(saved):
    text = "CustomerID,sku,title,qty,town\n1,a,Tea,1,York\n1,a,Tea,1,Bath\n2,b,Jam,1,York\n2,b,Jam,1,Ely\n"
    found = read_attributes(saved(text), kind="item")
    assert (found.ids, found.columns) == (["a", "b"], {"title": ["Tea", "Jam"]})
    assert found.notes == ["Left out columns that may describe orders: 'CustomerID', 'qty', 'town'."]


@pytest.mark.parametrize(
    "text",
    [
        "POST\n007\n\n12.0\n007",
        "sku\nPOST\n007\n12\n",
        "why,item id\nx,POST\ny,007\nz,12\n",
        "007,y\nPOST,x\n12,z\n",
    ],
)
def test_a_list_needs_no_header(saved, text):
    assert read_ids(saved(text), kind="item") == ["007", "12", "POST"]


def test_a_list_of_titles_keeps_its_commas(saved):
    titles = ["Fargo", "Heat", "Matrix, The", "Up"]
    assert read_ids(saved('Fargo\nHeat\n"Matrix, The"\nUp\n'), kind="item") == titles


@pytest.mark.parametrize("header", ["", "own code,catalogue id\n", "from,to\n", "ours,theirs\n"])
def test_an_item_map_needs_no_header(saved, header):
    assert read_item_map(saved(header + "t1,007\nt2,007\nt1,007\n")) == {"t1": "007", "t2": "007"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,1\na,2\n", "'a' maps to several"),
        ("a,1\nb,\n", "row 2 has only one code"),
        ("a\nb\n", "two columns"),
        ("a,1,x\nb,2,y\n", "two columns"),
    ],
)
def test_an_unclear_item_map_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_item_map(saved(text))
