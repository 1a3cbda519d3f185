"""The weights that a new run starts from: a finished run's model, or a stranded run's last anchored round."""

import os
from pathlib import Path

from fedchain.api.checking import store_of
from fedchain.files import StrPath
from fedchain.protocol.checks import Check
from fedchain.protocol.manifest import Parent
from fedchain.protocol.run import RunRef
from fedchain.protocol.weights import model_hash
from fedchain.provenance.audit import UNFINISHED, Auditor, find_run
from fedchain.provenance.convictions import require_unconvicted
from fedchain.provenance.verify import VerifiedModel, load_verified
from fedchain.storage.model_folder import is_model_folder, read_run
from fedchain.storage.nodes import Access
from fedchain.storage.run_store import RunStore
from fedchain.storage.store import Store


def load_parent(parent: StrPath, access: Access, store: StrPath | None = None) -> VerifiedModel:
    """`parent` is a model folder, a store that holds one trusted run, or a run. The rest are the child's."""
    text, home = os.fspath(parent), access.home
    if is_model_folder(Path(text)):
        return load_verified(Path(text), access.toward(read_run(Path(text)).ref))
    if Path(text).exists() or "://" in text or ":" not in text:
        ref, objects = None, Store(text)
    else:
        ref = RunRef.parse(text)
        objects = store_of(home, ref, home.recall(f"runs/{ref.id}/store", str) or store)
    auditor = Auditor(access.toward(ref or RunStore.open(objects, find_run(objects, home, None)).run.ref))
    judgement = auditor.audit(objects, ref)
    if finding := auditor.checklist.finding(*UNFINISHED):
        if finding.check is Check.DISPUTES:
            finding.remedy = "Settle that first, with an audit of its store, and if need be `accept_disputes=`."
        raise finding
    assert auditor.store is not None
    assert auditor.anchored is not None
    require_unconvicted(home, auditor.store.run)
    return VerifiedModel(auditor.store.run, auditor.anchored.weights, auditor.store.files(), judgement)


def lineage(parent: VerifiedModel | None) -> Parent | None:
    if parent is None:
        return None
    return Parent(str(parent.run.ref), model_hash(parent.run.manifest.tensors, parent.weights))
