"""A terminal against partners and a coordinator that the test plays."""

import json
from pathlib import Path

import numpy as np
import pytest

from fedchain.federation.ballot_box import BallotBox
from fedchain.federation.terminal import Terminal
from fedchain.protocol.encoding import ZERO_HASH
from fedchain.protocol.messages import Key, sign
from fedchain.protocol.replay import start
from fedchain.protocol.signing import Signer
from fedchain.storage.journal import Journal
from fedchain.storage.run_store import RunStore
from fedchain.storage.store import Store
from tests.support.commands import contents
from tests.support.scripted import offline_run, small_genesis


def plus_ones(turn):
    return np.ones(turn.weights.size, np.int8), turn.memory + b"spent"


@pytest.fixture
def group(tmp_path):
    run, signers, _ = offline_run(terminals=3)
    store = RunStore(Store(tmp_path / "store", create=True), run)
    with Journal(tmp_path / "notes.sqlite", durable=True) as journal:
        terminals = [Terminal(store, journal, i, signers[i], plus_ones) for i in range(3)]
        yield store, journal, signers, terminals, start(run, small_genesis().weights)


def test_nothing_is_voted_or_spent_until_every_partner_has_a_key(group, tmp_path):
    store, journal, _, terminals, state = group
    terminals[0].offer_key(state)
    terminals[1].offer_key(state)
    assert terminals[0].vote(state) == [2]
    assert (store.vote(1, 0), journal.get("0/memory")) == (None, None)
    terminals[2].offer_key(state)
    secret = json.loads(journal.get("0/turn"))["secret"].encode()
    assert terminals[0].vote(state) == []
    assert journal.get("0/memory") == b"spent"
    assert not any(secret in data for data in contents(tmp_path).values())


@pytest.mark.parametrize("fault", ["another signer", "another parent", "another round", "low order"])
def test_a_terminal_masks_with_no_key_but_its_partners_own(group, fault):
    store, _, signers, terminals, state = group
    key = ZERO_HASH if fault == "low order" else "0x" + "42" * 32
    message = Key(
        store.run.id, 1 + (fault == "another round"), ZERO_HASH if fault == "another parent" else state.record, key
    )
    store.put_key(1, 2, sign(store.run.ref, Signer() if fault == "another signer" else signers[2], message).line())
    for terminal in terminals[:2]:
        terminal.offer_key(state)
    terminals[0].vote(state)
    assert store.vote(1, 0) is None


@pytest.mark.parametrize("home", ["lost", "restored"])
def test_a_terminal_without_its_latest_notes_does_not_sign_or_mask_again(group, tmp_path, home):
    store, notes, signers, terminals, state = group
    for terminal in terminals:
        terminal.offer_key(state)
    backup = notes.get("0/turn") if home == "restored" else None
    terminals[0].vote(state)
    before = contents(Path(store.store.url))
    with Journal(tmp_path / "new.sqlite", durable=False) as journal:
        journal.save({"0/turn": backup})
        again = Terminal(store, journal, 0, signers[0], lambda turn: (np.zeros(turn.weights.size, np.int8), b""))
        again.offer_key(state)
        again.vote(state)
    assert contents(Path(store.store.url)) == before


def test_the_coordinator_waits_out_a_forged_vote_and_counts_the_real_one(group):
    store, _, _, terminals, state = group
    for terminal in terminals:
        terminal.offer_key(state)
    for terminal in terminals[:2]:
        terminal.vote(state)
    store.put_vote(1, 2, store.vote(1, 1))
    box = BallotBox(store, state)
    assert (box.collect(), box.count.hashes) == (False, {})
    terminals[2].vote(state)
    assert box.collect()
    assert box.count.tally.tolist() == [3] * store.run.parameters


def test_a_group_with_an_illegal_sum_is_left_out(group):
    store, journal, signers, terminals, state = group
    terminals[2] = Terminal(store, journal, 2, signers[2], lambda turn: (np.full(turn.weights.size, 3, np.int8), b""))
    for terminal in terminals:
        terminal.offer_key(state)
    for terminal in terminals:
        terminal.vote(state)
    box = BallotBox(store, state)
    assert (box.collect(), box.count.hashes) == (True, {})
