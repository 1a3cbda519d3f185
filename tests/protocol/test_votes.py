import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from fedchain.protocol import masks, receipts, votes
from fedchain.protocol.encoding import ZERO_HASH, Malformed
from tests import reference

ternary = st.lists(st.integers(-1, 1), min_size=1, max_size=300).map(lambda values: np.array(values, np.int8))


def key_ring(size):
    secrets = [[masks.new_secret() for _ in range(size - 1)] for _ in range(size)]
    return secrets, [list(map(masks.public_key, own)) for own in secrets]


def masked(plain):
    secrets, keys = key_ring(len(plain))
    pairs = [list(masks.agree(ZERO_HASH, keys, i, own)) for i, own in enumerate(secrets)]
    return [masks.mask(vote, own, 1, ZERO_HASH) for vote, own in zip(plain, pairs, strict=True)]


@given(ternary)
def test_an_open_vote_round_trips(vote):
    assert votes.decode_open(votes.encode_open(vote), vote.size).tolist() == vote.tolist()


@given(ternary, st.data())
def test_an_open_vote_cut_short_or_run_on_is_refused(vote, data):
    payload = votes.encode_open(vote)
    cut = payload[: data.draw(st.integers(0, len(payload) - 1))]
    for bad in (cut, payload + data.draw(st.binary(min_size=1)), payload + payload):
        with pytest.raises(Malformed):
            votes.decode_open(bad, vote.size)


@given(st.binary(min_size=1, max_size=20), st.integers(0, 3))
def test_packed_bytes_are_a_legal_vote_or_are_refused(packed, padding):
    codes = [byte >> shift & 3 for byte in packed for shift in (0, 2, 4, 6)]
    size = len(codes) - padding
    if 2 in codes or any(codes[size:]):
        with pytest.raises(Malformed):
            votes.decode_open(zstandard.compress(packed), size)
    else:
        assert (votes.decode_open(zstandard.compress(packed), size) & 3).tolist() == codes[:size]


@pytest.mark.parametrize(("packed", "size"), [(b"\x40", 3), (b"\0\0", 4), (b"\0", 5)])
def test_an_open_vote_of_another_length_is_refused(packed, size):
    with pytest.raises(Malformed):
        votes.decode_open(zstandard.compress(packed), size)


def test_a_dense_open_vote_fits_its_limit_and_a_sparse_one_is_small():
    rng = np.random.default_rng(0)
    assert len(votes.encode_open(rng.integers(-1, 2, 500_001, np.int8))) <= votes.open_size(500_001)
    sparse = rng.choice(np.array([-1, 0, 1], np.int8), 500_000, p=[0.045, 0.91, 0.045])
    assert 8 * len(votes.encode_open(sparse)) / sparse.size < 0.75


@pytest.mark.parametrize("size", [*range(3, 12), 33])
def test_masks_cancel_in_a_groups_sum(size):
    plain = np.random.default_rng(size).integers(-1, 2, (size, 101), np.int8)
    plain[:, [0, 51]], plain[:, [1, 52]] = 1, -1  # the extremes, in both halves of a byte
    plain[:, [2, 54]], plain[:, [3, 53]] = 1, -1
    payloads = masked(plain)
    assert {len(payload) for payload in payloads} == {51 if size <= 7 else 101}
    assert votes.sum_masked(payloads, 101).tolist() == plain.sum(axis=0).tolist()


def test_packed_votes_add_up_for_every_group_size():
    for size in range(votes.SMALLEST_MASKED_GROUP, votes.LARGEST_GROUP + 1):
        sums = np.array([(a, b) for a in (-size, -1, 0, 1, size) for b in (-size, -1, 0, 1, size)]).T.ravel()
        plain = [(np.sign(sums) * (abs(sums) > i)).astype(np.int8) for i in range(size)]
        assert votes.sum_masked([votes.pack(v, size).tobytes() for v in plain], sums.size).tolist() == sums.tolist()


@given(ternary, st.integers(3, 9), st.integers(1, 2**32 - 1))
def test_masking_is_as_specified(vote, size, round):
    (secrets, keys), run, parent = key_ring(size), "0x" + "ab" * 32, "0x" + "cd" * 32
    payload = masks.mask(vote, list(masks.agree(run, keys, 1, secrets[1])), round, parent)
    assert payload == reference.mask(vote.tolist(), secrets[1], 1, keys, run, round, parent)


def test_one_pair_of_keys_masks_no_two_rounds_branches_or_receipts_alike():
    secrets, keys = key_ring(3)
    pair, other = next(masks.agree(ZERO_HASH, keys, 0, secrets[0])), "0x" + "01" * 32
    streams = [pair.stream(round, parent, bytes(32)) for round in (1, 2) for parent in (ZERO_HASH, other)]
    receipts = [masks.mask_products(np.zeros(4, np.uint64), [pair], 1, record) for record in (ZERO_HASH, other)]
    assert len({*streams, *(bytes.fromhex(receipt[2:]) for receipt in receipts)}) == 6
    assert pair.stream_at(1, other, (0, 17, 31)) == bytes(streams[1][i] for i in (0, 17, 31))


@given(st.integers(1, 3000), st.integers(1, 10_000), st.integers(0, 99))
def test_products_are_as_specified_and_notice_one_wrong_value(size, voters, seed):
    rng, record = np.random.default_rng(seed), f"0x{seed:064x}"
    tally = rng.integers(-voters, voters + 1, size).astype(np.int16)
    found = receipts.products(tally, record)
    assert found.tolist() == reference.products(tally.tolist(), record)
    tally[rng.integers(size)] += 1
    assert (receipts.products(tally, record) != found).all()


def test_part_of_a_group_looks_like_noise():
    payloads = [np.frombuffer(payload, np.uint8) for payload in masked(np.zeros((3, 200_000), np.int8))]
    for seen in (payloads[0], payloads[0] + payloads[1]):
        counts = np.bincount(seen, minlength=256)
        assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 450  # chi-squared: 255, give or take 23


def test_partners_who_publish_one_key_do_not_unmask_the_terminal_between_them():
    secret, twin = masks.new_secret(), [masks.public_key(masks.new_secret())] * 2
    pairs = list(masks.agree(ZERO_HASH, [twin, [masks.public_key(secret)] * 2, twin], 1, [secret] * 2))
    assert masks.mask(np.zeros(64, np.int8), pairs, 1, ZERO_HASH) != bytes(32)


def test_a_key_of_low_order_is_known():
    assert masks.of_low_order(ZERO_HASH)
    assert masks.of_low_order("0x01" + "00" * 31)
    assert not masks.of_low_order(masks.public_key(masks.new_secret()))


@pytest.mark.parametrize(("byte", "size"), [(0x04, 2), (0xFC, 2), (0x40, 2), (0xC0, 2), (0x10, 1)])
def test_a_sum_out_of_range_or_in_the_padding_is_refused(byte, size):
    with pytest.raises(Malformed):
        votes.sum_masked([bytes([byte]), b"\0", b"\0"], size)


@pytest.mark.parametrize("voters", [1, 7, 9, 127, 129, 10_000])
def test_a_tally_round_trips_and_cannot_exceed_its_voters(voters):
    tally = np.array([-voters, 0, 1, voters], np.int16)
    assert votes.decode_tally(votes.compressed(votes.pack_tally(tally, voters)), 4, voters).tolist() == tally.tolist()
    with pytest.raises(Malformed):
        votes.decode_tally(votes.compressed(votes.pack_tally(tally, voters)), 4, voters - 1)


def test_an_open_vote_padded_out_with_empty_blocks_is_refused():
    def frame(empty_blocks):
        return b"\x28\xb5\x2f\xfd\x20\x01" + b"\0\0\0" * empty_blocks + b"\x09\0\0\x01"

    assert votes.decode_open(frame(1), 4).tolist() == [1, 0, 0, 0]
    with pytest.raises(Malformed, match="more than"):
        votes.decode_open(frame(50), 4)
