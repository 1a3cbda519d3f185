"""The weights that a new run starts from: a finished run's model, or a stranded run's last anchored round."""

import os
from pathlib import Path

from fedchain.context import Context
from fedchain.errors import InputError
from fedchain.files import StrPath
from fedchain.progress import notices
from fedchain.protocol.checks import CannotTell, Check
from fedchain.protocol.manifest import Parent
from fedchain.protocol.run import RunRef
from fedchain.protocol.weights import model_hash
from fedchain.provenance.audit import UNFINISHED, audit, find_run
from fedchain.provenance.settlement import require_unconvicted
from fedchain.provenance.verify import VerifiedModel, load_verified
from fedchain.storage.model_folder import is_model_folder, read_run
from fedchain.storage.run_store import RunStore
from fedchain.storage.store import Store


def load_parent(parent: StrPath, context: Context, store: StrPath | None = None) -> VerifiedModel:
    """`parent` is a model folder, a store that holds one trusted run, or a run. The rest are the child's."""
    text, home = os.fspath(parent), context.home
    if is_model_folder(Path(text)):
        return load_verified(Path(text), context.toward(read_run(Path(text)).ref))
    if Path(text).exists() or "://" in text or ":" not in text:
        ref, objects = None, Store(text)
    else:
        ref = RunRef.parse(text)
        objects = context.store_of(ref, home.store_url(ref.id).read() or store)
    audited = audit(objects, context.toward(ref or RunStore.open(objects, find_run(objects, home, None)).run.ref), ref)
    try:
        replayed = audited.require_all_but(*UNFINISHED)
    except CannotTell as finding:
        if finding.check is Check.DISPUTES:
            finding.remedy = "Settle that first, with an audit of its store, and if need be `accept_disputes=`."
        raise
    assert replayed.anchored is not None
    updates, planned = replayed.anchored.updates, replayed.store.run.manifest.updates
    if not updates:
        raise InputError(
            "The chain holds no update of the parent, so its weights are still random. "
            "Go on with that run first, or leave out `parent=`."
        )
    if updates < planned:
        notices.info(
            "The parent is unfinished: starting from its update %d of %d, the last anchored.", updates, planned
        )
    require_unconvicted(home, replayed.store.run)
    return VerifiedModel(replayed.store.run, replayed.anchored.weights, replayed.store.files(), audited)


def lineage(parent: VerifiedModel | None) -> Parent | None:
    if parent is None:
        return None
    return Parent(str(parent.run.ref), model_hash(parent.run.manifest.tensors, parent.weights))
