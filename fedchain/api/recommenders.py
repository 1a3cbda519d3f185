"""Training the recommender: in one process, or as one of several parties."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

import torch

from fedchain.api.parties import Card, open_planned
from fedchain.context import Context, Options
from fedchain.errors import InputError
from fedchain.federation.grouping import plan_groups
from fedchain.federation.outcome import Trained
from fedchain.federation.parents import lineage, load_parent
from fedchain.federation.planning import Genesis, OnPlan, Plan
from fedchain.federation.roles import take_part
from fedchain.federation.settings import Recipe, Settings
from fedchain.federation.terminal import Train
from fedchain.files import StrPath
from fedchain.progress import Status, notices
from fedchain.protocol.run import Run, RunRef
from fedchain.provenance.verify import VerifiedModel, load_verified
from fedchain.recommender import defaults, shards
from fedchain.recommender.arrays import Bags
from fedchain.recommender.content.features import Encoders
from fedchain.recommender.evaluation import comparison
from fedchain.recommender.evaluation.metrics import Evaluation, hold_out
from fedchain.recommender.evaluation.output import require_evaluation_output
from fedchain.recommender.model.network import Network
from fedchain.recommender.model.spec import ModelSpec
from fedchain.recommender.reading import read_items, read_purchases, read_traits
from fedchain.recommender.serving.recommender import Recommender
from fedchain.simulation.runs import Simulation, require_free, run_simulated
from fedchain.tables import Attributes, Columns, Interactions, Source
from fedchain.training.hardware import usable_device
from fedchain.training.parameters import layout_of, require_layout, weights_of
from fedchain.training.rules import Learner

EVALUATION_FILE = "evaluation.json"


@dataclass(frozen=True)
class Tables:
    """All that a simulation reads, with the purchases dealt to terminals."""

    rows: Interactions
    items: Attributes | None
    traits: Bags | None


def train(
    data: Source,
    out: StrPath,
    *,
    items: Source | None = None,
    customers: Source | None = None,
    encoders: Encoders | None = None,
    terminals: int | None = None,
    columns: Columns | None = None,
    settings: Settings | None = None,
    parent: StrPath | None = None,
    resume: bool = False,
    device: str = "cpu",
    workers: int | None = None,
    processes: bool = True,
    ray: str | None = None,
    **options: Unpack[Options],
) -> Trained:
    """Simulate a federation on one table of purchases, and write `out/model` and `out/store`.

    Args:
        data: The purchases, as a path or a data frame. `columns` says how to read this table and the others.
        out: A new or empty folder; with `resume`, the folder of a run that was stopped.
        items: The catalogue, whose text and pictures `encoders` describe. By default, the items in `data`.
        customers: The customers' attributes, which are not published.
        terminals: How many terminals to deal the customers to; 10 by default.
        settings: How to train. What it leaves open is chosen from the size of the data.
        parent: A model folder, a store or a run whose weights to start from.
        device: The torch device of local training. `ray` is the address of a cluster to train on instead.
        workers: How many terminals train at once: in forks of this process, or without `processes` in threads.
    """
    context, settings = Context(**options), settings or Settings()
    require_free(Path(out), resume)
    usable_device(device, torch.float64)
    context.progress(Status("Reading"))
    tables = read_tables(data, items, customers, terminals, columns or Columns(), settings)
    inherited = None if parent is None else load_parent(parent, context)
    simulation = prepare(tables, encoders or Encoders(), settings, inherited, device)
    simulation = replace(simulation, workers=workers, ray=ray, device=device, processes=processes)
    return run_simulated(simulation, Path(out), context, resume)


def read_tables(
    data: Source,
    items: Source | None,
    customers: Source | None,
    terminals: int | None,
    columns: Columns,
    settings: Settings,
) -> Tables:
    if terminals is not None and columns.terminal is not None:
        raise InputError("`terminals=` and `Columns(terminal=)` both say who holds which rows. Give one of them.")
    if terminals is not None:
        plan_groups(terminals, settings)
    catalogue = None if items is None else read_items(items, columns, data)
    rows = shards.deal(read_purchases(data, columns, catalogue.ids if catalogue else None), terminals, settings.seed)
    return Tables(rows, catalogue, read_traits(customers, columns, rows.users))


def prepare(
    tables: Tables, encoders: Encoders, settings: Settings, parent: VerifiedModel | None = None, device: str = "cpu"
) -> Simulation:
    own_rows = shards.shards_of(tables.rows, tables.traits)
    settings, config = shards.choose_for(list(own_rows.values()), len(tables.rows.items), settings)
    spec = shards.spec_for(tables.rows.items, tables.items, encoders, config)
    spec, network = shards.first_network(spec, settings.seed, parent)

    def trainers(run: Run) -> list[Train]:
        learner = Learner(network.to(device), Recipe.read(run.manifest))
        tasks = (shard.local_task(spec, run.manifest) for shard in own_rows.values())
        return [learner.trainer(task, (settings.seed, index)) for index, task in enumerate(tasks)]

    return Simulation(_genesis(spec, network, parent), settings, len(own_rows), trainers, _fingerprint(tables))


def open_run(
    *,
    items: Source,
    members: Sequence[Card],
    store: StrPath,
    witnesses: Sequence[Card] = (),
    size: int | None = None,
    encoders: Encoders | None = None,
    columns: Columns | None = None,
    settings: Settings | None = None,
    parent: StrPath | None = None,
    dry_run: bool = False,
    on_plan: OnPlan | None = None,
    **options: Unpack[Options],
) -> Plan:
    """Open a run among separate parties. `items`, `encoders`, `columns` and `settings` are as for `train`.

    Args:
        members: The members' cards, in the order in which they form groups.
        store: A shared folder, or s3://BUCKET/PREFIX.
        witnesses: The cards of those who sign the final model. By default, the members.
        size: About how many baskets the members hold together. By default it is guessed from the catalogue.
        parent: A model folder, a store or a run whose weights to start from.
        on_plan: Is shown the roster and the costs before anything is spent. `dry_run` stops there.
    """
    context, settings = Context(**options), settings or Settings()
    plan_groups(len(members), settings)
    if size is not None and not 1 <= size <= 10**12:
        raise InputError(f"`size=` cannot be {size}. Give about how many baskets the members hold together.")
    catalogue = read_items(items, columns or Columns())
    inherited = None if parent is None else load_parent(parent, context, store, pay=not dry_run)
    baskets = size or defaults.GUESSED_BASKETS_AN_ITEM * len(catalogue.ids)
    planned = defaults.Size(len(catalogue.ids), baskets, len(members), guessed=size is None)
    settings, config = defaults.choose(settings, planned, traits=True)
    spec = shards.spec_for(catalogue.ids, catalogue, encoders or Encoders(), config)
    genesis = _genesis(*shards.first_network(spec, settings.seed, inherited), inherited)
    return open_planned(genesis, settings, members, witnesses, store, context, dry_run, on_plan)


def terminal(
    run: str,
    *,
    data: Source,
    out: StrPath,
    store: StrPath | None = None,
    customers: Source | None = None,
    item_map: Source | None = None,
    holdout: bool = False,
    device: str = "cpu",
    columns: Columns | None = None,
    on_plan: OnPlan | None = None,
    **options: Unpack[Options],
) -> Trained:
    """Take part in a run with this member's own rows. Naming the run is consent to its roster.

    Args:
        data: The purchases, which `columns` says how to read. They and `customers` never leave this machine.
        out: The folder in which the verified model will be `out/model`.
        store: By default, the one that the home last used for the run.
        item_map: Two columns: this member's product code, and the catalogue's id.
        holdout: Train without each customer's last basket, and measure the model on those in `out/evaluation.json`.
        device: The torch device of local training.
        on_plan: Is shown the roster and the costs before training starts.
    """
    context, columns = Context(**options), replace(columns or Columns(), terminal=None)
    if holdout:
        require_evaluation_output(Path(out) / EVALUATION_FILE)
    comparisons: list[Callable[[Recommender], Evaluation]] = []

    def join(joined: Run, files: dict[str, bytes]) -> Train:
        spec, recipe = ModelSpec.read(files, joined.manifest.tensors), Recipe.read(joined.manifest)
        network = spec.network()
        require_layout(network, joined.manifest.tensors)
        rows = read_purchases(data, columns, spec.catalogue, item_map)
        traits = read_traits(customers, columns, rows.users)
        if holdout:
            held = hold_out(rows)
            rows = held.past
            comparisons.append(partial(comparison.of_member, held, traits, context.progress))
        task = shards.Shard.of(rows, traits).local_task(spec, joined.manifest)
        return Learner(network.to(usable_device(device, torch.float64)), recipe).trainer(task, seed=None)

    trained = take_part(RunRef.parse(run), store, Path(out), context, join, on_plan)
    if comparisons and trained.verification:
        evaluation = comparisons[0](Recommender(load_verified(trained.model, context)))
        evaluation.write(Path(out) / EVALUATION_FILE)
        notices.info("%s\nThis is in %s, and was sent to nobody.", evaluation.text(), Path(out) / EVALUATION_FILE)
    return trained


def _genesis(spec: ModelSpec, network: Network, parent: VerifiedModel | None) -> Genesis:
    return Genesis(layout_of(network), weights_of(network), spec.files(), lineage(parent))


def _fingerprint(tables: Tables) -> str:
    rows, digest = tables.rows, hashlib.sha256()
    traits = () if tables.traits is None else vars(tables.traits).values()
    for column in (rows.user, rows.item, rows.time, rows.terminal, *traits):
        digest.update(b"-" if column is None else column.tobytes())
    return digest.hexdigest()
