"""The commands that use a model."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

import fedchain
from fedchain.cli import options
from fedchain.cli.console import Console, table
from fedchain.cli.parser import Parser

if TYPE_CHECKING:
    from fedchain.recommender.serving import Recommendation

COLUMNS = ("user", "item", "rank", "score")


def add_commands(root: Parser) -> None:
    parser = root.command("recommend", recommend, "verify a model, then recommend items to customers")
    parser.add_argument("model", metavar="MODEL", help="a model folder, such as OUT/model")
    parser.add_argument("--history", required=True, metavar="DATA", help="the customers' purchases")
    parser.add_argument("--user", action="append", metavar="ID", help="a customer (default: all in DATA)")
    parser.add_argument("-k", type=int, default=10, help="items for each customer (default: 10)")
    parser.add_argument("--new-only", action="store_true", help="leave out what the customer has bought")
    parser.add_argument("--output", metavar="FILE", help="write a .csv or .parquet file")
    parser.add_argument("--run", help="the run to trust, if this home has not joined it")
    options.add_columns(parser)
    options.add_chain(parser)


def recommend(args: Namespace, console: Console) -> int:
    from fedchain.tables import write_table

    recommender = fedchain.Recommender.load(args.model, run=args.run, **options.chain(args))
    found = recommender.recommend(
        args.history, args.user, k=args.k, new_only=args.new_only, columns=options.columns(args)
    )
    value = {"run": recommender.verification.run, "model_hash": recommender.verification.model_hash}
    if args.output:
        write_table(args.output, {name: [getattr(row, name) for row in found] for name in COLUMNS})
        console.result(
            value | {"output": args.output, "rows": len(found)}, [f"Wrote {len(found):,} rows to {args.output}."]
        )
    else:
        console.result(value | {"recommendations": found}, rows(found))
    return 0


def rows(found: list[Recommendation]) -> list[str]:
    return table(COLUMNS, ((row.user, row.item, row.rank, f"{row.score:.3f}") for row in found))
