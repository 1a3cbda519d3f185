"""Training any torch module with the same votes, chain, `verify` and `audit`. Code is never fetched."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from torch import nn

from fedchain.api.outcome import Trained
from fedchain.api.parents import lineage, load_parent
from fedchain.api.parties import Card, OnPlan, Plan, attend, open_planned
from fedchain.api.simulated import Simulation, require_free, run_simulated
from fedchain.federation import any_module, fitting
from fedchain.federation.any_module import BatchLoss
from fedchain.federation.batches import Data, sampler
from fedchain.federation.constants import constant_files, load_constants
from fedchain.federation.devices import usable_device
from fedchain.federation.grouping import plan_groups
from fedchain.federation.planning import Genesis
from fedchain.federation.rules import Learner
from fedchain.federation.settings import Recipe, Settings
from fedchain.federation.terminal import Train
from fedchain.federation.workbench import Loss, copy_of, layout_of, load_weights, require_layout, weights_of
from fedchain.files import StrPath
from fedchain.progress import Progress, silent
from fedchain.protocol.run import Run, RunRef
from fedchain.provenance.verify import VerifiedModel, load_verified
from fedchain.storage.home import Home
from fedchain.storage.nodes import Access

M = TypeVar("M", bound=nn.Module)


def train_module(
    module: nn.Module,
    loss: BatchLoss,
    data: Sequence[Data],
    out: StrPath,
    *,
    settings: Settings | None = None,
    parent: StrPath | None = None,
    resume: bool = False,
    device: str = "cpu",
    workers: int | None = None,
    processes: bool = False,
    ray: str | None = None,
    home: StrPath | None = None,
    rpc: str | None = None,
    registry: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
    progress: Progress = silent,
) -> Trained:
    """Simulate a federation with one terminal for each entry of `data`.

    `module` gives the first weights, and is left as it is: `load_module` fills it with the result.
    With `processes`, `loss` and `data` run in forks of this process, where the system allows that.
    """
    access, settings = Access(Home(home), rpc, confirmations, key), settings or Settings()
    require_free(Path(out), resume)
    plan_groups(len(data), settings)
    own, genesis = _genesis(module, parent, access, None)
    own.to(usable_device(device))
    samples, recipe = [sampler(part, f"terminal {i}") for i, part in enumerate(data, 1)], Recipe.of(settings)

    def losses(seeded: bool) -> list[Loss]:
        return [any_module.local_loss(own, loss, sample, recipe.batch_size, seeded) for sample in samples]

    randomness = fitting.try_out(own, losses(seeded=False)[0], module)

    def trainers(run: Run) -> list[Train]:
        learner = Learner(own, recipe)
        found = [learner.trainer(local, (settings.seed, i)) for i, local in enumerate(losses(randomness != "none"))]
        return list(map(any_module.alone, found)) if randomness == "both" else found

    simulation = Simulation(
        genesis, settings, len(data), trainers, any_module.fingerprint(samples), workers, ray, device, processes
    )
    return run_simulated(simulation, Path(out), access, registry, resume, progress)


def open_module_run(
    module: nn.Module,
    *,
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
    """Open a run of this module among separate parties. `fedchain coordinate` runs it, and needs no code."""
    access = Access(Home(home), rpc, confirmations, key)
    _, genesis = _genesis(module, parent, access, store)
    return open_planned(genesis, settings or Settings(), members, witnesses, store, access, registry, dry_run, on_plan)


def module_terminal(
    run: str,
    module: nn.Module,
    loss: BatchLoss,
    data: Data,
    out: StrPath,
    *,
    store: StrPath | None = None,
    device: str = "cpu",
    follow_tally: bool = False,
    home: StrPath | None = None,
    rpc: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
    progress: Progress = silent,
    on_plan: OnPlan | None = None,
) -> Trained:
    """Take part in a run with this member's own code and data. All of the module's values come from the run."""

    def prepare(joined: Run, files: dict[str, bytes]) -> Train:
        fitting.require_trainable(module)
        require_layout(module, joined.manifest.tensors)
        own, recipe, sample = copy_of(module), Recipe.read(joined.manifest), sampler(data, "this terminal")
        load_constants(own, files)
        local = any_module.local_loss(own.to(usable_device(device)), loss, sample, recipe.batch_size, seeded=False)
        fitting.try_out(own, local, module)
        return Learner(own, recipe).trainer(local, None)

    access = Access(Home(home), rpc, confirmations, key)
    return attend(run, store, out, access, prepare, progress, on_plan, follow_tally)


def load_module(
    module: M,
    model: StrPath,
    *,
    run: str | None = None,
    home: StrPath | None = None,
    rpc: str | None = None,
    confirmations: int | None = None,
) -> M:
    """Verify a model folder, fill `module` from the bytes that were verified, and put it in evaluation mode.

    Raises `Broken` or `CannotTell` unless every check holds.
    """
    named = RunRef.named(run)
    _fill(module, load_verified(Path(model), Access(Home(home), rpc, confirmations), named))
    return module.eval()


def _fill(module: nn.Module, model: VerifiedModel) -> None:
    require_layout(module, model.run.manifest.tensors)
    load_constants(module, model.files)
    load_weights(module, model.run.manifest.tensors, model.weights)


def _genesis(
    module: nn.Module, parent: StrPath | None, access: Access, store: StrPath | None
) -> tuple[nn.Module, Genesis]:
    fitting.require_trainable(module)
    own = copy_of(module)
    inherited = None if parent is None else load_parent(parent, access, store)
    if inherited:
        _fill(own, inherited)
    weights = inherited.weights if inherited else weights_of(own)
    return own, Genesis(layout_of(own), weights, constant_files(own), lineage(inherited))
