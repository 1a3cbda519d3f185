"""The client of Registry.sol."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import zstandard
from eth_utils.abi import abi_to_signature, get_abi_input_types
from hexbytes import HexBytes
from web3 import Web3
from web3.exceptions import ContractLogicError
from web3.types import FilterParams, LogReceipt, TxReceipt

from fedchain.errors import Unavailable
from fedchain.ledger.chain import Chain, Refused
from fedchain.ledger.node import EMBEDDED_CHAIN_ID
from fedchain.ledger.sender import NotApplied, Sender
from fedchain.ledger.standing import Anchored, Stage, Standing
from fedchain.protocol import limits, merkle
from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.encoding import Malformed, from_hex, keccak, sha256, to_hex
from fedchain.protocol.messages import Dispute, Reason, Signed
from fedchain.protocol.replay import Anchor
from fedchain.protocol.run import Run
from fedchain.waiting import Client, retried

LOGGED_MANIFEST_BYTES = 100_000
"""A larger compressed manifest stays off the chain: nodes refuse transactions over 128 KiB."""


@cache
def artefact() -> dict[str, Any]:
    """The compiled contract, as scripts/build_contract.py wrote it."""
    return dict(json.loads(files("fedchain.ledger").joinpath("Registry.json").read_bytes()))


def logged_manifest(run: Run) -> bytes:
    packed = zstandard.compress(run.data, 9)
    return packed if len(packed) <= LOGGED_MANIFEST_BYTES else b""


class Registry(Client):
    def __init__(self, chain: Chain, address: str) -> None:
        self.chain = chain
        self.address = address.lower()
        self._contract = chain.contract(address, artefact()["abi"])

    @classmethod
    def deploy(cls, sender: Sender) -> "Registry":
        return cls(sender.chain, str(sender.send(None, artefact()["bytecode"])["contractAddress"]))

    @retried
    def chain_id(self) -> int:
        return EMBEDDED_CHAIN_ID if self.chain.embedded else self.chain.id

    @retried
    def settled_block(self) -> int:
        return self.chain.settled_block()

    @retried
    def check_code(self) -> None:
        """A look-alike contract could answer anything, so no answer counts before this has passed."""
        with self.chain.asking() as w3:
            code = bytes(w3.eth.get_code(self._contract.address))
        if not code:
            raise CannotTell(
                Check.REGISTRY,
                f"{self.chain.node} has no contract at {self.address}",
                remedy="Check the run for a typo, and `rpc=` for a chain that was reset or is another.",
            )
        if code != (expected := from_hex(artefact()["deployedBytecode"])):
            problem = f"the code at {self.address} is not fedchain's registry"
            raise Broken(Check.REGISTRY, problem, expected=sha256(expected), found=sha256(code))

    def standing(self, run: str, block: int | None = None) -> Standing:
        coordinator, stage, *rest = self._view("runOf", run, block=block)
        return Standing(coordinator.lower(), Stage(stage), *map(_plain, rest))

    def disputes(self, run: str, count: int, block: int | None = None) -> dict[str, Dispute]:
        """The first `count` disputes, by the address of their party."""
        found = (self._view("disputeOf", run, index, block=block) for index in range(count))
        return {
            party.lower(): Dispute(run, round, Reason(reason), to_hex(evidence))
            for party, round, reason, evidence in found
        }

    def anchors(self, run: str, standing: Standing) -> Iterator[Anchored]:
        """Every anchored round, from the logs. Only a complete pass shows that they match the stored head."""
        head = run
        for log, fields in self._events("Anchored", run, standing.opened_at, standing.anchored_at):
            anchored = Anchored(*fields, log["blockNumber"], log["transactionHash"].to_0x_hex())  # type: ignore[call-arg]
            head = anchored.head_after(head)
            yield anchored
        if head != standing.head:
            raise Unavailable(
                f"Some of this run's logs are missing from {self.chain.node}.",
                "Name a node that keeps old logs with `rpc=`.",
            )

    def transaction_of(self, event: Literal["Opened", "Finalised"], run: str, block: int) -> str | None:
        """None if it has not happened (block 0), or if the node has no log of it."""
        with suppress(Unavailable):
            for log, _ in self._events(event, run, block, block) if block else ():
                return log["transactionHash"].to_0x_hex()
        return None

    def logged_run(self, run: str, standing: Standing) -> Run | None:
        """The run whose manifest was logged when it opened, if that is there and is this run's."""
        for _, (packed,) in self._events("Opened", run, standing.opened_at, standing.opened_at):
            try:
                reader = zstandard.ZstdDecompressor().stream_reader(from_hex(packed))
                found = Run(reader.read(limits.MANIFEST_BYTES + 1))
            except (zstandard.ZstdError, Malformed):
                return None
            return found if found.id == run else None
        return None

    def open(self, sender: Sender, run: Run) -> TxReceipt:
        terms = (*astuple(run.terms)[:-1], _witnesses(run))
        return self._send(sender, "open", terms, logged_manifest(run))

    def anchor(self, sender: Sender, run: str, anchors: Sequence[Anchor]) -> TxReceipt:
        batch = [(anchor.record, anchor.model, anchor.voters, anchor.step) for anchor in anchors]
        return self._send(sender, "anchor", run, anchors[0].round, batch)

    def finalise(self, sender: Sender, run: Run, signatures: Mapping[str, str]) -> TxReceipt:
        return self._send(sender, "finalise", run.id, _witnesses(run), _in_order(run, signatures))

    def dispute(self, sender: Sender, run: Run, party: str, signed: Signed[Dispute]) -> TxReceipt:
        dispute = signed.message
        claim = (Web3.to_checksum_address(party), dispute.round, int(dispute.reason), dispute.evidence)
        return self._send(sender, "dispute", run.id, claim, signed.signature, merkle.proof(run.names, party))

    def revoke(self, sender: Sender, run: str) -> TxReceipt:
        return self._send(sender, "revoke", run)

    def revoke_by_witnesses(self, sender: Sender, run: Run, signatures: Mapping[str, str]) -> TxReceipt:
        return self._send(sender, "revokeByWitnesses", run.id, _witnesses(run), _in_order(run, signatures))

    @retried
    def _view(self, name: str, *arguments: object, block: int | None) -> Any:
        try:
            with self.chain.asking():
                return self._contract.functions[name](*arguments).call(block_identifier=block)
        except ContractLogicError as error:
            raise Refused(f"The registry's {name} failed on {self.chain.node}.", "Try another node.") from error

    @retried
    def _send(self, sender: Sender, name: str, *arguments: object) -> TxReceipt:
        try:
            return sender.send(self.address, self._contract.encode_abi(name, arguments))
        except NotApplied as error:
            for entry in _entries("error").values():
                if error.revert_data.startswith(keccak(abi_to_signature(entry).encode())[:4]):
                    raise NotApplied(
                        f"The registry refused to {name}: {entry['name']}. `fedchain runs RUN` shows the run's state."
                    ) from error
            raise

    def _events(self, name: str, run: str, first: int, last: int) -> Iterator[tuple[LogReceipt, list[Any]]]:
        """Each log of a run, with the fields that are not indexed."""
        entry = _entries("event")[name]
        types = get_abi_input_types(entry | {"inputs": [i for i in entry["inputs"] if not i["indexed"]]})
        topics = [HexBytes(keccak(abi_to_signature(entry).encode())).to_0x_hex(), run]
        query: FilterParams = {"address": self._contract.address, "topics": topics}
        for log in self.chain.logs(query, first, last):
            with self.chain.asking() as w3:
                fields = w3.codec.decode(types, log["data"])
            yield log, list(map(_plain, fields))


def _entries(kind: str) -> dict[str, Any]:
    return {entry["name"]: entry for entry in artefact()["abi"] if entry["type"] == kind}


def _plain(value: object) -> Any:
    return to_hex(value) if isinstance(value, bytes) else value


def _witnesses(run: Run) -> list[str]:
    return [Web3.to_checksum_address(address) for address in run.terms.witnesses]


def _in_order(run: Run, signatures: Mapping[str, str]) -> list[str]:
    return [signatures.get(address, "0x") for address in run.terms.witnesses]
