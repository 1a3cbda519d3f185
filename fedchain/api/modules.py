"""Training any torch module with the same votes, chain, `verify` and `audit`. Code is never fetched."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar, Unpack

from torch import nn

from fedchain.api.parties import Card, open_planned
from fedchain.context import Context, Options
from fedchain.federation.grouping import plan_groups
from fedchain.federation.outcome import Trained
from fedchain.federation.parents import lineage, load_parent
from fedchain.federation.planning import Genesis, OnPlan, Plan
from fedchain.federation.roles import take_part
from fedchain.federation.settings import Recipe, Settings, steps_for
from fedchain.federation.terminal import Train
from fedchain.files import StrPath
from fedchain.protocol.run import Run, RunRef
from fedchain.provenance.verify import VerifiedModel, load_verified
from fedchain.simulation.runs import Simulation, require_free, run_simulated
from fedchain.training import module_checks, user_loss
from fedchain.training.batches import Data, length, sampler
from fedchain.training.frozen import frozen_files, load_frozen
from fedchain.training.hardware import usable_device
from fedchain.training.parameters import copy_of, layout_of, load_weights, require_layout, weights_of
from fedchain.training.rules import Learner, Task
from fedchain.training.user_loss import BatchLoss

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
    **options: Unpack[Options],
) -> Trained:
    """Simulate a federation with one terminal for each entry of `data`. The keywords are as for `train`.

    Args:
        module: Gives the first weights, and is left as it is. `load_module` fills it with the result.
        loss: From a copy of the module and a batch to one number.
        data: For each terminal, tensors with a row for each example, a dataset, or a function that draws batches.
    """
    context, settings = Context(**options), settings or Settings()
    require_free(Path(out), resume)
    plan_groups(len(data), settings)
    own, genesis = _genesis(module, parent, context, None)
    own.to(usable_device(device))
    samples, recipe = [sampler(part, f"terminal {i}") for i, part in enumerate(data, 1)], Recipe.of(settings)

    def tasks(run: Run | None, seeded: bool) -> list[Task]:
        losses = (user_loss.local_loss(own, loss, sample, recipe.batch_size, seeded) for sample in samples)
        return [Task(local, _steps(part, recipe, run)) for local, part in zip(losses, data, strict=True)]

    randomness = module_checks.try_out(own, tasks(None, seeded=False)[0].loss, module)

    def trainers(run: Run) -> list[Train]:
        learner = Learner(own, recipe)
        found = [learner.trainer(task, (settings.seed, i)) for i, task in enumerate(tasks(run, randomness != "none"))]
        return list(map(user_loss.alone, found)) if randomness == "both" else found

    simulation = Simulation(
        genesis, settings, len(data), trainers, user_loss.fingerprint(samples), workers, ray, device, processes
    )
    return run_simulated(simulation, Path(out), context, resume)


def open_module_run(
    module: nn.Module,
    *,
    members: Sequence[Card],
    store: StrPath,
    witnesses: Sequence[Card] = (),
    settings: Settings | None = None,
    parent: StrPath | None = None,
    dry_run: bool = False,
    on_plan: OnPlan | None = None,
    **options: Unpack[Options],
) -> Plan:
    """Open a run that starts from this module, with the keywords of `open_run`. Coordinating it needs no code."""
    context = Context(**options)
    _, genesis = _genesis(module, parent, context, store, pay=not dry_run)
    return open_planned(genesis, settings or Settings(), members, witnesses, store, context, dry_run, on_plan)


def module_terminal(
    run: str,
    module: nn.Module,
    loss: BatchLoss,
    data: Data,
    out: StrPath,
    *,
    store: StrPath | None = None,
    device: str = "cpu",
    on_plan: OnPlan | None = None,
    **options: Unpack[Options],
) -> Trained:
    """Take part in a run as `terminal` does, with the arguments of `train_module`. The run supplies the weights."""

    def prepare(joined: Run, files: dict[str, bytes]) -> Train:
        module_checks.require_trainable(module)
        require_layout(module, joined.manifest.tensors)
        own, recipe, sample = copy_of(module), Recipe.read(joined.manifest), sampler(data, "this terminal")
        load_frozen(own, files)
        local = user_loss.local_loss(own.to(usable_device(device)), loss, sample, recipe.batch_size, seeded=False)
        module_checks.try_out(own, local, module)
        return Learner(own, recipe).trainer(Task(local, _steps(data, recipe, joined)), None)

    return take_part(RunRef.parse(run), store, Path(out), Context(**options), prepare, on_plan)


def load_module(module: M, model: StrPath, *, run: str | None = None, **options: Unpack[Options]) -> M:
    """Verify a model folder, fill `module` from the bytes that were verified, and put it in evaluation mode.

    `model` and `run` are as for `verify`. Raises `Broken` or `CannotTell` unless every check holds.
    """
    _fill(module, load_verified(Path(model), Context(**options), RunRef.named(run)))
    return module.eval()


def _steps(data: Data, recipe: Recipe, run: Run | None) -> int:
    """In each turn. Without a run, this only checks that they can be worked out."""
    if recipe.epochs is None:
        return recipe.local_steps or 1
    examples = recipe.epochs * length(data)
    return steps_for(examples, min(recipe.batch_size, length(data)), run.manifest) if run else 1


def _fill(module: nn.Module, model: VerifiedModel) -> None:
    require_layout(module, model.run.manifest.tensors)
    load_frozen(module, model.files)
    load_weights(module, model.run.manifest.tensors, model.weights)


def _genesis(
    module: nn.Module, parent: StrPath | None, context: Context, store: StrPath | None, pay: bool = True
) -> tuple[nn.Module, Genesis]:
    module_checks.require_trainable(module)
    own = copy_of(module)
    inherited = None if parent is None else load_parent(parent, context, store, pay=pay)
    if inherited:
        _fill(own, inherited)
    weights = inherited.weights if inherited else weights_of(own)
    return own, Genesis(layout_of(own), weights, frozen_files(own), lineage(inherited))
