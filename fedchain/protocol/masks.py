"""Pairwise masks, which hide each vote of a group and cancel in its sum."""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedchain.protocol.encoding import Malformed, from_hex, sha256, to_hex, words
from fedchain.protocol.votes import Votes, pack


def new_key() -> tuple[bytes, str]:
    """A secret from the operating system, and its public key. It must mask one vote at most."""
    key = X25519PrivateKey.generate()
    return key.private_bytes_raw(), to_hex(key.public_key().public_bytes_raw())


def keys_hash(keys: Sequence[str]) -> str:
    return sha256(b"".join(map(from_hex, keys)))


def mask(vote: Votes, secret: bytes, position: int, keys: Sequence[str], run: str, round: int) -> bytes:
    """The payload of the vote at `position` in a group whose public keys are `keys`, in roster order."""
    own = X25519PrivateKey.from_private_bytes(secret)
    context = b"fedchain/mask/1" + words(run, round, keys_hash(keys))
    payload = pack(vote, len(keys))
    zeros = bytes(payload.size)
    for other, key in enumerate(keys):
        if other == position:
            continue
        try:
            shared = own.exchange(X25519PublicKey.from_public_bytes(from_hex(key)))
        except ValueError as error:
            raise Malformed(f"key {other} of the group is of low order, and would hide nothing") from error
        # The positions keep two partners who publish the same key from cancelling each other's masks.
        pair = bytes(sorted((position, other)))
        stream_key = HKDF(SHA256(), 32, salt=None, info=context + pair).derive(shared)
        cipher = Cipher(algorithms.AES(stream_key), modes.CTR(bytes(16)))
        stream = np.frombuffer(cipher.encryptor().update(zeros), np.uint8)
        if position < other:
            payload += stream
        else:
            payload -= stream
    return payload.tobytes()
