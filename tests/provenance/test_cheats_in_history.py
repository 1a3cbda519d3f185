"""Cheats in the order of rounds, and what is withheld from a store."""

import shutil
from dataclasses import replace

import pytest

from fedchain.errors import Unavailable
from fedchain.ledger.registry import Registry
from fedchain.protocol.encoding import ZERO_HASH
from fedchain.protocol.messages import sign
from fedchain.protocol.signing import Signer
from tests.support.scripted import outcome


def test_a_cohort_other_than_the_drawn_one(scripted):
    run = scripted().play()
    others = sorted(set(range(10)) - set(run.drawn))
    assert outcome(run.play(run.ballots(others)).finish().audit()) == ("broken", "draw", 2)


def test_a_resting_group_drawn_all_the_same(scripted):
    run = scripted(terminals=10, cohort=10)
    run.play(run.ballots(range(5)))
    assert run.drawn == [0, 1, 2, 3, 4]
    assert outcome(run.play(run.ballots(range(10))).finish().audit()) == ("broken", "draw", 2)


def test_a_skipped_round(scripted):
    run = scripted().play()
    run.state = replace(run.state, round=2)
    report = run.finish().audit()
    assert outcome(report) == ("broken", "order", 2)
    assert (report.finding.expected, report.finding.found) == ("2", "3")
    run.path("coordinator", "records", 3).rename(run.path("coordinator", "records", 2))
    assert outcome(run.audit()) == ("broken", "order", 2), "wherever the record is filed"


def test_reordered_rounds(scripted):
    run = scripted(cohort=10)
    rewind, first = run.branch(), run.ballots()
    second = run.play(first).ballots()
    rewind()
    assert outcome(run.play(second).play(first).finish().audit()) == ("broken", "vote-context", 1)


def test_a_rewritten_round(scripted):
    run = scripted().play()
    rewind = run.branch()
    run.finish()
    rewind()
    run.play()  # another round 2, whole and well signed, under the old round 3
    assert outcome(run.audit()) == ("broken", "order", 3)


def test_a_store_that_differs_from_the_chain(scripted, monkeypatch):
    run = scripted().play()
    rewind = run.branch()
    anchored = run.finish().anchors[1]
    rewind()
    report = run.play_out().audit()
    assert outcome(report) == ("broken", "anchors", 2)
    assert (report.finding.expected, report.finding.found) == (run.anchors[1].model, anchored.model)

    def pruned(*_):
        raise Unavailable("No logs.", "")

    monkeypatch.setattr(Registry, "anchors", pruned)
    assert outcome(run.audit()) == ("broken", "anchors", None)


def test_a_shorter_store_that_differs_from_the_chain(scripted):
    run = scripted()
    rewind = run.branch()
    run.finish()
    rewind()
    run.store = run.new_store("shorter")
    assert outcome(run.play().audit()) == ("broken", "anchors", 1)


@pytest.mark.parametrize("lie", [{"voters": 9}, {"step": 1}, {"model": ZERO_HASH}, {"record": ZERO_HASH}], ids=str)
def test_false_metadata_on_the_chain(scripted, lie):
    run = scripted().play_out()
    run.anchors[2] = replace(run.anchors[2], **lie)
    report = run.finalise().audit()
    assert outcome(report) == ("broken", "anchors", 3)
    assert next(iter(lie)) in report.finding.problem


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        (("coordinator", "manifest.json"), ("manifest", None)),
        (("coordinator", "files", "catalogue.json"), ("files", None)),
        (("coordinator", "genesis.safetensors"), ("genesis", None)),
        (("coordinator", "records", 2), ("record", 2)),
        (("coordinator", "records", 4), ("record", 4)),
        ((3, "votes", 3), ("vote-file", 3)),
        ((3, "keys", 1), ("group-keys", 1)),
        ((3, "inspection", 0), ("inspection", None)),
        ((3, "inspection", 1), ("inspection", None)),
        ((3, "witness"), ("inspection", None)),
    ],
    ids=str,
)
def test_what_is_withheld_or_damaged_gives_cannot_tell(scripted, place, expected):
    run = scripted(cohort=10).finish()
    path = run.path(*place)
    data = path.read_bytes()
    path.write_bytes(data[:-3] + bytes([data[-3] ^ 1]) + data[-2:])
    assert outcome(run.audit()) == ("cannot tell", *expected)
    path.unlink()
    assert outcome(run.audit()) == ("cannot tell", *expected)


def test_another_runs_manifest_in_the_store(scripted):
    run, other = scripted().finish(), scripted()
    run.path("coordinator", "manifest.json").write_bytes(other.run.data)
    assert outcome(run.audit()) == ("cannot tell", "manifest", None)


def test_what_anyone_could_have_written_is_not_the_coordinators_fault(scripted):
    run = scripted().finish()
    run.store.put_record(sign(run.run.ref, Signer(), run.records[1].message))
    assert outcome(run.audit()) == ("cannot tell", "record", 2)
    shutil.copy(run.path("coordinator", "records", 4), run.path("coordinator", "records", 2))
    assert outcome(run.audit()) == ("cannot tell", "record", 2)


def test_another_runs_record_is_not_the_coordinators_fault(scripted):
    run, other = scripted().finish(), scripted().finish()
    shutil.copy(other.path("coordinator", "records", 2), run.path("coordinator", "records", 2))
    assert outcome(run.audit()) == ("cannot tell", "record", 2)


def test_an_unfinished_run_is_sound_so_far(scripted):
    run = scripted().play().anchor().play()
    report = run.audit()
    assert outcome(report) == ("cannot tell", "length", None)
    assert (report.rounds, report.checks["anchors"], report.checks["model-hash"]) == (2, "holds", "holds")
    assert outcome(run.play_out().anchor().audit()) == ("cannot tell", "final", None)
