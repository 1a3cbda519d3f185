"""secp256k1 keys and signatures, in the one form that the registry accepts.

eth-keys calls libsecp256k1 through coincurve where that is installed, and otherwise does the arithmetic in Python.
"""

import secrets
from functools import lru_cache

from eth_keys.datatypes import PrivateKey, Signature
from eth_keys.exceptions import BadSignature

from fedchain.protocol.encoding import from_hex, to_hex

CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


class Signer:
    """A private key. Its text form shows the address alone."""

    def __init__(self, secret: bytes | None = None) -> None:
        """With no secret, the operating system supplies one."""
        self.secret = (1 + secrets.randbelow(CURVE_ORDER - 1)).to_bytes(32) if secret is None else secret
        if len(self.secret) != 32 or not 0 < int.from_bytes(self.secret) < CURVE_ORDER:
            raise ValueError("this is no secp256k1 key")
        self._key = PrivateKey(self.secret)
        self.address = to_hex(self._key.public_key.to_canonical_address())

    def __repr__(self) -> str:
        return f"Signer({self.address})"

    def sign(self, digest: str) -> str:
        signature = self._key.sign_msg_hash(from_hex(digest)).to_bytes()
        return to_hex(signature[:64] + bytes([signature[64] + 27]))


@lru_cache(1024)  # Parties in one process check the same signatures.
def recover(digest: str, signature: str) -> str | None:
    """The address that signed, or None. Of a signature's two valid forms, only the low-s one counts."""
    raw = from_hex(signature)
    if len(raw) != 65 or raw[64] not in (27, 28) or int.from_bytes(raw[32:64]) > CURVE_ORDER // 2:
        return None
    try:
        key = Signature(raw[:64] + bytes([raw[64] - 27])).recover_public_key_from_msg_hash(from_hex(digest))
    except BadSignature:
        return None
    return to_hex(key.to_canonical_address())
