"""Measuring a model beside its baselines, on held-out baskets."""

BASELINES = ("popularity", "buy-again", "alone", "pooled")
