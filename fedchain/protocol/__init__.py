"""The protocol of docs/protocol.md, as pure functions of bytes and integers."""
