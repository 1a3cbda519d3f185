"""Reaching a chain from a home, which remembers the node behind each registry that it has used."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from fedchain.errors import InputError
from fedchain.files import StrPath
from fedchain.ledger.chain import Chain
from fedchain.ledger.node import EMBEDDED, EMBEDDED_CHAIN_ID, Node
from fedchain.ledger.registry import Registry
from fedchain.ledger.sender import Sender
from fedchain.protocol.checks import CannotTell, Check, Finding
from fedchain.protocol.run import Run, RunRef
from fedchain.protocol.signing import Signer
from fedchain.storage.home import Home
from fedchain.storage.keys import is_well_known, read_key


@dataclass(frozen=True)
class Access:
    """What the user said about the chain. The home supplies what they left out."""

    home: Home
    rpc: str | None = None
    confirmations: int | None = None
    key: StrPath | None = None
    _chains: dict[Node, Chain] = field(default_factory=dict, init=False, repr=False)
    """Connecting costs more than asking, and a service asks again and again."""

    def __post_init__(self) -> None:
        Node(self.rpc or EMBEDDED, self.confirmations)

    def registry_of(self, run: RunRef, *, joining: bool = False) -> Registry:
        """The registry of an existing run, on the right chain and with the right code.

        The home remembers the node, but `confirmations` only from one who is `joining` the run.
        """
        known = self.home.recall(f"nodes/{run.chain}-{run.registry}", Node)
        if run.chain == EMBEDDED_CHAIN_ID and self.rpc in (None, EMBEDDED):
            if not self.home.chain_file.exists():
                problem = f"the run is on an embedded chain, and the home {self.home.path} has none"
                raise CannotTell(Check.CHAIN, problem, remedy="Name the home that made the run with `home=`.")
            known = Node()
        elif self.rpc is None and known is None:
            problem = f"this home knows no node of chain {run.chain}"
            raise CannotTell(Check.CHAIN, problem, remedy="Name one with `rpc=`.")
        chain = self._chain(known)
        found = EMBEDDED_CHAIN_ID if chain.embedded else chain.id
        if found != run.chain:
            problem, remedy = f"{chain.node} serves another chain", "Name the right node with `rpc=`."
            raise CannotTell(Check.CHAIN, problem, expected=run.chain, found=found, remedy=remedy)
        registry = Registry(chain, run.registry)
        registry.check_code()
        node = chain.node if joining else Node(chain.node.rpc, known.confirmations if known else None)
        if node != known and self.home.path.exists():
            self.home.remember(f"nodes/{run.chain}-{run.registry}", node)
        if joining and not chain.embedded and self.home.recall("nodes/current", Node) is None:
            self._remember(registry, current=True)
        return registry

    def toward(self, other: RunRef) -> "Access":
        """For a run other than the command's own: the home's node for it, or else the command's."""
        known = self.home.recall(f"nodes/{other.chain}-{other.registry}", Node)
        return Access(self.home) if known or other.chain == EMBEDDED_CHAIN_ID else self

    def deploy(self) -> tuple[Registry, Sender]:
        """A new registry, which later runs of this home use unless told otherwise."""
        sender = self.sender(self.current_chain())
        registry = Registry.deploy(sender)
        self._remember(registry, current=True)
        return registry, sender

    def registry_for_new_run(self, address: str | None) -> tuple[Registry, Sender]:
        """The registry named, or the last one used on this chain. A development chain gets one if need be."""
        if address is not None and not re.fullmatch("0x[0-9a-fA-F]{40}", address):
            raise InputError("`registry=` must be 0x and 40 hex digits, as `fedchain deploy` prints it.")
        chain = self.current_chain()
        sender = self.sender(chain)
        with FileLock(self.home.path / "deploy.lock"):
            known = address or self.home.recall(f"nodes/{chain.id}-registry", str)
            registry = Registry(chain, known) if known else None
            try:
                if registry:
                    registry.check_code()
            except Finding as error:
                if address or not chain.development:
                    raise InputError(f"Cannot use the registry: {error.problem}. Run `fedchain deploy`.") from error
                registry = None  # The development node has been restarted since.
            if registry is None and not chain.development:
                raise InputError(
                    f"This home knows no registry on chain {chain.id}. Name one with `registry=`, "
                    "or run `fedchain deploy`."
                )
            registry = registry or Registry.deploy(sender)
            self._remember(registry, current=not chain.embedded)  # A trial must not make the home forget its node.
        return registry, sender

    @cached_property
    def signer(self) -> Signer:
        """The key that pays: `key=`, or else the home's own account."""
        return read_key(Path(self.key).expanduser()) if self.key else self.home.account()

    def sender(self, chain: Chain) -> Sender:
        """A development chain funds the home's account. A `key=` must bring its own funds to any real node."""
        refuse_well_known(chain, self.signer.address)
        if chain.embedded or self.key is None:
            chain.top_up(self.signer.address)
        self.home.create()
        return Sender(chain, self.signer, self.home.outbox)

    def coordinator_of(self, run: Run, chain: Chain) -> Sender:
        if not (self.key or self.home.account_file.exists()) or self.signer.address != run.manifest.coordinator:
            raise InputError(
                f"Only the key of {run.manifest.coordinator} coordinates this run. "
                "Give the `home=` or `key=` that opened it."
            )
        return self.sender(chain)

    def current_chain(self) -> Chain:
        self.home.create()
        return self._chain(self.home.recall("nodes/current", Node))

    def _chain(self, known: Node | None) -> Chain:
        known = known or Node()
        rpc = self.rpc or known.rpc
        # A depth chosen for one node says nothing about another.
        depth = known.confirmations if self.confirmations is None and rpc == known.rpc else self.confirmations
        node = Node(rpc, depth)
        if node not in self._chains:
            self._chains[node] = Chain(node, self.home.chain_file)
        return self._chains[node]

    def _remember(self, registry: Registry, *, current: bool) -> None:
        chain = registry.chain
        self.home.remember(f"nodes/{chain.id}-{registry.address}", chain.node)
        self.home.remember(f"nodes/{chain.id}-registry", registry.address)
        if current:
            self.home.remember("nodes/current", chain.node)


def refuse_well_known(chain: Chain, address: str) -> None:
    if not chain.development and is_well_known(address):
        raise InputError(
            f"The key of {address} is a development key that anybody can use, and chain {chain.id} is not "
            "a development chain. Use a key of your own."
        )
