"""A small generated shop, for the demo and the tests. Nothing in it is real."""

import csv
from datetime import date, timedelta
from pathlib import Path

import numpy as np

AISLES = ("tea", "coffee", "baking", "garden", "pets", "toys", "paper", "tools")


def write_orders(path: Path, *, customers: int = 400, items_per_aisle: int = 15, seed: int = 0) -> Path:
    """Write a CSV of orders by customers who each keep mostly to two aisles."""
    rng = np.random.default_rng(seed)
    appeal = 1 / np.arange(2, items_per_aisle + 2)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("customer_id", "item_id", "date"))
        for customer in range(1, customers + 1):
            liked = rng.choice(AISLES, 2, replace=False)
            for day in sorted(rng.choice(360, rng.integers(3, 9), replace=False)):
                for _ in range(rng.integers(1, 4)):
                    aisle = rng.choice(liked if rng.random() < 0.9 else AISLES)
                    item = f"{aisle}-{1 + rng.choice(items_per_aisle, p=appeal / appeal.sum()):02}"
                    writer.writerow((f"c{customer:04}", item, date(2025, 1, 1) + timedelta(int(day))))
    return path
