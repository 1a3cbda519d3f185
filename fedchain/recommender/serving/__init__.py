"""Recommending from a verified model."""
