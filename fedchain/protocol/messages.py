"""The six EIP-712 messages that parties sign, and the line of JSON that carries each."""

from enum import IntEnum
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from msgspec import Meta
from msgspec.structs import astuple

from fedchain.protocol.encoding import (
    Document,
    Hash,
    Malformed,
    Uint32,
    decode,
    encode,
    from_hex,
    keccak,
    to_hex,
    words,
)
from fedchain.protocol.run import RunRef
from fedchain.protocol.signing import Signer, recover


class Message(Document, frozen=True):
    TYPE: ClassVar[str]
    """The EIP-712 type, whose members are the class's fields in order."""

    run: Hash


class Key(Message, frozen=True):
    """A terminal's X25519 public key for one round."""

    TYPE = "Key(bytes32 run,uint32 round,bytes32 parent,bytes32 key)"
    round: Uint32
    parent: Hash
    key: Hash


class Vote(Message, frozen=True):
    TYPE = "Vote(bytes32 run,uint32 round,bytes32 parent,bytes32 keys,bytes32 payload)"
    round: Uint32
    parent: Hash
    keys: Hash
    """Hash of the group's keys, or zero for an open vote."""
    payload: Hash


class Record(Message, frozen=True):
    """The coordinator's account of one round."""

    TYPE = "Record(bytes32 run,uint32 round,bytes32 parent,uint32[] voters,bytes32[] votes,uint32 step,bytes32 model)"
    round: Uint32
    parent: Hash
    voters: tuple[Uint32, ...]
    votes: tuple[Hash, ...]
    step: Uint32
    model: Hash


class Witness(Message, frozen=True):
    """A witness's word that it replayed the whole run, and where that led."""

    TYPE = "Witness(bytes32 run,uint32 round,bytes32 head,bytes32 model)"
    round: Uint32
    head: Hash
    model: Hash


class Reason(IntEnum):
    """Why a party disputes. Replay can decide only the first."""

    BAD_RECORD = 0
    LEFT_OUT = 1
    OTHER = 2

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


class Dispute(Message, frozen=True):
    TYPE = "Dispute(bytes32 run,uint32 round,uint8 reason,bytes evidence)"
    round: Uint32
    reason: Reason
    evidence: Annotated[str, Meta(pattern=r"\A0x([0-9a-f]{2}){0,514}\Z")]


class Revocation(Message, frozen=True):
    TYPE = "Revocation(bytes32 run)"


M = TypeVar("M", bound=Message)


class Signed(Document, Generic[M], frozen=True):
    message: M
    signature: Annotated[str, Meta(pattern=r"\A0x[0-9a-f]{130}\Z")]

    def signer(self, run: RunRef) -> str | None:
        return recover(digest(run, self.message), self.signature)

    def line(self) -> bytes:
        return encode(self) + b"\n"


def sign(run: RunRef, signer: Signer, message: M) -> Signed[M]:
    return Signed(message, signer.sign(digest(run, message)))


def parse(kind: type[M], line: bytes) -> Signed[M]:
    if not line.endswith(b"\n"):
        raise Malformed("it does not end with a line feed")
    signed: Signed[M] = decode(line[:-1], _signed_type(kind))
    return signed


def authentic(run: RunRef, kind: type[M], line: bytes | None, address: str) -> Signed[M] | None:
    """The message in `line`, if `address` signed it for this run. Anything else counts as absent."""
    try:
        signed = parse(kind, line or b"")
    except Malformed:
        return None
    return signed if signed.message.run == run.id and signed.signer(run) == address else None


def digest(run: RunRef, message: Message) -> str:
    """The EIP-712 digest. That of a record is its record hash."""
    return digest_of_data(run, type(message), encode_data(message))


def digest_of_data(run: RunRef, kind: type[Message], encoded: bytes) -> str:
    return to_hex(keccak(b"\x19\x01" + run.domain + keccak(_type_hash(kind) + encoded)))


def encode_data(message: Message) -> bytes:
    """EIP-712's encodeData: one word for each field."""
    values = list(astuple(message))
    for i, value in enumerate(values):
        if isinstance(value, tuple):
            values[i] = to_hex(keccak(words(*value)))
    if isinstance(message, Dispute):  # Its evidence is the only field of the dynamic type `bytes`.
        values[-1] = to_hex(keccak(from_hex(message.evidence)))
    return words(*values)


@cache
def _type_hash(kind: type[Message]) -> bytes:
    return keccak(kind.TYPE.encode())


@cache
def _signed_type(kind: type[Message]) -> Any:
    return Signed[kind]  # type: ignore[valid-type]
