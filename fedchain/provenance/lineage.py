"""A run's ancestors, as their registries have them. A model is no sounder than the weights that it started from."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from fedchain.context import Context
from fedchain.errors import Unavailable
from fedchain.ledger.registry import Registry
from fedchain.ledger.standing import Outcome, Stage, Standing
from fedchain.protocol.checks import Broken, CannotTell, Check, Finding
from fedchain.protocol.messages import dispute_slot
from fedchain.protocol.run import Run, RunRef
from fedchain.provenance.settlement import is_settled


@dataclass(frozen=True)
class Link:
    """An ancestor."""

    ref: RunRef
    registry: Registry
    standing: Standing


class OutOfReach(CannotTell):
    def __init__(self, ref: RunRef, cause: str) -> None:
        remedy = "Show this home a node of that run's chain, with `fedchain runs ANCESTOR --rpc URL --store URL`."
        super().__init__(Check.LINEAGE, f"the ancestor {ref} is out of reach ({cause})", remedy=remedy)
        self.ancestor = str(ref)


def ancestors(run: Run, registry: Registry, context: Context, *, every: bool = True) -> Iterator[Link]:
    """Nearest first. Unless `every` is wanted, this skips those that the registry of a later one vouches for."""
    ref = run.terms.parent
    while ref:
        try:
            if ref.chain != registry.chain_id():
                registry = context.toward(ref).registry_of(ref)
            elif ref.registry != registry.address:
                registry = Registry(registry.chain, ref.registry).outlasting(registry.outage)
                registry.check_code()
            link = Link(ref, registry, registry.standing(ref.id))
            if link.standing.stage is Stage.UNKNOWN:
                raise CannotTell(Check.LINEAGE, "its registry does not know it")
            yield link
            ref = _parent_of(link, context) if every or registry.format == 1 else registry.next_ancestor(ref.id)
        except Unavailable as error:
            raise OutOfReach(ref, error.cause.rstrip(".")) from error  # type: ignore[arg-type]
        except Finding as finding:
            raise OutOfReach(ref, finding.problem) from finding  # type: ignore[arg-type]


def check_lineage(run: Run, registry: Registry, context: Context) -> list[str]:
    """Raise unless every ancestor stands, and return what a reader should know of them."""
    _require_unconvicted(run, context)
    caveats, unwitnessed = list[str](), None
    try:
        for link in ancestors(run, registry, context, every=False):
            if link.standing.stage is Stage.REVOKED:
                remedy = "Do not use this run's model. Train a new one that does not descend from that run."
                raise Broken(Check.REVOCATION, f"the run descends from {link.ref}, which was revoked", remedy=remedy)
            if link.registry.format == 1:
                caveats[:1] = [f"The run descends from {link.ref}, which is of format 1 and so was not inspected."]
            elif not link.standing.witnessed:
                unwitnessed = unwitnessed or link
            elif (
                run.manifest.parent
                and link.ref == run.terms.parent
                and link.standing.model != run.manifest.parent.model
            ):
                problem, named = "the run names other weights than its parent's last", run.manifest.parent.model
                raise Broken(Check.LINEAGE, problem, expected=link.standing.model, found=named)
    except OutOfReach as finding:
        if run.format > 1:
            raise
        caveats.append(f"It cannot be told whether an ancestor was revoked: {finding.problem}.")
    if unwitnessed:
        problem = f"the run descends from {unwitnessed.ref}, which has not passed inspection"
        raise CannotTell(
            Check.LINEAGE, problem, remedy="Its members must close it, with `fedchain witness RUN --close`."
        )
    return caveats


def require_sound_start(run: Run, registry: Registry, context: Context) -> None:
    """Before joining or witnessing. A child must not be a way to leave an open doubt about its parent behind."""
    check_lineage(run, registry, context)
    parent = next(ancestors(run, registry, context), None)
    if parent and parent.registry.format > 1 and parent.standing.pending:
        for filed in parent.registry.disputes(parent.ref.id, parent.standing.disputes):
            reason = filed.dispute.reason
            settled = is_settled(context.home, parent.standing, filed, dispute_slot(run, reason))
            if reason.decidable and filed.outcome is Outcome.PENDING and not settled:
                remedy = f"Settle that first, with `fedchain audit STORE --run {parent.ref}`."
                raise CannotTell(Check.LINEAGE, f"the parent is disputed ({reason.label})", remedy=remedy)


def _parent_of(link: Link, context: Context) -> RunRef | None:
    """A registry of format 1 holds a parent's id alone, so for one that is elsewhere the manifest must be found."""
    parent = link.standing.parent
    if parent is None or link.registry.format > 1 or link.registry.standing(parent.id).stage is not Stage.UNKNOWN:
        return parent
    with suppress(Unavailable):
        if run := context.home.trusted(link.ref.id) or link.registry.logged_run(link.ref.id, link.standing):
            return run.terms.parent
    raise CannotTell(Check.LINEAGE, "its manifest, which names its own parent, is neither in this home nor in the logs")


def _require_unconvicted(run: Run | None, context: Context) -> None:
    while run and (parent := run.terms.parent):
        if convicted := context.home.conviction(parent.id).read():
            raise broken_ancestor(parent, convicted.finding())
        run = context.home.trusted(parent.id)


def broken_ancestor(ref: RunRef, finding: Finding) -> Broken:
    return Broken(
        Check.LINEAGE, f"the run descends from {ref}, which fails check {finding.check.number}: {finding.problem}"
    )
