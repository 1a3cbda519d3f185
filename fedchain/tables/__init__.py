"""The one reader of users' tables, and the writer of results."""

from fedchain.tables.attributes import Attributes, read_attributes
from fedchain.tables.cells import clean_id
from fedchain.tables.columns import Columns
from fedchain.tables.interactions import Interactions, read_interactions
from fedchain.tables.lists import read_ids, read_item_map
from fedchain.tables.output import write_table
from fedchain.tables.sources import Source
from fedchain.tables.summary import Summary

__all__ = [
    "Attributes",
    "Columns",
    "Interactions",
    "Source",
    "Summary",
    "clean_id",
    "read_attributes",
    "read_ids",
    "read_interactions",
    "read_item_map",
    "write_table",
]
