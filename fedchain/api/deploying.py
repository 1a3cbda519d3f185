"""Putting a registry on a chain."""

from dataclasses import dataclass

from fedchain.files import StrPath
from fedchain.storage.home import Home
from fedchain.storage.nodes import Access


@dataclass(frozen=True)
class Deployment:
    chain: int
    registry: str
    account: str


def deploy(
    *, home: StrPath | None = None, rpc: str | None = None, key: StrPath | None = None, confirmations: int | None = None
) -> Deployment:
    """Deploy a registry, which the home's later runs use."""
    registry, sender = Access(Home(home), rpc, confirmations, key).deploy()
    return Deployment(registry.chain.id, registry.address, sender.address)
