"""Judging a model or a store against the chain. Nothing here imports torch."""
