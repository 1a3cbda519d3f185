"""A round in one process, beside Flower's and pfl's simulations."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

import fedchain
from fedchain.progress import Status
from suites.figures import Bench, Figure
from suites.trivial import Quadratic, no_batch, round_seconds

REPEATS = 3


@dataclass
class Clock:
    """A progress callback that notes when each update was reached."""

    ends: dict[int, float] = field(default_factory=dict)

    def __call__(self, status: Status) -> None:
        if status.stage == "Training":
            self.ends.setdefault(status.done, time.perf_counter())

    def round_seconds(self) -> float:
        return round_seconds(list(self.ends.values()))


def rounds(bench: Bench) -> Iterator[Figure]:
    ours: dict[int, dict[str, float]] = {}
    for voters, count in ((10, 200), (100, 70)):
        ours[voters] = {}
        for mode in ("threads", "processes"):
            ours[voters][mode] = median(_round_seconds(bench, voters, count, mode) for _ in range(REPEATS))
            name = f"fedchain in {mode}, {voters} voters: masked, signed, stored and anchored"
            yield Figure(name, ours[voters][mode], "s/round")
    for voters, modes in ours.items():
        for peer, target in (("Flower", 3), ("pfl", None)):
            theirs = median(bench.peer(f"{peer.lower()}_rounds.py", voters, 25) for _ in range(REPEATS))
            yield Figure(f"{peer} simulation, {voters} clients", theirs, "s/round")
            for mode, seconds in modes.items():
                name = f"{peer} over fedchain in {mode}, {voters} voters"
                yield Figure(name, theirs / seconds, "times", at_least=target)


def _round_seconds(bench: Bench, voters: int, count: int, mode: str) -> float:
    clock, out = Clock(), bench.folder / "out"
    fedchain.train_module(
        Quadratic(),
        Quadratic.loss,
        [no_batch] * voters,
        out,
        settings=fedchain.Settings(rounds=count, cohort=voters),
        processes=mode == "processes",
        home=bench.home,
        progress=clock,
    )
    shutil.rmtree(out)
    return clock.round_seconds()
