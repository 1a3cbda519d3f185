"""A terminal against partners and a coordinator that the test plays."""

from pathlib import Path

import numpy as np
import pytest

from fedchain.federation.attendance import Attendance
from fedchain.federation.ballot_box import BallotBox
from fedchain.federation.keyring import Keyring
from fedchain.federation.own_votes import PRIVATE_NOTES, OwnVotes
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


def offer(terminals, state):
    for terminal in terminals:
        terminal.offer_keys(state)


def test_nothing_is_voted_or_spent_until_every_partner_has_a_key_and_the_last_tally_is_confirmed(group):
    store, journal, _, terminals, state = group
    offer(terminals[:2], state)
    assert not terminals[0].vote(state)
    terminals[2].offer_keys(state)
    assert not terminals[0].vote(state, ready=lambda: False)
    assert (store.vote(1, 0), OwnVotes(journal, 0).memory()) == (None, b"")
    assert terminals[0].vote(state)
    assert OwnVotes(journal, 0).memory() == b"spent"


def test_erased_secrets_leave_no_trace(group, tmp_path):
    store, journal, signers, terminals, state = group
    offer(terminals, state)
    terminals[0].vote(state)
    keyring = Keyring(store, journal, 0, signers[0])
    secrets = [*keyring.secrets(1), *(pair.shared for pair in keyring.pairs(1))]
    assert all(any(secret in data for data in contents(tmp_path).values()) for secret in secrets)
    journal.erase(PRIVATE_NOTES)
    assert not any(secret in data for secret in secrets for data in contents(tmp_path).values())


@pytest.mark.parametrize("fault", ["another signer", "too few keys", "another round", "low order"])
def test_a_terminal_masks_with_no_key_but_its_partners_own(group, fault):
    store, _, signers, terminals, state = group
    keys = (ZERO_HASH if fault == "low order" else "0x" + "42" * 32,) * (2 - (fault == "too few keys"))
    message = Key(store.run.id, 1 + (fault == "another round"), keys)
    store.put_key(1, 2, sign(store.run.ref, Signer() if fault == "another signer" else signers[2], message).line())
    offer(terminals[:2], state)
    terminals[0].vote(state)
    assert store.vote(1, 0) is None
    assert Attendance(store).waiting_for(state) == ("shop-2",), "and it is not the one that is blamed"


@pytest.mark.parametrize("home", ["lost", "restored"])
def test_a_terminal_without_its_latest_notes_does_not_sign_or_mask_again(group, tmp_path, home):
    store, notes, signers, terminals, state = group
    offer(terminals, state)
    backup = {"private/0/secrets/1": notes.get("private/0/secrets/1")} if home == "restored" else {}
    terminals[0].vote(state)
    before = contents(Path(store.store.url))
    with Journal(tmp_path / "new.sqlite", durable=False) as journal:
        journal.save(backup)
        again = Terminal(store, journal, 0, signers[0], lambda _: pytest.fail("it trained again"))
        again.offer_keys(state)
        assert again.vote(state)
    assert contents(Path(store.store.url)) == before


def test_a_published_vote_is_never_replaced(group, tmp_path):
    store, notes, signers, terminals, state = group
    offer(terminals, state)
    with Journal(tmp_path / "twin.sqlite", durable=False) as journal:
        journal.save({"private/0/secrets/1": notes.get("private/0/secrets/1")})
        twin = Terminal(store, journal, 0, signers[0], lambda turn: (np.zeros(turn.weights.size, np.int8), b""))
        twin.vote(state, ready=lambda: False)
        terminals[0].vote(state)
        first = store.vote(1, 0)
        assert twin.vote(state)
    assert store.vote(1, 0) == first


def test_the_coordinator_waits_out_a_forged_vote_and_counts_the_real_one(group):
    store, _, _, terminals, state = group
    offer(terminals, state)
    for terminal in terminals[:2]:
        terminal.vote(state)
    store.put_vote(1, state.record, 2, store.vote(1, 1))
    box = BallotBox(store, state)
    assert (box.collect(), box.count.hashes) == (False, {})
    terminals[2].vote(state)
    assert box.collect()
    assert box.count.tally.tolist() == [3] * store.run.parameters


def test_a_group_with_an_illegal_sum_is_spoilt(group):
    store, journal, signers, terminals, state = group
    terminals[2] = Terminal(store, journal, 2, signers[2], lambda turn: (np.full(turn.weights.size, 3, np.int8), b""))
    offer(terminals, state)
    for terminal in terminals:
        terminal.vote(state)
    box = BallotBox(store, state)
    assert (box.collect(), box.count.hashes, list(box.spoilt)) == (True, {}, [0, 1, 2])
