"""A user's home: keys, the runs that they trust, their nodes, and the embedded chain."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from fedchain.errors import InputError
from fedchain.files import StrPath, write_private
from fedchain.protocol.encoding import Malformed, from_hex, to_hex
from fedchain.protocol.manifest import MANIFEST_FILE
from fedchain.protocol.messages import M, Signed, authentic, parse, sign
from fedchain.protocol.run import Run
from fedchain.protocol.signing import Signer
from fedchain.storage.journal import Journal
from fedchain.storage.keys import create_key, read_key

T = TypeVar("T")


class Home:
    """Nothing is created until something is saved, so reading commands leave no trace."""

    def __init__(self, path: StrPath | None = None) -> None:
        self.path = Path(path or os.environ.get("FEDCHAIN_HOME") or ".fedchain").expanduser().absolute()
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"The home {self.path} is a file. Name a folder with `home=`.")
        self.chain_file = self.path / "chain.sqlite"
        self.outbox = self.path / "outbox"
        self.account_file = self.path / "keys" / "account.key"
        """Pays for transactions when no `key=` is given."""
        self.identity_file = self.path / "keys" / "identity.key"
        """Signs as a member or a witness."""

    def create(self) -> None:
        """A home is often made inside a project's folder, where its keys must not be committed."""
        if not self.path.exists() or not any(self.path.iterdir()):
            write_private(self.path / ".gitignore", b"*\n")

    def recall(self, name: str, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode((self.path / f"{name}.json").read_bytes(), type=kind)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise self._damaged(f"{name}.json") from error

    def remember(self, name: str, value: object) -> None:
        self.create()
        write_private(self.path / f"{name}.json", msgspec.json.encode(value))

    def account(self) -> Signer:
        self.create()
        create_key(self.account_file)
        return read_key(self.account_file)

    def trust(self, run: Run, simulated: Sequence[Signer] = ()) -> None:
        """Add a run that this user opened or joined, with the keys of the terminals that it simulates."""
        if simulated:
            self.remember(f"runs/{run.id}/keys", [to_hex(signer.secret) for signer in simulated])
        self.create()
        write_private(self._run_folder(run.id) / MANIFEST_FILE, run.data)

    def trusted(self, run_id: str) -> Run | None:
        try:
            run = Run((self._run_folder(run_id) / MANIFEST_FILE).read_bytes())
        except FileNotFoundError:
            return None
        except Malformed:
            run = None
        if run is None or run.id != run_id:
            raise self._damaged(f"runs/{run_id}/{MANIFEST_FILE}")
        return run

    def run_ids(self) -> list[str]:
        """Oldest first."""
        manifests = self.path.glob(f"runs/0x*/{MANIFEST_FILE}")
        return [path.parent.name for path in sorted(manifests, key=lambda path: path.stat().st_mtime_ns)]

    def simulated_signers(self, run_id: str) -> list[Signer]:
        return [Signer(from_hex(secret)) for secret in self.recall(f"runs/{run_id}/keys", list[str]) or ()]

    def journal(self, run: Run, role: str) -> Journal:
        return Journal(self._run_folder(run.id) / f"{role}.sqlite", durable=not run.manifest.simulated)

    def sign_once(self, run: Run, signer: Signer, message: M) -> Signed[M]:
        """Sign a statement and save it. If the signer has made one of this kind, that one is returned."""
        path = self.statement_file(run, type(message), signer.address)
        self.create()
        write_private(path, sign(run.ref, signer, message).line(), once=True)
        return parse(type(message), path.read_bytes())

    def statements(self, run: Run, kind: type[M]) -> dict[str, Signed[M]]:
        """What `sign_once` has saved, by address."""
        found = {}
        for path in self._run_folder(run.id).glob(self.statement_file(run, kind, "*").name):
            address = path.stem.partition("-")[2]
            signed = authentic(run.ref, kind, path.read_bytes(), address)
            if signed is None:
                raise self._damaged(str(path.relative_to(self.path)))
            found[address] = signed
        return found

    def statement_file(self, run: Run, kind: type[M], address: str) -> Path:
        return self._run_folder(run.id) / f"{kind.__name__.lower()}-{address}.json"

    def _run_folder(self, run_id: str) -> Path:
        return self.path / "runs" / run_id

    def _damaged(self, name: str) -> InputError:
        return InputError(f"{self.path / name} is damaged. Restore it from a backup of the home.")
