"""Training the recommender: in one process, or as one of several parties."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from fedchain.api.outcome import Trained
from fedchain.api.parents import lineage, load_parent
from fedchain.api.parties import Card, OnPlan, Plan, attend, open_planned
from fedchain.api.simulated import Simulation, require_free, run_simulated
from fedchain.errors import InputError
from fedchain.federation.devices import usable_device
from fedchain.federation.grouping import plan_groups
from fedchain.federation.planning import Genesis
from fedchain.federation.rules import Learner
from fedchain.federation.settings import Recipe, Settings
from fedchain.federation.terminal import Train
from fedchain.federation.workbench import layout_of, require_layout, weights_of
from fedchain.files import StrPath
from fedchain.progress import Progress, Status, notices, silent
from fedchain.protocol.run import Run
from fedchain.provenance.verify import VerifiedModel
from fedchain.recommender import comparison, defaults, training
from fedchain.recommender.attributes import Bags
from fedchain.recommender.content import Encoders
from fedchain.recommender.design import Design
from fedchain.recommender.evaluation import Evaluation, hold_out
from fedchain.recommender.network import Network
from fedchain.recommender.reading import read_items, read_purchases, read_traits
from fedchain.recommender.serving import Recommender
from fedchain.storage.home import Home
from fedchain.storage.nodes import Access
from fedchain.tables import Attributes, Columns, Interactions, Source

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
    home: StrPath | None = None,
    rpc: str | None = None,
    registry: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
    progress: Progress = silent,
) -> Trained:
    """Simulate a federation on one table of purchases, and write `out/model` and `out/store`.

    Terminals play in forks of this process, where the system allows that, or without `processes` in threads.
    """
    access, settings = Access(Home(home), rpc, confirmations, key), settings or Settings()
    require_free(Path(out), resume)
    usable_device(device, torch.float64)
    progress(Status("Reading"))
    tables = read_tables(data, items, customers, terminals, columns or Columns(), settings)
    inherited = None if parent is None else load_parent(parent, access)
    simulation = prepare(tables, encoders or Encoders(), settings, inherited, device)
    return run_simulated(
        replace(simulation, workers=workers, ray=ray, device=device, processes=processes),
        Path(out),
        access,
        registry,
        resume,
        progress,
    )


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
    rows = training.deal(read_purchases(data, columns, catalogue.ids if catalogue else None), terminals, settings.seed)
    return Tables(rows, catalogue, read_traits(customers, columns, rows.users))


def prepare(
    tables: Tables, encoders: Encoders, settings: Settings, parent: VerifiedModel | None = None, device: str = "cpu"
) -> Simulation:
    shares = training.shares_of(tables.rows, tables.traits)
    settings, config = training.choose_for(list(shares.values()), len(tables.rows.items), settings)
    design = training.design_for(tables.rows.items, tables.items, encoders, config)
    design, network = training.first_network(design, settings.seed, parent)

    def trainers(run: Run) -> list[Train]:
        recipe = Recipe.read(run.manifest)
        learner = Learner(network.to(device), recipe)
        lessons = (share.lesson(design, recipe) for share in shares.values())
        return [learner.trainer(loss, (settings.seed, index), own) for index, (loss, own) in enumerate(lessons)]

    return Simulation(_genesis(design, network, parent), settings, len(shares), trainers, _fingerprint(tables))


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
    home: StrPath | None = None,
    rpc: str | None = None,
    registry: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
    on_plan: OnPlan | None = None,
) -> Plan:
    """Open a run among separate parties. `on_plan` sees its roster and costs before anything is spent.

    `size` is about how many baskets the members hold together. Without it, that is guessed from the catalogue.
    """
    access, settings = Access(Home(home), rpc, confirmations, key), settings or Settings()
    plan_groups(len(members), settings)
    if size is not None and not 1 <= size <= 10**12:
        raise InputError(f"`size=` cannot be {size}. Give about how many baskets the members hold together.")
    catalogue = read_items(items, columns or Columns())
    inherited = None if parent is None else load_parent(parent, access, store)
    baskets = size or defaults.GUESSED_BASKETS_AN_ITEM * len(catalogue.ids)
    settings, config = defaults.choose(settings, defaults.Size(len(catalogue.ids), baskets, len(members)), traits=True)
    design = training.design_for(catalogue.ids, catalogue, encoders or Encoders(), config)
    genesis = _genesis(*training.first_network(design, settings.seed, inherited), inherited)
    return open_planned(genesis, settings, members, witnesses, store, access, registry, dry_run, on_plan)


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
    follow_tally: bool = False,
    columns: Columns | None = None,
    home: StrPath | None = None,
    rpc: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
    progress: Progress = silent,
    on_plan: OnPlan | None = None,
) -> Trained:
    """Take part in a run with this member's own rows. Naming the run is consent to its roster.

    With `holdout`, each customer's last basket stays out of training, and the final model is measured on those
    beside what this member could do alone. That goes to `out/evaluation.json` and nowhere else.
    """
    columns = replace(columns or Columns(), terminal=None)
    comparisons: list[Callable[[Recommender], Evaluation]] = []

    def join(joined: Run, files: dict[str, bytes]) -> Train:
        design, recipe = Design.read(files, joined.manifest.tensors), Recipe.read(joined.manifest)
        network = design.network()
        require_layout(network, joined.manifest.tensors)
        rows = read_purchases(data, columns, design.catalogue, item_map)
        traits = read_traits(customers, columns, rows.users)
        if holdout:
            held = hold_out(rows)
            rows = held.past
            comparisons.append(partial(comparison.of_member, held, traits, progress))
        loss, own = training.Share.of(rows, traits).lesson(design, recipe)
        return Learner(network.to(usable_device(device, torch.float64)), own).trainer(loss, seed=None)

    trained = attend(
        run, store, out, Access(Home(home), rpc, confirmations, key), join, progress, on_plan, follow_tally
    )
    if comparisons and trained.verification:
        model = Recommender.load(trained.model, run=run, home=home, rpc=rpc, confirmations=confirmations)
        evaluation = comparisons[0](model)
        evaluation.write(Path(out) / EVALUATION_FILE)
        notices.info("%s\nThis is in %s, and was sent to nobody.", evaluation.text(), Path(out) / EVALUATION_FILE)
    return trained


def _genesis(design: Design, network: Network, parent: VerifiedModel | None) -> Genesis:
    return Genesis(layout_of(network), weights_of(network), design.files(), lineage(parent))


def _fingerprint(tables: Tables) -> str:
    rows, digest = tables.rows, hashlib.sha256()
    traits = () if tables.traits is None else vars(tables.traits).values()
    for column in (rows.user, rows.item, rows.time, rows.terminal, *traits):
        digest.update(b"-" if column is None else column.tobytes())
    return digest.hexdigest()
