"""Measuring what joining a federation gains, on each customer's last basket."""

import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from fedchain.api.recommenders import prepare, read_tables
from fedchain.context import Context
from fedchain.errors import InputError
from fedchain.federation.settings import Settings
from fedchain.files import StrPath
from fedchain.progress import Progress, Status, silent
from fedchain.recommender import shards
from fedchain.recommender.content.features import Encoders
from fedchain.recommender.evaluation import BASELINES
from fedchain.recommender.evaluation.comparison import Trial, compare
from fedchain.recommender.evaluation.metrics import Evaluation, hold_out
from fedchain.recommender.reading import read_purchases, read_traits
from fedchain.recommender.serving.recommender import Recommender, require_positive
from fedchain.simulation.runs import require_free, run_simulated
from fedchain.tables import Columns, Source

SEEN = "The model was given, not trained here. If it was trained on these last baskets, its figures are too high."


def evaluate(
    data: Source,
    out: StrPath | None = None,
    *,
    model: Recommender | None = None,
    items: Source | None = None,
    customers: Source | None = None,
    encoders: Encoders | None = None,
    terminals: int | None = None,
    columns: Columns | None = None,
    settings: Settings | None = None,
    k: int = 10,
    baselines: Collection[str] = BASELINES,
    home: StrPath | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Hold out each customer's last basket, train as `train` does on the rest, and rank the whole catalogue.

    Args:
        out: Where to keep the run, which is on the embedded chain. By default it is not kept.
        model: A recommender to measure in place of training one.
        k: The length of a ranking.
        baselines: Which of "popularity", "buy-again", "alone" and "pooled" to measure too.
    """
    columns, settings = columns or Columns(), settings or Settings()
    require_positive(k)
    if unknown := set(baselines) - set(BASELINES):
        raise InputError(f"There is no baseline {min(unknown)!r}. Choose among {', '.join(BASELINES)}.")
    if model is not None and (out is not None or items is not None):
        raise InputError("`model=` brings its own catalogue and needs no training. Leave out `items=` and `out=`.")
    if out is not None:
        require_free(Path(out), resume=False)

    progress(Status("Reading"))
    if model is not None:
        rows = read_purchases(data, model.reading(columns), model.catalogue)
        rows = shards.deal(rows, terminals, settings.seed)
        trial = Trial(hold_out(rows, settings.seed), read_traits(customers, columns, rows.users), k)
        return replace(compare(trial, model, settings, baselines, progress), notes=(SEEN,))

    tables = read_tables(data, items, customers, terminals, columns, settings)
    holdout = hold_out(tables.rows, settings.seed)
    simulation = prepare(replace(tables, rows=holdout.past), encoders or Encoders(), settings)
    with ExitStack() as stack:
        if out is None:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedchain-evaluate-")))
            out, home = scratch / "out", scratch / "home"
        trained = run_simulated(simulation, Path(out), Context(home, "embedded", progress=progress), resume=False)
        model = Recommender.load(trained.model, home=home)
    return compare(Trial(holdout, tables.traits, k), model, settings, baselines, progress)
