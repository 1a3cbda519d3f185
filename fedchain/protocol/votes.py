"""The payloads of votes: open ones compressed, masked ones packed so that they add up byte by byte."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from fedchain.protocol.encoding import Malformed

SMALLEST_MASKED_GROUP = 3
LARGEST_NIBBLE_GROUP = 7
"""The sum of 7 votes has 15 values, so it fits in 4 bits. Larger groups use 8."""
LARGEST_GROUP = 127

Votes = NDArray[np.int8]
"""One value for each parameter: a terminal's -1, 0 or +1, or the sum of a group's."""
Tally = NDArray[np.int16]
"""The sum of a round's votes."""

_UNPACKED = np.array([0, 1, -2, -1], np.int8)[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view("<u4").ravel()
"""For each byte, its four 2-bit two's complement values."""

# A vote is noise with a skewed histogram: entropy coding gains on it, and short matches lose.
_ZSTD = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, min_match=7, hash_log=6, window_log=17, write_content_size=True
)


def open_size(parameters: int) -> int:
    """The most bytes that an open payload may have."""
    return parameters // 4 + parameters // 512 + 128


def encode_open(vote: Votes) -> bytes:
    quads = _padded(vote, 4).view("<u4") & 0x03030303
    # The product lines the four 2-bit fields up in its top byte.
    packed = (quads * np.uint32(0x01041040) >> 24).astype(np.uint8)
    return zstandard.ZstdCompressor(compression_params=_ZSTD).compress(packed.data)


def decode_open(payload: bytes | memoryview, parameters: int) -> Votes:
    if len(payload) > open_size(parameters):
        raise Malformed(f"it has more than {open_size(parameters)} bytes")
    packed = _inflated(payload, -(-parameters // 4))
    return _checked(_UNPACKED.take(np.frombuffer(packed, np.uint8)).view(np.int8), parameters, 1)


def encode_tally(tally: Votes | Tally, voters: int) -> bytes:
    return zstandard.ZstdCompressor(compression_params=_ZSTD).compress(tally.astype(_tally_type(voters)).data)


def decode_tally(data: bytes, parameters: int, voters: int) -> Votes | Tally:
    kind = _tally_type(voters)
    return _checked(np.frombuffer(_inflated(data, parameters * kind.itemsize), kind), parameters, voters)


def _tally_type(voters: int) -> np.dtype[Any]:
    return np.dtype("i1" if voters <= 127 else "<i2")


def _inflated(frame: bytes | memoryview, size: int) -> bytes:
    try:
        if zstandard.frame_content_size(frame) != size:
            raise Malformed(f"it is not a Zstandard frame of {size} bytes")
        return zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise Malformed("it is not exactly one Zstandard frame") from error


def masked_size(parameters: int, group_size: int) -> int:
    return -(-parameters // 2) if group_size <= LARGEST_NIBBLE_GROUP else parameters


def pack(vote: Votes, group_size: int) -> NDArray[np.uint8]:
    """Bytes whose sum modulo 256 over a group determines the sum of its votes. They are not yet masked."""
    if group_size > LARGEST_NIBBLE_GROUP:
        return vote.astype(np.uint8)
    low, high = _padded(vote, 2).view(np.uint8).reshape(2, -1)
    packed: NDArray[np.uint8] = low + high * np.uint8(16)
    return packed


def sum_masked(payloads: Sequence[bytes | memoryview], parameters: int) -> Votes:
    """The sum of a whole group's votes, in which the masks cancel. Each payload has `masked_size` bytes."""
    total = np.frombuffer(payloads[0], np.uint8).copy()
    for payload in payloads[1:]:
        total += np.frombuffer(payload, np.uint8)
    if len(payloads) <= LARGEST_NIBBLE_GROUP:
        # With 7 added to each half, a legal sum has no borrow between them.
        total += np.uint8(0x77)
        total = np.concatenate((total & 15, total >> 4))
        total -= np.uint8(7)
    return _checked(total.view(np.int8), parameters, len(payloads))


def _padded(vote: Votes, multiple: int) -> Votes:
    return np.concatenate((vote, np.zeros(-vote.size % multiple, np.int8)))


def _checked(values: Votes, parameters: int, voters: int) -> Votes:
    if values[parameters:].any():
        raise Malformed("its padding is not zero")
    if values.min() < -voters or values.max() > voters:
        at = np.flatnonzero((values < -voters) | (values > voters))[0]
        raise Malformed(f"parameter {at} has the value {values[at]}, outside -{voters} to {voters}")
    return values[:parameters]
