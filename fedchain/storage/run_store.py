"""One run's objects in a store. Keys are `run/party/...`, so that each has one writer."""

import re
from collections.abc import Iterable, Mapping

from fedchain.protocol import limits
from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.encoding import Malformed
from fedchain.protocol.manifest import MANIFEST_FILE, PinnedFile
from fedchain.protocol.messages import Key, M, Record, Signed, authentic
from fedchain.protocol.replay import State, start
from fedchain.protocol.run import COORDINATOR, Run
from fedchain.protocol.tally import Ballot, VoteFile, check_vote, payload_size
from fedchain.protocol.votes import Tally, Votes, decode_tally, encode_tally
from fedchain.protocol.weights import Weights, decode_weights, encode_weights, file_size, model_hash
from fedchain.storage.store import Store

_GENESIS = "genesis.safetensors"
_Turns = Iterable[tuple[int, int]]
"""Pairs of a round and a terminal."""


def run_ids(store: Store) -> list[str]:
    return [name for name in store.folders() if re.fullmatch("0x[0-9a-f]{64}", name)]


class RunStore:
    """Readers get only what is authentic: a badly signed or oversized object counts as absent."""

    def __init__(self, store: Store, run: Run) -> None:
        self.store = store
        self.run = run
        self._keys: dict[int, tuple[int, str, str]] = {}
        """Each terminal's latest key that was found, with its round and parent. All its partners ask for it."""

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

    def fetch_ahead(self, *, records: Iterable[int] = (), keys: _Turns = (), votes: _Turns = ()) -> None:
        """Start to download what is about to be asked for. A record may name any number, so strangers are passed by."""
        if self.store.distant:
            known, places = len(self.run.manifest.terminals), list(map(self._record_at, records))
            places += [self._key_at(r, t) for r, t in keys if t < known and self._keys.get(t, (0,))[0] != r]
            self.store.fetch_ahead(dict(places + [self._vote_at(r, t) for r, t in votes if t < known]))

    def record(self, round: int) -> Signed[Record] | None:
        line = self.store.get(*self._record_at(round))
        return authentic(self.run.ref, Record, line, self.run.manifest.coordinator)

    def put_record(self, signed: Signed[Record]) -> None:
        self.store.put(self._record_at(signed.message.round)[0], signed.line())

    def tally(self, record: Record) -> Votes | Tally | None:
        """Unsigned: the record's model hash is what shows that it is the coordinator's."""
        data = self.store.get(self._path(COORDINATOR, "tallies", record.round), 3 * self.run.parameters + 128)
        try:
            return decode_tally(data or b"", self.run.parameters, len(record.voters))
        except Malformed:
            return None

    def put_tally(self, record: Record, tally: Votes | Tally) -> None:
        self.store.put(self._path(COORDINATOR, "tallies", record.round), encode_tally(tally, len(record.voters)))

    def key(self, round: int, parent: str, terminal: int) -> str | None:
        """The X25519 key that a terminal published for the round after `parent`."""
        if (known := self._keys.get(terminal)) and known[:2] == (round, parent):
            return known[2]
        line = self.store.get(*self._key_at(round, terminal))
        signed = authentic(self.run.ref, Key, line, self.run.address(terminal))
        if signed is None or (signed.message.round, signed.message.parent) != (round, parent):
            return None
        self._keys[terminal] = (round, parent, signed.message.key)
        return signed.message.key

    def put_key(self, round: int, terminal: int, line: bytes) -> None:
        self.store.put(self._key_at(round, terminal)[0], line)

    def vote(self, round: int, terminal: int) -> bytes | None:
        """Unchecked: whether a bad vote is absent or a fault depends on whether a record commits to it."""
        return self.store.get(*self._vote_at(round, terminal))

    def has_vote(self, round: int, terminal: int) -> bool:
        """Whether there is a file, which is neither downloaded nor checked."""
        return self.store.has(self._vote_at(round, terminal)[0])

    def ballot(self, round: int, parent: str, terminal: int) -> Ballot | None:
        """The vote that a terminal published for the round after `parent`."""
        data = self.vote(round, terminal)
        try:
            return None if data is None else check_vote(self.run, round, parent, terminal, VoteFile(data))
        except Broken:
            return None

    def put_vote(self, round: int, terminal: int, data: bytes) -> None:
        self.store.put(self._vote_at(round, terminal)[0], data)

    def statements(self, kind: type[M], addresses: Iterable[str]) -> dict[str, Signed[M]]:
        """The witness statements, disputes or revocations of these parties, who each make one at most."""
        found, keys = {}, {address: self._path(address, kind.__name__.lower()) for address in addresses}
        self.store.fetch_ahead(dict.fromkeys(keys.values(), limits.MESSAGE_BYTES))
        for address, key in keys.items():
            line = self.store.get(key, limits.MESSAGE_BYTES)
            if signed := authentic(self.run.ref, kind, line, address):
                found[address] = signed
        return found

    def put_statement(self, address: str, signed: Signed[M]) -> None:
        self.store.put(self._path(address, type(signed.message).__name__.lower()), signed.line())

    def _record_at(self, round: int) -> tuple[str, int]:
        """Each of these three gives an object's place in the store, and the limit on its size."""
        limit = limits.MESSAGE_BYTES + limits.RECORD_BYTES_PER_VOTER * len(self.run.manifest.terminals)
        return self._path(COORDINATOR, "records", round), limit

    def _key_at(self, round: int, terminal: int) -> tuple[str, int]:
        return self._path(self.run.address(terminal), "keys", round), limits.MESSAGE_BYTES

    def _vote_at(self, round: int, terminal: int) -> tuple[str, int]:
        limit = limits.MESSAGE_BYTES + payload_size(self.run, terminal)
        return self._path(self.run.address(terminal), "votes", round), limit

    def _path(self, party: str, *parts: str | int) -> str:
        return "/".join((self.run.id, party, *(f"{p:08}" if isinstance(p, int) else p for p in parts)))
