"""A round in one process, beside Flower's and pfl's simulations."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import fedchain
from fedchain.progress import Status
from suites.figures import Bench, Figure
from suites.trivial import Quadratic, no_batch, round_seconds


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
    ours = {}
    for voters, count in ((10, 200), (100, 70)):
        clock, settings = Clock(), fedchain.Settings(rounds=count, cohort=voters)
        out = bench.folder / str(voters)
        fedchain.train_module(
            Quadratic(), Quadratic.loss, [no_batch] * voters, out, settings=settings, home=bench.home, progress=clock
        )
        ours[voters] = clock.round_seconds()
        yield Figure(
            f"fedchain, {voters} voters: masked, signed, stored, replayed and anchored", ours[voters], "s/round"
        )
    for voters, seconds in ours.items():
        for peer, target in (("Flower", 3), ("pfl", None)):
            theirs = bench.peer(f"{peer.lower()}_rounds.py", voters, 40)
            yield Figure(f"{peer} simulation, {voters} clients", theirs, "s/round")
            yield Figure(f"{peer} over fedchain, {voters} voters", theirs / seconds, "times", at_least=target)
