"""Flags that several commands share, and the API arguments that they become."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace, _ActionsContainer
from dataclasses import fields
from typing import Any

import fedchain


def add_chain(parser: ArgumentParser, *, key: str | None = None, registry: bool = False) -> None:
    """`key` says what --key is for, if the command takes one."""
    group = parser.add_argument_group("chain")
    group.add_argument("--rpc", metavar="URL", help="a node, or `embedded` (default: the one that the home remembers)")
    group.add_argument("--confirmations", type=int, metavar="N", help="blocks on top that settle a transaction")
    if registry:
        group.add_argument("--registry", metavar="ADDRESS", help="default: the last one used on this chain")
    if key:
        group.add_argument("--key", metavar="FILE", help=f"a keystore or hex key that {key}")


def chain(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("home", "rpc", "confirmations", "registry", "key") if name in args}


def add_columns(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading purchases (a column is a header, or a position from 1)")
    group.add_argument("--user-column", metavar="C")
    group.add_argument("--item-column", metavar="C")
    group.add_argument("--time-column", metavar="C", help="`none` treats each customer's items as a set")
    group.add_argument("--quantity-column", metavar="C", help="rows not above 0 are returns; `none` keeps them")
    group.add_argument("--date-order", choices=("day-first", "month-first"))
    add_encoding(group)
    group.add_argument("--delimiter", metavar="CHAR")
    group.add_argument("--header", action=BooleanOptionalAction, help="whether the table has a header row")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook")


def add_encoding(parser: _ActionsContainer) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="of every text table, such as utf-8, cp1252 or gb18030")


def add_attributes(parser: ArgumentParser, *, items: bool = False, customers: bool = False) -> None:
    """What goes with a table of items, and the table of customers."""
    group = parser.add_argument_group("attributes (any mix of text, category, number and picture columns)")
    if items:
        group.add_argument("--items-id-column", metavar="C")
        group.add_argument("--text-encoder", metavar="MODEL", help="a pretrained one for items, by name or folder")
        group.add_argument("--picture-encoder", metavar="MODEL", help="likewise (default: built in, no download)")
    if customers:
        group.add_argument("--customers", metavar="FILE", help="a row for each customer; it stays on this machine")
        group.add_argument("--customers-id-column", metavar="C")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="cpu", metavar="NAME", help="of local training, such as cuda (default: cpu)"
    )


def encoders(args: Namespace) -> "fedchain.Encoders":
    return fedchain.Encoders(args.text_encoder, args.picture_encoder)


def columns(args: Namespace) -> "fedchain.Columns":
    given = {name.removesuffix("_column"): value for name, value in vars(args).items() if name != "user"}
    return fedchain.Columns(**{field.name: given.get(field.name) for field in fields(fedchain.Columns)})


def add_settings(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("training (what is left out is chosen from the data)")
    group.add_argument("--rounds", type=int, metavar="N", help="updates of the model")
    group.add_argument("--cohort", type=int, metavar="N", help="terminals in a round, in whole groups")
    group.add_argument("--group-size", type=int, metavar="N", help="terminals that mask together (default: about 5)")
    group.add_argument("--votes", choices=("masked", "open"), help="open votes show what a terminal's customers bought")
    group.add_argument("--rule", choices=("carry", "sign"), help="how gradients become votes (default: carry)")
    group.add_argument("--local-steps", type=int, metavar="T", help="descent steps at a terminal in each turn")
    group.add_argument("--batch-size", type=int, metavar="N", help="examples in each of those steps")
    group.add_argument("--lr", type=float, metavar="X", help="the centre's first learning rate; it falls to 0")
    group.add_argument("--local-lr", type=float, metavar="X", help="the terminals' learning rate")
    group.add_argument("--theta", type=float, metavar="X", help="what one carry vote stands for")
    group.add_argument("--weight-decay", type=float, metavar="X", help="pulls weights to 0, against learning by heart")
    group.add_argument("--seed", type=int, metavar="N", help="default: 0")
    group.add_argument("--parent", metavar="MODEL", help="start from this model folder, store or run")


def settings(args: Namespace) -> "fedchain.Settings":
    given = {field.name: getattr(args, field.name, None) for field in fields(fedchain.Settings)}
    return fedchain.Settings(**{name: value for name, value in given.items() if value is not None})
