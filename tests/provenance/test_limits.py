"""Stores and models come from other people: what is too large is refused unread."""

import json
import os
import tracemalloc
from contextlib import contextmanager

import pytest
import zstandard

from fedchain.protocol import limits
from tests.support.scripted import outcome


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "check"), [("manifest.json", "manifest"), ("config.json", "files"), ("weights.safetensors", "weights")]
)
def test_a_huge_file_in_a_model(scripted, name, check):
    run = scripted().finish()
    os.truncate(run.model / name, 2**30)
    with little_memory():
        assert outcome(run.verify()) == ("broken", check, None)


@pytest.mark.parametrize(
    ("place", "check"),
    [
        (("coordinator", "manifest.json"), "manifest"),
        (("coordinator", "genesis.safetensors"), "genesis"),
        (("coordinator", "records", 1), "record"),
        ((0, "votes", 1), "vote-file"),
    ],
    ids=str,
)
def test_a_huge_object_a_pipe_or_a_link_in_a_store(scripted, place, check):
    run = scripted(terminals=3).finish()
    path, outside = run.path(*place), run.folder / "outside"
    outside.write_bytes(path.read_bytes())
    os.truncate(path, 2**30)
    with little_memory():
        assert outcome(run.audit())[:2] == ("cannot tell", check)
    for make in (os.mkfifo, lambda path: path.symlink_to(outside)):
        path.unlink()
        make(path)
        assert outcome(run.audit())[:2] == ("cannot tell", check)


def test_a_vote_that_decompresses_to_far_more(scripted):
    run = scripted(votes="open", terminals=1)
    ((vote, _),) = run.ballots().values()
    bomb = zstandard.compress(bytes(2**21), 19)
    run.play({0: (vote, run.vote_file(0, bomb))}).finish()
    with little_memory():
        assert outcome(run.audit()) == ("broken", "vote-payload", 1)


@pytest.mark.parametrize(
    "change",
    [
        {"tensors": [{"name": "w", "shape": [2**20, 2**20]}]},
        {"updates": limits.UPDATES + 1},
        {"terminals": [{"address": f"0x{i:040x}", "name": str(i)} for i in range(limits.TERMINALS + 1)]},
        {"files": {"../../secret.key": {"sha256": "0x" + "00" * 32, "size": 1}}},
        {"files": {"big.bin": {"sha256": "0x" + "00" * 32, "size": 2**40}}},
    ],
    ids=["parameters", "updates", "roster", "path", "file size"],
)
def test_a_manifest_past_the_limits(scripted, change):
    run = scripted().finish()
    text = json.dumps(json.loads(run.run.data) | change, sort_keys=True, separators=(",", ":"))
    (run.model / "manifest.json").write_text(text)
    with little_memory():
        assert outcome(run.verify()) == ("broken", "manifest", None)


def test_a_run_with_too_many_rounds(scripted, monkeypatch):
    run = scripted().finish()
    monkeypatch.setattr(limits, "ROUNDS", 3)
    assert outcome(run.audit())[:2] == ("broken", "length")


def test_a_linked_folder_in_a_store(scripted):
    run = scripted(terminals=3).finish()
    run.path(0, "votes").symlink_to(run.path(0, "votes").rename(run.folder / "outside"))
    assert outcome(run.audit()) == ("cannot tell", "vote-file", 1)
