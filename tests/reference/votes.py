"""Packing, masks and the products of receipts."""

import hashlib
import struct

import zstandard
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .encoding import raw, sha256, words


def unframe(frame, length):
    """The content of exactly one Zstandard frame that declares this length, or None."""
    try:
        if zstandard.frame_content_size(frame) != length:
            return None
        return zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError:
        return None


def unpack_open(payload, size):
    data = unframe(payload, (size + 3) // 4)
    assert data, "vote-payload"
    values = [(0, 1, -2, -1)[byte >> shift & 3] for byte in data for shift in (0, 2, 4, 6)]
    assert -2 not in values, "vote-payload"
    assert not any(values[size:]), "vote-payload"
    return values[:size]


def pack(values, n):
    """A vote in a group of n before it is masked, or the tally of n voters."""
    if n > 127:
        return struct.pack(f"<{len(values)}h", *values)
    if n <= 7:
        half, padded = (len(values) + 1) // 2, [*values, 0]
        values = [padded[i] + 16 * padded[half + i] for i in range(half)]
    return bytes(value % 256 for value in values)


def signed_bytes(data):
    return [byte - 256 if byte > 127 else byte for byte in data]


def group_sum(payloads):
    """The group's sum, legal or not, with `s[P]` if the packing has it."""
    total = [sum(column) % 256 for column in zip(*payloads, strict=True)]
    if len(payloads) > 7:
        return signed_bytes(total)
    shifted = [(byte + 0x77) % 256 for byte in total]
    return [c % 16 - 7 for c in shifted] + [c // 16 - 7 for c in shifted]


def illegal(values, n, size):
    """The indices at which a sum of n votes is illegal."""
    return [i for i, value in enumerate(values) if abs(value) > (n if i < size else 0)]


def partners(member, group):
    return [other for other in group if other != member]


def public_key(secret):
    return "0x" + X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw().hex()


def exchange(secret, key):
    return X25519PrivateKey.from_private_bytes(secret).exchange(X25519PublicKey.from_public_bytes(raw(key)))


def low_order(key):
    """With such a key every secret gives a shared secret of zero, which the library refuses."""
    try:
        exchange(bytes(32), key)
    except ValueError:
        return True
    return False


def keys_hash(keys):
    """Of each member's list of keys; None if a member has none."""
    return None if None in keys else sha256(b"".join(raw(key) for own in keys for key in own))


def key_for(keys, position, other):
    return keys[position][partners(position, range(len(keys))).index(other)]


def stream(secret, position, other, keys, run_id, round, parent, length):
    """A pair's stream, from the secret of the member at `position` for the one at `other`."""
    info = b"fedchain/mask/2" + words(run_id, round, parent, keys_hash(keys)) + bytes(sorted([position, other]))
    pair_key = HKDF(SHA256(), 32, None, info).derive(exchange(secret, key_for(keys, other, position)))
    return Cipher(algorithms.AES(pair_key), modes.CTR(bytes(16))).encryptor().update(bytes(length))


def add(data, sign, other):
    return bytes((a + sign * b) % 256 for a, b in zip(data, other, strict=True))


def mask(vote, secrets, position, keys, run_id, round, parent):
    data = pack(vote, len(keys))
    for other, secret in zip(partners(position, range(len(keys))), secrets, strict=True):
        sign = 1 if position < other else -1
        data = add(data, sign, stream(secret, position, other, keys, run_id, round, parent, len(data)))
    return data


def products(values, record_hash):
    each = 1024 + (len(values) + 1023) // 1024
    data = hashlib.shake_256(b"fedchain/products/2" + raw(record_hash)).digest(4 * 8 * each)
    results = []
    for numbers in struct.iter_unpack(f"<{each}Q", data):
        b, a = numbers[:1024], numbers[1024:]
        results.append(sum(a[i // 1024] * x * b[i % 1024] for i, x in enumerate(values)) % 2**64)
    return results
