"""Large data and a large model, each beside a tenth of itself."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import fedchain
from suites.figures import Bench, Figure, Ran
from suites.trivial import Quadratic, no_batch


def scale(bench: Bench) -> Iterator[Figure]:
    def on_rows(rows: int) -> Ran:
        orders = bench.orders(rows, rows // 20, rows // 50)
        return bench.fedchain("train", orders, "--out", "out", "--rounds", 20, "--local-steps", 1, watch_memory=True)

    def on_parameters(parameters: int) -> Ran:
        return bench.run(sys.executable, "-m", "suites.scale", parameters, watch_memory=True)

    for unit, size, run in (
        ("rows, an item for every 50", 10_000_000, on_rows),
        ("parameters", 25_000_000, on_parameters),
    ):
        for share in (size // 10, size):
            ran = run(share)
            shutil.rmtree(bench.folder / "out")
            yield Figure(f"20 rounds, {share:,} {unit}", ran.seconds, "s")
            yield Figure("its peak memory", ran.gigabytes, "GB", at_most=8)


if __name__ == "__main__":
    settings = fedchain.Settings(rounds=20, local_steps=1)
    fedchain.train_module(Quadratic(int(sys.argv[1])), Quadratic.loss, [no_batch] * 10, Path("out"), settings=settings)
