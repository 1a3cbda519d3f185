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
"""Of any signed message but a record, without a vote's payload."""
RECORD_BYTES_PER_VOTER = 80
