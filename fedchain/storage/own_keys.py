"""Finding, among this user's keys, those that may act in a run."""

from collections.abc import Collection

from fedchain.errors import InputError
from fedchain.protocol.run import Run
from fedchain.protocol.signing import Signer
from fedchain.storage.keys import read_key
from fedchain.storage.nodes import Access


def own_signers(run: Run, access: Access, eligible: Collection[str], role: str) -> list[Signer]:
    """This user's keys that are among `eligible`: `key=`, the home's own, or a simulated run's."""
    if access.key and access.signer.address in eligible:
        return [access.signer]
    held = access.home.simulated_signers(run.id)
    if not held and access.home.identity_file.exists():
        held = [read_key(access.home.identity_file)]
    if found := [signer for signer in held if signer.address in eligible]:
        return found
    raise InputError(
        f"Only {role} can do this, and the home {access.home.path} has no such key. "
        "Name the home in which you ran `fedchain keygen` with `home=`, or the key with `key=`."
    )


def own_signer(run: Run, access: Access, eligible: Collection[str], role: str) -> Signer:
    signer, *others = own_signers(run, access, eligible, role)
    if others:
        raise InputError(
            f"This home has several parties' keys. Choose one, as in `party={run.names[signer.address]!r}`."
        )
    return signer
