"""Records cut down to a fixed size, so that a dispute can carry them onto the chain."""

from collections.abc import Iterable, Iterator

from fedchain.protocol.encoding import from_hex, to_hex, words
from fedchain.protocol.messages import Record, Signed, digest_of_data, encode_data
from fedchain.protocol.run import Run
from fedchain.protocol.signing import recover

_WORDS = 6 * 32
_SIZE = _WORDS + 65


def evidence_of(records: Iterable[Signed[Record]]) -> str:
    """Each record's words after `run`, then its signature. A dispute has room for two."""
    return to_hex(b"".join(encode_data(record.message)[32:] + from_hex(record.signature) for record in records))


def proven_records(run: Run, evidence: str) -> Iterator[tuple[int, str]]:
    """The round and hash of each record in the evidence that the coordinator did sign."""
    data = from_hex(evidence)
    for start in range(0, len(data) - _SIZE + 1, _SIZE):
        fields, signature = data[start : start + _WORDS], data[start + _WORDS : start + _SIZE]
        record = digest_of_data(run.ref, Record, words(run.id) + fields)
        if recover(record, to_hex(signature)) == run.manifest.coordinator:
            yield int.from_bytes(fields[:32]), record
