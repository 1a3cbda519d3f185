"""The payloads of votes: open ones compressed, masked ones packed so that they add up byte by byte."""

from collections.abc import Sequence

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


class Illegal(Malformed):
    """Values that legal votes cannot add up to. `offset` is that of the first place that has one."""

    def __init__(self, problem: str, offset: int) -> None:
        super().__init__(problem)
        self.offset = offset


def open_size(parameters: int) -> int:
    """The most bytes that an open payload may have."""
    return parameters // 4 + parameters // 512 + 128


def pack_open(vote: Votes) -> bytes:
    """Four values to a byte."""
    quads = _padded(vote, 4).view("<u4") & 0x03030303
    # The product lines the four 2-bit fields up in its top byte.
    return bytes((quads * np.uint32(0x01041040) >> 24).astype(np.uint8).data)


def unpack_open(packed: bytes | memoryview, parameters: int) -> Votes:
    return _checked(_UNPACKED.take(np.frombuffer(packed, np.uint8)).view(np.int8), parameters, 1)


def encode_open(vote: Votes) -> bytes:
    return compressed(pack_open(vote))


def decode_open(payload: bytes | memoryview, parameters: int) -> Votes:
    if len(payload) > open_size(parameters):
        raise Malformed(f"it has more than {open_size(parameters)} bytes")
    return unpack_open(_inflated(payload, -(-parameters // 4)), parameters)


def pack_tally(tally: Votes | Tally, voters: int) -> bytes:
    """What a record's `tally` is the hash of."""
    return (tally.astype("<i2") if voters > LARGEST_GROUP else pack(tally.astype(np.int8), voters)).tobytes()


def decode_tally(frame: bytes, parameters: int, voters: int) -> Votes | Tally:
    if voters > LARGEST_GROUP:
        return _checked(np.frombuffer(_inflated(frame, 2 * parameters), "<i2"), parameters, voters)
    packed = np.frombuffer(_inflated(frame, masked_size(parameters, voters)), np.uint8)
    return _checked(unpack(packed, voters), parameters, voters)


def compressed(packed: bytes) -> bytes:
    return zstandard.ZstdCompressor(compression_params=_ZSTD).compress(packed)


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


def unpack(packed: NDArray[np.uint8], group_size: int) -> Votes:
    """The values of a packed vote or sum, with any padding, and whether or not they are legal."""
    if group_size > LARGEST_NIBBLE_GROUP:
        return packed.view(np.int8)
    shifted = packed + np.uint8(0x77)  # With 7 added to each half, a legal sum has no borrow between them.
    values = np.concatenate((shifted & 15, shifted >> 4))
    values -= np.uint8(7)
    return values.view(np.int8)


def sum_masked(payloads: Sequence[bytes | memoryview], parameters: int) -> Votes:
    """The sum of a whole group's votes, in which the masks cancel. Each payload has `masked_size` bytes."""
    total = np.frombuffer(payloads[0], np.uint8).copy()
    for payload in payloads[1:]:
        total += np.frombuffer(payload, np.uint8)
    return _checked(unpack(total, len(payloads)), parameters, len(payloads))


def _padded(vote: Votes, multiple: int) -> Votes:
    return np.concatenate((vote, np.zeros(-vote.size % multiple, np.int8)))


def _checked(values: Votes, parameters: int, voters: int) -> Votes:
    if values.min() < -voters or values.max() > voters or values[parameters:].any():
        illegal = (values < -voters) | (values > voters)
        illegal[parameters:] = values[parameters:] != 0
        at = np.flatnonzero(illegal)
        problem = f"parameter {at[0]} has the value {values[at[0]]}, outside -{voters} to {voters}"
        offset = int((at % -(-parameters // 2)).min())
        raise Illegal(problem if at[0] < parameters else "its padding is not zero", offset)
    return values[:parameters]
