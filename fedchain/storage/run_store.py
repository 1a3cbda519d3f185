"""One run's objects in a store. Keys are `run/party/...`, so that each has one writer."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain

from fedchain.protocol import limits
from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.encoding import Malformed, sha256
from fedchain.protocol.logs import authentic_key
from fedchain.protocol.manifest import MANIFEST_FILE, PinnedFile
from fedchain.protocol.messages import Dispute, Key, Key1, M, Receipt, Record, Signed, authentic, dispute_slots, slot
from fedchain.protocol.receipts import RECEIPT_BYTES
from fedchain.protocol.replay import State, start
from fedchain.protocol.run import COORDINATOR, Run
from fedchain.protocol.tally import Ballot, VoteFile, check_vote, payload_size
from fedchain.protocol.weights import Weights, decode_weights, encode_weights, file_size, model_hash
from fedchain.storage.store import Store

_GENESIS = "genesis.safetensors"
Located = tuple[str, int]
"""An object's key in the store, and the limit on its size."""


def run_ids(store: Store) -> list[str]:
    return [name for name in store.folders() if re.fullmatch("0x[0-9a-f]{64}", name)]


class RunStore:
    """Readers get only what is authentic: a badly signed or oversized object counts as absent."""

    def __init__(self, store: Store, run: Run) -> None:
        self.store = store
        self.run = run
        self._keys: dict[int, Signed[Key]] = {}
        """Each terminal's latest keys that were found. All its partners ask for them."""

    @classmethod
    def open(cls, store: Store, run_id: str) -> "RunStore":
        data = store.get(f"{run_id}/{COORDINATOR}/{MANIFEST_FILE}", limits.MANIFEST_BYTES)
        if data is None:
            problem = f"{store.url} has no manifest of at most {limits.MANIFEST_BYTES} bytes for this run"
            raise CannotTell(Check.MANIFEST, problem)
        try:
            run = Run(data)
        except Malformed as error:
            raise CannotTell(Check.MANIFEST, f"the store's manifest is not valid ({error})") from error
        if run.id != run_id:
            raise CannotTell(Check.MANIFEST, "the store's manifest is another run's", expected=run_id, found=run.id)
        return cls(store, run)

    def publish(self, genesis: Weights, files: Mapping[str, bytes]) -> None:
        """The manifest goes last, so that whoever finds it finds the rest."""
        for name, data in files.items():
            self.store.put(self._path(COORDINATOR, "files", name), data)
        self.store.put(self._path(COORDINATOR, _GENESIS), encode_weights(self.run.manifest.tensors, genesis))
        self.store.put(self._path(COORDINATOR, MANIFEST_FILE), self.run.data)

    def files(self) -> dict[str, bytes]:
        """The files that the manifest pins."""
        files, pins = {}, self.run.manifest.files
        keys = {name: self._path(COORDINATOR, "files", name) for name in pins}
        self.store.fetch_ahead({keys[name]: pinned.size for name, pinned in pins.items()})
        for name, pinned in pins.items():
            data = self.store.get(keys[name], pinned.size)
            found = None if data is None else PinnedFile.of(data)
            if data is None or found != pinned:
                problem = f"the store lacks the {name} that the manifest pins"
                raise CannotTell(Check.FILES, problem, expected=pinned.sha256, found=found and found.sha256)
            files[name] = data
        return files

    def genesis(self) -> State:
        layout, expected = self.run.manifest.tensors, self.run.manifest.genesis
        problem = "the store lacks the genesis weights that the manifest pins"
        try:
            weights = decode_weights(
                layout, self.store.get(self._path(COORDINATOR, _GENESIS), file_size(layout)) or b""
            )
        except Malformed as error:
            raise CannotTell(Check.GENESIS, f"{problem} ({error})") from error
        if (found := model_hash(layout, weights)) != expected:
            raise CannotTell(Check.GENESIS, problem, expected=expected, found=found)
        return start(self.run, weights)

    def fetch_ahead(self, *objects: Iterable[Located]) -> None:
        """Start to download what is about to be asked for."""
        if self.store.distant:
            self.store.fetch_ahead(dict(chain(*objects)))

    def record(self, round: int) -> Signed[Record] | None:
        signed = authentic(self.run.ref, Record, self.store.get(*self.record_at(round)), self.run.manifest.coordinator)
        return signed if signed and (signed.message.tally is None) == (self.run.format == 1) else None

    def put_record(self, signed: Signed[Record]) -> None:
        self.store.put(self.record_at(signed.message.round)[0], signed.line())

    def tally(self, round: int) -> bytes | None:
        """Unchecked, and compressed."""
        return self.store.get(*self.tally_at(round))

    def put_tally(self, round: int, frame: bytes) -> None:
        self.store.put(self.tally_at(round)[0], frame)

    def receipt(self, round: int, record: str, terminal: int) -> Signed[Receipt] | None:
        line = self.store.get(*self.receipt_at(round, terminal))
        signed = authentic(self.run.ref, Receipt, line, self.run.address(terminal))
        return signed if signed and signed.message.record == record else None

    def put_receipt(self, round: int, terminal: int, signed: Signed[Receipt]) -> None:
        self.store.put(self.receipt_at(round, terminal)[0], signed.line())

    def receipts(self, round: int) -> bytes | None:
        """All of a round's, as the coordinator has bundled them. Unchecked."""
        return self.store.get(*self.receipts_at(round))

    def put_receipts(self, round: int, bundled: bytes) -> None:
        self.store.put(self.receipts_at(round)[0], bundled)

    def key(self, round: int, terminal: int) -> Signed[Key] | None:
        """The keys that a terminal published in a key round."""
        if not self.has_read_key(round, terminal):
            if (signed := self._key(round, terminal, self.store.get(*self.key_at(round, terminal)))) is None:
                return None
            self._keys[terminal] = signed
        return self._keys[terminal]

    def has_read_key(self, round: int, terminal: int) -> bool:
        return terminal in self._keys and self._keys[terminal].message.round == round

    def key1(self, round: int, parent: str, terminal: int) -> str | None:
        """In format 1, the key that a terminal published for the round after `parent`."""
        signed = authentic(
            self.run.ref, Key1, self.store.get(*self.key_at(round, terminal)), self.run.address(terminal)
        )
        return (
            signed.message.key if signed and (signed.message.round, signed.message.parent) == (round, parent) else None
        )

    def put_key(self, round: int, terminal: int, line: bytes) -> bool:
        """Returns False, and changes nothing, if the terminal has published other keys for this round."""
        return self._put_once(self.key_at(round, terminal), line, partial(self._key, round, terminal))

    def vote(self, round: int, terminal: int) -> bytes | None:
        """Unchecked: whether a bad vote is absent or a fault depends on whether a record commits to it."""
        return self.store.get(*self.vote_at(round, terminal))

    def has_vote(self, round: int, terminal: int) -> bool:
        """Whether there is a file, which is neither downloaded nor checked."""
        return self.store.has(self.vote_at(round, terminal)[0])

    def ballot(self, round: int, parent: str, terminal: int) -> Ballot | None:
        """The vote that a terminal published for the round after `parent`."""
        return self._ballot(round, parent, terminal, self.vote(round, terminal))

    def put_vote(self, round: int, parent: str, terminal: int, data: bytes) -> bool:
        """Returns False, and changes nothing, if the terminal has published another vote for this round."""
        return self._put_once(self.vote_at(round, terminal), data, partial(self._ballot, round, parent, terminal))

    def entry(self, terminal: int, index: int) -> bytes | None:
        """Of a terminal's log. Unchecked."""
        return self.store.get(*self.entry_at(terminal, index))

    def put_entry(self, terminal: int, index: int, entry: bytes) -> None:
        self.store.put(self.entry_at(terminal, index)[0], entry)

    def transcript(self, address: str, hash: str) -> bytes | None:
        key, size = self.transcript_at(address, hash)
        data = self.store.get(key, size)
        return data if data and len(data) == size and sha256(data) == hash else None

    def put_transcript(self, address: str, transcript: bytes) -> None:
        self.store.put(self.transcript_at(address, sha256(transcript))[0], transcript)

    def statements(self, kind: type[M], addresses: Iterable[str], name: str | None = None) -> dict[str, Signed[M]]:
        """What these parties have filed under one `slot`, which for most kinds is the kind's own name."""
        return dict(self._filed(kind, addresses, [name or kind.__name__.lower()]))

    def disputes(self) -> list[tuple[str, Signed[Dispute]]]:
        """Each with the address of its party."""
        return list(self._filed(Dispute, self.run.names, dispute_slots(self.run)))

    def put_statement(self, address: str, signed: Signed[M]) -> None:
        self.store.put(self._path(address, slot(self.run, signed.message)), signed.line())

    def record_at(self, round: int) -> Located:
        limit = limits.MESSAGE_BYTES + limits.RECORD_BYTES_PER_VOTER * len(self.run.manifest.terminals)
        return self._path(COORDINATOR, "records", round), limit

    def tally_at(self, round: int) -> Located:
        return self._path(COORDINATOR, "tallies", round), 3 * self.run.parameters + 128

    def receipts_at(self, round: int) -> Located:
        return self._path(COORDINATOR, "receipts", round), RECEIPT_BYTES * len(self.run.manifest.terminals)

    def receipt_at(self, round: int, terminal: int) -> Located:
        return self._path(self.run.address(terminal), "receipts", round), limits.MESSAGE_BYTES

    def key_at(self, round: int, terminal: int) -> Located:
        limit = limits.MESSAGE_BYTES + limits.KEY_BYTES_PER_PARTNER * len(self.run.partners(terminal))
        return self._path(self.run.address(terminal), "keys", round), limit

    def vote_at(self, round: int, terminal: int) -> Located:
        limit = limits.MESSAGE_BYTES + payload_size(self.run, terminal)
        return self._path(self.run.address(terminal), "votes", round), limit

    def votes_of(self, record: Record) -> Iterator[Located]:
        """A record may name any number, so strangers are passed by."""
        return (self.vote_at(record.round, t) for t in record.voters if t < len(self.run.manifest.terminals))

    def entry_at(self, terminal: int, index: int) -> Located:
        limit = limits.entry_bytes(len(self.run.manifest.terminals), len(self.run.groups[self.run.group_of[terminal]]))
        return self._path(self.run.address(terminal), "inspection", index), limit

    def transcript_at(self, address: str, hash: str) -> Located:
        return self._path(address, "transcripts", hash), 32 * len(self.run.manifest.terminals)

    def _filed(self, kind: type[M], addresses: Iterable[str], names: list[str]) -> Iterator[tuple[str, Signed[M]]]:
        keys = {self._path(address, name): address for address in addresses for name in names}
        self.store.fetch_ahead(dict.fromkeys(keys, limits.MESSAGE_BYTES))
        for key, address in keys.items():
            signed = authentic(self.run.ref, kind, self.store.get(key, limits.MESSAGE_BYTES), address)
            if signed and key == self._path(address, slot(self.run, signed.message)):
                yield address, signed

    def _key(self, round: int, terminal: int, line: bytes | None) -> Signed[Key] | None:
        signed = authentic_key(self.run, line, terminal)
        return signed if signed and signed.message.round == round else None

    def _ballot(self, round: int, parent: str, terminal: int, data: bytes | None) -> Ballot | None:
        try:
            return None if data is None else check_vote(self.run, round, parent, terminal, VoteFile(data))
        except Broken:
            return None

    def _put_once(self, place: Located, data: bytes, is_own: Callable[[bytes | None], object]) -> bool:
        """What its writer has signed is never replaced. What anybody could have put there is."""
        if self.store.put(place[0], data, once=True) or (found := self.store.get(*place)) == data:
            return True
        return not is_own(found) and self.store.put(place[0], data)

    def _path(self, party: str, *parts: str | int) -> str:
        return "/".join((self.run.id, party, *(f"{p:08}" if isinstance(p, int) else p for p in parts)))
