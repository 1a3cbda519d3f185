"""The largest inputs that fedchain accepts. Stores and models come from other people."""

PARAMETERS = 2**28
TENSORS = 10_000
TERMINALS = 10_000
WITNESSES = 64
UPDATES = 1_000_000
ROUNDS = 10_000_000
FILES = 64
FILE_BYTES = 2**31
"""Of all the files that a manifest pins, together."""
MANIFEST_BYTES = 2**23
MESSAGE_BYTES = 2048
"""Of a signed message, without a vote's payload or the lists of a record or a key."""
RECORD_BYTES_PER_VOTER = 80
KEY_BYTES_PER_PARTNER = 80


def entry_bytes(terminals: int, group_size: int) -> int:
    """Of an entry in a terminal's log: room to answer every challenge, and for its group's keys."""
    return 4096 + 1024 * terminals + 400 * group_size + 80 * group_size**2


def entries(terminals: int) -> int:
    return 4 * terminals + 64
