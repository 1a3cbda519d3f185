"""From a model, a roster and settings to the manifest of a new run."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedchain.errors import InputError
from fedchain.federation.grouping import plan_groups
from fedchain.federation.settings import Recipe, Settings
from fedchain.protocol import limits
from fedchain.protocol.encoding import Malformed, encode
from fedchain.protocol.manifest import FORMAT, Knot, Manifest, Parent, Party, PinnedFile
from fedchain.protocol.run import Run
from fedchain.protocol.weights import ONE, Layout, Weights, model_hash

DEFAULT_ROUNDS = 200


@dataclass(frozen=True)
class Genesis:
    """The model as a run starts it."""

    layout: Layout
    weights: Weights
    files: Mapping[str, bytes]
    parent: Parent | None = None


@dataclass(frozen=True)
class Cast:
    """Who takes part, and on which registry."""

    chain: int
    registry: str
    coordinator: str
    terminals: Sequence[Party]
    witnesses: Sequence[Party] = ()
    """If none are named, the terminals witness."""
    simulated: bool = False


def plan_run(genesis: Genesis, cast: Cast, settings: Settings, salt: str | None = None) -> Run:
    groups, groups_per_round = plan_groups(len(cast.terminals), settings)
    recipe, updates = Recipe.of(settings), settings.rounds or DEFAULT_ROUNDS
    witnesses = cast.witnesses or _spread(cast.terminals, limits.WITNESSES)
    manifest = Manifest(
        format=FORMAT,
        chain=cast.chain,
        registry=cast.registry,
        coordinator=cast.coordinator,
        simulated=cast.simulated,
        salt=salt or "0x" + secrets.token_hex(32),
        parent=genesis.parent,
        terminals=tuple(cast.terminals),
        groups=groups,
        witnesses=tuple(sorted(witnesses, key=lambda party: party.address)),
        threshold=len(witnesses) // 2 + 1,
        updates=updates,
        groups_per_round=groups_per_round,
        votes=settings.votes,
        seed=settings.seed,
        schedule=(Knot(0, round(recipe.lr * recipe.theta * ONE)), Knot(updates, 0)),
        deadline=settings.deadline,
        patience=settings.patience,
        max_lag=settings.max_lag,
        tensors=genesis.layout,
        genesis=model_hash(genesis.layout, genesis.weights),
        files={name: PinnedFile.of(data) for name, data in genesis.files.items()},
        settings=recipe.written(),
    )
    try:
        return Run(encode(manifest))
    except Malformed as error:
        raise InputError(f"This run cannot be opened: {error}. Change that, and try again.") from error


def _spread(parties: Sequence[Party], most: int) -> list[Party]:
    count = min(most, len(parties))
    return [parties[i * len(parties) // count] for i in range(count)]
