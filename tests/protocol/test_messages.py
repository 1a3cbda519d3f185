import json

import pytest
from eth_account import Account
from eth_account.messages import encode_typed_data
from hypothesis import given
from hypothesis import strategies as st
from msgspec import to_builtins
from msgspec.structs import replace

from fedchain.errors import InputError
from fedchain.protocol.encoding import Malformed
from fedchain.protocol.evidence import evidence_of, proven_records
from fedchain.protocol.messages import (
    Answer,
    Challenge,
    Disclosure,
    Dispute,
    Key,
    Key1,
    Masks,
    Reason,
    Rebuttal,
    Receipt,
    Record,
    Revocation,
    Vote,
    Withdrawal,
    Witness,
    digest,
    parse,
    sign,
)
from fedchain.protocol.run import RunRef
from fedchain.protocol.signing import Signer, recover
from tests.support.scripted import offline_run

RUN, _, COORDINATOR = offline_run()
hashes = st.binary(min_size=32, max_size=32).map(lambda data: "0x" + data.hex())
numbers = st.integers(0, 2**32 - 1)
run = st.just(RUN.id)
lists, byte_strings = st.lists(numbers).map(tuple), st.binary(max_size=610).map(lambda data: "0x" + data.hex())
records = st.builds(Record, run, numbers, hashes, lists, st.lists(hashes).map(tuple), numbers, hashes, hashes)
messages = st.one_of(
    st.builds(Key, run, numbers, st.lists(hashes).map(tuple)),
    st.builds(Key1, run, numbers, hashes, hashes),
    records.map(lambda record: replace(record, tally=None)),
    st.builds(Receipt, run, hashes, hashes),
    st.builds(Challenge, run, numbers, lists, lists),
    st.builds(Answer, run, lists, lists, byte_strings),
    st.builds(Masks, run, numbers, numbers, hashes, byte_strings),
    st.builds(Disclosure, run, numbers, numbers, hashes),
    st.builds(Withdrawal, run, hashes),
    st.builds(Rebuttal, run, st.just(COORDINATOR.address), hashes),
    st.builds(Vote, run, numbers, hashes, hashes, hashes),
    records,
    st.builds(Witness, run, numbers, hashes, hashes, st.booleans(), hashes),
    st.builds(Dispute, run, numbers, st.sampled_from(Reason), byte_strings),
    st.builds(Revocation, run),
)


@given(messages)
def test_a_message_round_trips_and_any_wallet_library_checks_its_signature(message):
    signed = sign(RUN.ref, COORDINATOR, message)
    assert parse(type(message), signed.line()) == signed

    name, members = message.type_text.rstrip(")").split("(")
    types = {name: [dict(zip(("type", "name"), member.split(), strict=True)) for member in members.split(",")]}
    domain = {"name": "fedchain", "version": "1", "chainId": RUN.ref.chain, "verifyingContract": RUN.ref.registry}
    typed = encode_typed_data(domain, types, json.loads(json.dumps(to_builtins(message))))
    assert Account.recover_message(typed, signature=signed.signature).lower() == COORDINATOR.address


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\n", b" "),
        (b"\n", b"\r\n"),
        (b":", b": "),
        (b'"round":1', b'"round":1,"round":1'),
        (b'"round":1', b'"round":1.0'),
        (b'"round":1', b'"round":-1'),
        (b'"round":1', b'"round":1,"rows":5'),
        (b"0xab", b"0xAB"),
        (b'"keys"', b'"\\u006beys"'),
    ],
)
def test_a_message_has_one_encoding(old, new):
    line = sign(RUN.ref, COORDINATOR, Key(RUN.id, 1, ("0x" + "ab" * 32,))).line()
    with pytest.raises(Malformed):
        parse(Key, line.replace(old, new, 1))


@given(st.binary(max_size=70))
def test_junk_is_nobodys_signature(data):
    assert recover(RUN.id, "0x" + data.hex()) != COORDINATOR.address
    assert recover(RUN.id, "0x" + "00" * 64 + "1b") is None


def test_a_signature_counts_with_one_recovery_byte_only():
    signature = COORDINATOR.sign(RUN.id)
    assert [v for v in range(256) if recover(RUN.id, f"{signature[:-2]}{v:02x}") == COORDINATOR.address] == [
        int(signature[-2:], 16)
    ]


@given(records, records)
def test_evidence_proves_only_what_the_coordinator_signed(real, invented):
    evidence = evidence_of([sign(RUN.ref, Signer(), invented), sign(RUN.ref, COORDINATOR, real)])
    assert list(proven_records(RUN, evidence)) == [(real.round, digest(RUN.ref, real))]
    assert list(proven_records(RUN, evidence[:-2])) == []


def test_a_run_is_read_as_people_paste_it():
    assert RunRef.parse(f"  {str(RUN.ref).upper()}\n") == RUN.ref
    with pytest.raises(InputError, match="not a run"):
        RunRef.parse(str(RUN.ref)[:-1])


def test_a_signer_never_shows_its_secret():
    assert COORDINATOR.secret.hex() not in f"{COORDINATOR} {COORDINATOR!r}"
