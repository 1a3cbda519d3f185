"""Large data, a large model and a large roster, each beside a tenth of itself."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import fedchain
from suites.figures import Bench, Figure, Ran
from suites.race import movielens, ndcg
from suites.trivial import Quadratic, no_batch


def scale(bench: Bench) -> Iterator[Figure]:
    def on_rows(rows: int) -> Ran:
        return bench.fedchain("train", bench.orders(rows, rows // 20, rows // 50), "--out", "out", "--rounds", 20)

    def on_parameters(parameters: int) -> Ran:
        return bench.run(sys.executable, "-m", "suites.scale", parameters)

    for unit, size, run in (
        ("rows, an item for every 50", 10_000_000, on_rows),
        ("parameters", 25_000_000, on_parameters),
    ):
        for share in (size // 10, size):
            ran = run(share)
            shutil.rmtree(bench.folder / "out")
            yield Figure(f"20 rounds, {share:,} {unit}", ran.seconds, "s")
            yield Figure("its peak memory", ran.gigabytes, "GB", at_most=8)


def crowd(bench: Bench) -> Iterator[Figure]:
    """On MovieLens-1M, against 10 terminals with the default settings."""
    orders, quality = movielens(bench), {}
    runs = {
        "10 terminals": (),
        "1,000 terminals, 100 a round, 200 rounds": ("--terminals", 1000, "--cohort", 100, "--rounds", 200),
    }
    for name, flags in runs.items():
        ran = bench.fedchain("train", orders, "--items", "items.csv", "--out", "out", *flags)
        quality[name] = ndcg(bench, bench.folder / "out/model")
        shutil.rmtree(bench.folder / "out")
        yield Figure(name, ran.seconds, "s")
        yield Figure("its peak memory", ran.gigabytes, "GB", at_most=4)
        yield Figure("its NDCG@10", quality[name], "")
    few, many = quality.values()
    yield Figure("quality of 1,000 terminals over that of 10", 100 * many / few, "%", at_least=85)


if __name__ == "__main__":
    settings = fedchain.Settings(rounds=20)
    fedchain.train_module(Quadratic(int(sys.argv[1])), Quadratic.loss, [no_batch] * 10, Path("out"), settings=settings)
