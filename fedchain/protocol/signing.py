"""secp256k1 keys and signatures, in the one form that the registry accepts.

libsecp256k1 does the arithmetic where coincurve is installed. Elsewhere eth-keys does it, in Python.
"""

import secrets
from collections.abc import Callable
from functools import lru_cache, partial
from importlib.util import find_spec

from fedchain.protocol.encoding import from_hex, keccak, to_hex

CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141

# eth-keys would call coincurve too, but sets the key up again for each signature, which takes longer than signing.
if find_spec("coincurve"):
    import coincurve

    def _open(secret: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
        key = coincurve.PrivateKey(secret)
        return key.public_key.format(compressed=False)[1:], partial(key.sign_recoverable, hasher=None)

    def _public_key(digest: bytes, signature: bytes) -> bytes | None:
        try:
            return coincurve.PublicKey.from_signature_and_message(signature, digest, None).format(compressed=False)[1:]
        except ValueError:
            return None

else:
    from eth_keys.datatypes import PrivateKey, Signature
    from eth_keys.exceptions import BadSignature

    def _open(secret: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
        key = PrivateKey(secret)
        return key.public_key.to_bytes(), lambda digest: key.sign_msg_hash(digest).to_bytes()

    def _public_key(digest: bytes, signature: bytes) -> bytes | None:
        try:
            return Signature(signature).recover_public_key_from_msg_hash(digest).to_bytes()
        except BadSignature:
            return None


class Signer:
    """A private key. Its text form shows the address alone."""

    def __init__(self, secret: bytes | None = None) -> None:
        """With no secret, the operating system supplies one."""
        self.secret = (1 + secrets.randbelow(CURVE_ORDER - 1)).to_bytes(32) if secret is None else secret
        if len(self.secret) != 32 or not 0 < int.from_bytes(self.secret) < CURVE_ORDER:
            raise ValueError("this is no secp256k1 key")
        public, self._sign = _open(self.secret)
        self.address = _address(public)

    def __repr__(self) -> str:
        return f"Signer({self.address})"

    def sign(self, digest: str) -> str:
        signature = self._sign(from_hex(digest))
        return to_hex(signature[:64] + bytes([signature[64] + 27]))


@lru_cache(1024)  # Parties in one process check the same signatures.
def recover(digest: str, signature: str) -> str | None:
    """The address that signed, or None. Of a signature's two valid forms, only the low-s one counts."""
    raw = from_hex(signature)
    if len(raw) != 65 or raw[64] not in (27, 28) or int.from_bytes(raw[32:64]) > CURVE_ORDER // 2:
        return None
    public = _public_key(from_hex(digest), raw[:64] + bytes([raw[64] - 27]))
    return None if public is None else _address(public)


def _address(public: bytes) -> str:
    return to_hex(keccak(public)[-20:])
