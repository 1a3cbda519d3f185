"""Training the recommender: in one process, or as one of several parties."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from fedchain.api.outcome import Trained
from fedchain.api.parents import lineage, load_parent
from fedchain.api.parties import Card, OnPlan, Plan, attend, open_planned
from fedchain.api.simulated import Simulation, require_free, run_simulated
from fedchain.errors import InputError
from fedchain.federation.grouping import plan_groups
from fedchain.federation.planning import Genesis
from fedchain.federation.rules import Learner
from fedchain.federation.settings import Recipe, Settings
from fedchain.federation.terminal import Train
from fedchain.federation.workbench import layout_of, require_layout, weights_of
from fedchain.files import StrPath
from fedchain.progress import Progress, Status, notices, silent
from fedchain.protocol.run import Run
from fedchain.recommender import training
from fedchain.recommender.baskets import Baskets
from fedchain.recommender.design import Config, Design
from fedchain.storage.home import Home
from fedchain.storage.nodes import Access
from fedchain.tables import Columns, Interactions, Source, read_attributes, read_interactions, read_item_map


def train(
    data: Source,
    out: StrPath,
    *,
    items: Source | None = None,
    terminals: int | None = None,
    columns: Columns | None = None,
    settings: Settings | None = None,
    parent: StrPath | None = None,
    resume: bool = False,
    home: StrPath | None = None,
    rpc: str | None = None,
    registry: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
    progress: Progress = silent,
) -> Trained:
    """Simulate a federation on one table of purchases, and write `out/model` and `out/store`."""
    access, columns, settings = (
        Access(Home(home), rpc, confirmations, key),
        columns or Columns(),
        settings or Settings(),
    )
    require_free(Path(out), resume)
    if terminals is not None and columns.terminal is not None:
        raise InputError("--terminals and --terminal-column both say who holds which rows. Give one of them.")
    if terminals is not None:
        plan_groups(terminals, settings)

    progress(Status("Reading"))
    rows = _read_rows(data, columns, None if items is None else read_attributes(items, kind="item").ids)
    shares = list(training.deal(rows, terminals, settings.seed))
    plan_groups(len(shares), settings)
    design, settings = Design(rows.items, Config()), training.with_defaults(settings)
    network, genesis = _genesis(design, settings, parent, access.home)

    def trainers(run: Run) -> list[Train]:
        recipe = Recipe.read(run.manifest)
        learner = Learner(network, recipe)
        losses = (training.local_loss(design, own, recipe.batch_size) for own in shares)
        return [learner.trainer(loss, (settings.seed, index)) for index, loss in enumerate(losses)]

    simulation = Simulation(genesis, settings, len(shares), trainers, _fingerprint(rows))
    return run_simulated(simulation, Path(out), access, registry, resume, progress)


def open_run(
    *,
    items: Source,
    members: Sequence[Card],
    store: StrPath,
    witnesses: Sequence[Card] = (),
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
    """Open a run among separate parties. `on_plan` sees its roster and costs before anything is spent."""
    access, settings = Access(Home(home), rpc, confirmations, key), training.with_defaults(settings or Settings())
    plan_groups(len(members), settings)
    design = Design(read_attributes(items, kind="item").ids, Config())
    _, genesis = _genesis(design, settings, parent, access.home, store)
    return open_planned(genesis, settings, members, witnesses, store, access, registry, dry_run, on_plan)


def terminal(
    run: str,
    *,
    data: Source,
    out: StrPath,
    store: StrPath | None = None,
    item_map: Source | None = None,
    columns: Columns | None = None,
    home: StrPath | None = None,
    rpc: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
    progress: Progress = silent,
    on_plan: OnPlan | None = None,
) -> Trained:
    """Take part in a run with this member's own rows. Naming the run is consent to its roster."""

    def prepare(joined: Run, files: dict[str, bytes]) -> Train:
        design, recipe = Design.read(files), Recipe.read(joined.manifest)
        rows = _read_rows(data, columns or Columns(), design.catalogue, item_map)
        network = design.network()
        require_layout(network, joined.manifest.tensors)
        loss = training.local_loss(design, Baskets(rows.user, rows.item, rows.time), recipe.batch_size)
        return Learner(network, recipe).trainer(loss, seed=None)

    return attend(run, store, out, Access(Home(home), rpc, confirmations, key), prepare, progress, on_plan)


def _read_rows(
    data: Source, columns: Columns, catalogue: list[str] | None, item_map: Source | None = None
) -> Interactions:
    codes = None if item_map is None else read_item_map(item_map)
    rows = read_interactions(data, columns, catalogue=catalogue, item_map=codes)
    if not rows.users:
        raise InputError("None of these purchases is of an item in the catalogue. Check --item-column or --item-map.")
    notices.info("%s", rows.summary.text())
    if catalogue is not None:
        covered = rows.summary.kept / (rows.summary.kept + rows.summary.left_out.get("not in the catalogue", 0))
        notices.info("The catalogue covers %.1f%% of the purchases.", 100 * covered)
    return rows


def _genesis(
    design: Design, settings: Settings, parent: StrPath | None, home: Home, store: StrPath | None = None
) -> tuple[nn.Module, Genesis]:
    network = design.network(settings.seed)
    inherited = None if parent is None else load_parent(parent, home, store)
    if inherited:
        training.inherit(network, design, inherited)
    return network, Genesis(layout_of(network), weights_of(network), design.files(), lineage(inherited))


def _fingerprint(rows: Interactions) -> str:
    digest = hashlib.sha256()
    for column in (rows.user, rows.item, rows.time, rows.terminal):
        digest.update(b"-" if column is None else column.tobytes())
    return digest.hexdigest()
