"""Cheats in arithmetic and votes. Each run is anchored and finalised, so only the audit's replay can object."""

from dataclasses import replace

import numpy as np
import pytest
import zstandard
from msgspec.structs import replace as edit

from fedchain.protocol.encoding import ZERO_HASH, from_hex, to_hex
from fedchain.protocol.messages import Vote, parse
from fedchain.protocol.run import RunRef
from fedchain.protocol.signing import CURVE_ORDER, Signer
from fedchain.protocol.tally import VoteFile
from fedchain.protocol.votes import encode_open
from fedchain.protocol.weights import encode_weights
from tests.support.scripted import LAYOUT, PARAMETERS, outcome, small_genesis

ONE_COORDINATE = np.eye(PARAMETERS, dtype=np.int32)[17]
both_modes = pytest.mark.parametrize("votes", ["masked", "open"])


def with_file(run, change):
    """This round's ballots, with the first terminal's file replaced by `change(terminal, file)`."""
    ballots = run.ballots()
    terminal = run.drawn[0]
    vote, file = ballots[terminal]
    return ballots | {terminal: (vote, change(terminal, file))}


def resigned(run, payload=None, **fields):
    def change(terminal, file):
        own = VoteFile(file)
        keys = parse(Vote, own.line).message.keys
        return run.vote_file(terminal, (payload or bytes)(bytes(own.payload)), **{"keys": keys} | fields)

    return with_file(run, change)


def test_one_wrong_coordinate(scripted):
    run = scripted().play().play(nudge=ONE_COORDINATE).finish()
    report = run.audit()
    assert outcome(report) == ("broken", "model-hash", 2)
    assert (report.finding.party, report.finding.found) == ("coordinator", run.records[1].message.model)
    assert report.finding.expected not in (None, report.finding.found)
    assert report.checks["anchors"] == "cannot tell"


def test_wrong_step(scripted):
    run = scripted().play()
    rewind, ballots = run.branch(), run.ballots()
    step = run.play(ballots).records[-1].message.step
    rewind()
    run.play(ballots, step=step + 1, nudge=-sum(vote.astype(int) for vote, _ in ballots.values()))
    report = run.finish().audit()
    assert outcome(report) == ("broken", "step", 2)
    assert (report.finding.expected, report.finding.found) == (str(step), str(step + 1))


def test_a_record_that_names_another_tally(scripted):
    assert outcome(scripted().play(tally="0x" + "ab" * 32).finish().audit()) == ("broken", "tally", 1)


def test_a_void_round_that_moves_the_weights(scripted):
    assert outcome(scripted().play({}, nudge=ONE_COORDINATE).finish().audit()) == ("broken", "model-hash", 1)


def test_a_bad_round_undone_later(scripted):
    run = scripted().play(nudge=ONE_COORDINATE).play(nudge=-ONE_COORDINATE).finish()
    assert outcome(run.audit()) == ("broken", "model-hash", 1)


def test_other_genesis_weights(scripted):
    run = scripted()
    run.state = replace(run.state, weights=small_genesis(seed=1).weights)
    assert outcome(run.finish().audit()) == ("broken", "model-hash", 1)
    run.path("coordinator", "genesis.safetensors").write_bytes(encode_weights(LAYOUT, small_genesis(seed=1).weights))
    assert outcome(run.audit(home=run.member_home(0), run=str(run.run.ref))) == ("cannot tell", "genesis", None)


def test_stopping_early(scripted):
    report = scripted().play().play().finalise().audit()
    assert outcome(report) == ("broken", "length", 2)
    assert (report.finding.expected, report.finding.found) == ("4", "2")


def test_finalising_early_with_a_whole_store(scripted):
    assert outcome(scripted().play().finalise().play_out().audit()) == ("broken", "length", 1)


def test_going_on_after_the_last_update(scripted):
    assert outcome(scripted().play_out().finalise().play().audit()) == ("broken", "length", 5)


def test_anchoring_a_hidden_round_after_the_last_update(scripted):
    run = scripted().play_out().play().finalise()
    run.path("coordinator", "records", 5).unlink()
    assert outcome(run.audit()) == ("broken", "length", 5)


@both_modes
def test_a_forged_vote(scripted, votes):
    run = scripted(votes=votes)
    victim = run.drawn[0]
    report = run.play(resigned(run, signer=run.coordinator)).finish().audit()
    assert outcome(report) == ("broken", "vote-signature", 1)
    assert (report.finding.party, report.finding.found) == ("coordinator", run.coordinator.address)
    assert run.run.name(victim) in report.finding.problem


def test_a_vote_that_is_no_message(scripted):
    run = scripted()
    assert outcome(run.play(with_file(run, lambda *_: b"junk")).finish().audit()) == ("broken", "vote-signature", 1)


def test_a_vote_counted_twice(scripted):
    run = scripted(votes="open")
    assert outcome(run.play(counted=[run.drawn[0], *run.drawn]).finish().audit()) == ("broken", "draw", 1)


def test_a_vote_copied_to_another_terminal(scripted):
    run = scripted(votes="open")
    ballots, (first, second, *_) = run.ballots(), run.drawn
    assert outcome(run.play(ballots | {second: ballots[first]}).finish().audit()) == ("broken", "vote-signature", 1)


def test_more_voters_than_vote_hashes(scripted):
    assert outcome(scripted().play(votes=()).finish().audit()) == ("broken", "draw", 1)


def test_an_altered_vote(scripted):
    run = scripted(votes="open")
    ballots, terminal = run.ballots(), run.drawn[0]
    vote, file = ballots[terminal]
    ballots[terminal] = -vote, VoteFile(file).line + encode_open(-vote)
    assert outcome(run.play(ballots).finish().audit()) == ("broken", "vote-payload", 1)


@pytest.mark.parametrize(
    "field", [{"round": 1}, {"run": ZERO_HASH}, {"parent": ZERO_HASH}], ids=lambda f: next(iter(f))
)
def test_a_vote_from_another_round_run_or_parent(scripted, field):
    run = scripted().play()
    assert outcome(run.play(run.ballots(**field)).finish().audit()) == ("broken", "vote-context", 2)


def test_a_vote_from_another_chain(scripted):
    run = scripted()
    elsewhere = RunRef(1, run.run.ref.registry, run.run.id)
    assert outcome(run.play(run.ballots(domain=elsewhere)).finish().audit()) == ("broken", "vote-signature", 1)


def test_a_vote_from_an_undrawn_terminal(scripted):
    run = scripted(votes="open")
    undrawn = min(set(range(10)) - set(run.drawn))
    assert outcome(run.play(run.ballots([*run.drawn, undrawn])).finish().audit()) == ("broken", "draw", 1)


def test_a_vote_from_an_unknown_terminal(scripted):
    run = scripted(votes="open")
    assert outcome(run.play(voters=(*run.drawn[:-1], 10)).finish().audit()) == ("broken", "draw", 1)
    run = scripted(votes="open")
    assert outcome(run.play(resigned(run, signer=Signer())).finish().audit()) == ("broken", "vote-signature", 1)


def test_a_partial_group(scripted):
    run = scripted()
    assert outcome(run.play(counted=run.drawn[1:]).finish().audit()) == ("broken", "whole-groups", 1)


@both_modes
def test_a_vote_that_names_other_keys(scripted, votes):
    run = scripted(votes=votes)
    assert outcome(run.play(resigned(run, keys="0x" + "ab" * 32)).finish().audit()) == ("broken", "group-keys", 1)


def test_an_illegal_open_vote(scripted):
    run = scripted(votes="open")
    minus_two = zstandard.compress(b"\x02" + bytes(11))
    assert outcome(run.play(resigned(run, lambda _: minus_two)).finish().audit()) == ("broken", "vote-payload", 1)


def test_an_illegal_group_sum_that_is_counted(scripted):
    run = scripted()
    shifted = resigned(run, lambda payload: bytes((byte + 0x88) % 256 for byte in payload))
    report = run.play(shifted).finish().audit()
    assert (outcome(report), report.finding.party) == (("broken", "group-sum", 1), "coordinator")


@both_modes
def test_trailing_bytes(scripted, votes):
    run = scripted(votes=votes)
    added = with_file(run, lambda _, file: file + b"\0")
    assert outcome(run.play(added).finish().audit()) == ("broken", "vote-payload", 1)
    run = scripted(votes=votes)
    signed_too = resigned(run, lambda payload: payload + b"\0")
    assert outcome(run.play(signed_too).finish().audit()) == ("broken", "vote-payload", 1)


def test_a_malleated_signature(scripted):
    def malleate(_, file):
        own = VoteFile(file)
        signed = parse(Vote, own.line)
        raw = from_hex(signed.signature)
        twin = raw[:32] + (CURVE_ORDER - int.from_bytes(raw[32:64])).to_bytes(32) + bytes([55 - raw[64]])
        return edit(signed, signature=to_hex(twin)).line() + own.payload

    run = scripted()
    assert outcome(run.play(with_file(run, malleate)).finish().audit()) == ("broken", "vote-signature", 1)


def test_withholding_one_vote_does_not_hide_a_bad_one(scripted):
    run = scripted(votes="open")
    ballots, (first, *_, last) = run.ballots(), run.drawn
    run.play(ballots | run.ballots([last], signer=run.coordinator)).finish()
    run.path(first, "votes", 1).unlink()
    assert outcome(run.audit()) == ("broken", "vote-signature", 1)


@pytest.mark.parametrize(
    ("fault", "check"), [({"payload": lambda p: p + b"\0"}, "vote-payload"), ({"keys": ZERO_HASH}, "group-keys")]
)
def test_withholding_a_partners_vote_does_not_hide_a_bad_one(scripted, fault, check):
    run = scripted()
    partner = run.drawn[-1]
    run.play(resigned(run, **fault)).finish().path(partner, "votes", 1).unlink()
    assert outcome(run.audit()) == ("broken", check, 1)
