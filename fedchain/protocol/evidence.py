"""A dispute's evidence: records cut down to a fixed size, and the hash of what its party saw of the inspection."""

from collections.abc import Iterable, Iterator

from fedchain.protocol.encoding import from_hex, to_hex, words
from fedchain.protocol.messages import Record, Signed, digest_of_data, encode_data
from fedchain.protocol.run import Run
from fedchain.protocol.signing import recover

_SIGNATURE = 65


def evidence_of(records: Iterable[Signed[Record]], transcript: str = "0x") -> str:
    """Each record's words after `run`, then its signature. A dispute has room for two, and for a transcript's hash."""
    pieces = b"".join(encode_data(record.message)[32:] + from_hex(record.signature) for record in records)
    return to_hex(pieces + from_hex(transcript))


def proven_records(run: Run, evidence: str) -> Iterator[tuple[int, str]]:
    """The round and hash of each record in the evidence that the coordinator did sign."""
    data, (kind, size) = from_hex(evidence), _piece(run)
    for end in range(size, len(data) + 1, size):
        fields, signature = data[end - size : end - _SIGNATURE], data[end - _SIGNATURE : end]
        record = digest_of_data(run.ref, kind, words(run.id) + fields)
        if recover(record, to_hex(signature)) == run.manifest.coordinator:
            yield int.from_bytes(fields[:32]), record


def named_transcript(run: Run, evidence: str) -> str | None:
    data = from_hex(evidence)
    return to_hex(data[-32:]) if len(data) % _piece(run)[1] == 32 else None


def _piece(run: Run) -> tuple[str, int]:
    kind = Record.TYPE_1 if run.format == 1 else Record.TYPE
    return kind, 32 * kind.count(",") + _SIGNATURE
