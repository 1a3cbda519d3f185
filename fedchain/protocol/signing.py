"""secp256k1 keys and signatures, in the one form that the registry accepts."""

from functools import lru_cache

import coincurve

from fedchain.protocol.encoding import from_hex, keccak, to_hex

CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


class Signer:
    """A private key. Its text form shows the address alone."""

    def __init__(self, secret: bytes | None = None) -> None:
        """With no secret, the operating system supplies one."""
        self._key = coincurve.PrivateKey(secret)
        self.address = _address(self._key.public_key)

    def __repr__(self) -> str:
        return f"Signer({self.address})"

    @property
    def secret(self) -> bytes:
        return self._key.secret

    def sign(self, digest: str) -> str:
        signature = self._key.sign_recoverable(from_hex(digest), hasher=None)
        return to_hex(signature[:64] + bytes([signature[64] + 27]))


@lru_cache(1024)  # Parties in one process check the same signatures.
def recover(digest: str, signature: str) -> str | None:
    """The address that signed, or None. Of a signature's two valid forms, only the low-s one counts."""
    raw = from_hex(signature)
    if len(raw) != 65 or raw[64] not in (27, 28) or int.from_bytes(raw[32:64]) > CURVE_ORDER // 2:
        return None
    try:
        key = coincurve.PublicKey.from_signature_and_message(
            raw[:64] + bytes([raw[64] - 27]), from_hex(digest), hasher=None
        )
    except ValueError:
        return None
    return _address(key)


def _address(key: coincurve.PublicKey) -> str:
    return to_hex(keccak(key.format(compressed=False)[1:])[12:])
