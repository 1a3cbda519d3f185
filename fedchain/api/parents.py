"""The weights that a new run starts from: a finished run's model, or a stranded run's last anchored round."""

import os
from pathlib import Path

from fedchain.api.checking import store_of
from fedchain.files import StrPath
from fedchain.protocol.manifest import Parent
from fedchain.protocol.run import RunRef
from fedchain.protocol.weights import model_hash
from fedchain.provenance.audit import UNFINISHED, Auditor
from fedchain.provenance.convictions import require_unconvicted
from fedchain.provenance.verify import VerifiedModel, load_verified
from fedchain.storage.home import Home
from fedchain.storage.model_folder import is_model_folder
from fedchain.storage.nodes import Access
from fedchain.storage.store import Store


def load_parent(parent: StrPath, home: Home, store: StrPath | None = None) -> VerifiedModel:
    """`parent` is a model folder, a store that holds one trusted run, or a run.

    The home's node for the parent is used, which need not be the new run's.
    """
    text, access = os.fspath(parent), Access(home)
    if is_model_folder(Path(text)):
        return load_verified(Path(text), access)
    if Path(text).exists() or "://" in text or ":" not in text:
        ref, objects = None, Store(text)
    else:
        ref = RunRef.parse(text)
        objects = store_of(home, ref, home.recall(f"runs/{ref.id}/store", str) or store)
    auditor = Auditor(access)
    judgement = auditor.audit(objects, ref)
    if finding := auditor.checklist.finding(*UNFINISHED):
        raise finding
    assert auditor.store is not None
    assert auditor.anchored is not None
    require_unconvicted(home, auditor.store.run)
    return VerifiedModel(auditor.store.run, auditor.anchored.weights, auditor.store.files(), judgement)


def lineage(parent: VerifiedModel | None) -> Parent | None:
    if parent is None:
        return None
    return Parent(str(parent.run.ref), model_hash(parent.run.manifest.tensors, parent.weights))
