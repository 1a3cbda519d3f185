"""A round's overhead on one machine, with trivial local work, beside Flower's and pfl's simulations."""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import median

import fedchain
from fedchain.progress import Status
from suites.figures import Bench, Figure, Skipped
from suites.trivial import Quadratic, no_batch, per_round

REPEATS = 3


@dataclass
class Clock:
    """A progress callback that notes when each update was reached, and what a `meter` read then."""

    meter: Callable[[], float] = float
    ends: dict[int, float] = field(default_factory=dict)
    readings: dict[int, float] = field(default_factory=dict)

    def __call__(self, status: Status) -> None:
        if status.stage == "Training":
            self.ends.setdefault(status.done, time.perf_counter())
            self.readings.setdefault(status.done, self.meter())

    def round_seconds(self) -> float:
        return per_round(list(self.ends.values()))


def rounds(bench: Bench) -> Iterator[Figure]:
    modes, peers = ("processes", "threads"), {"Flower": 3, "pfl": None} if bench.peers else {}
    for voters, count in ((10, 200), (100, 70)):
        times = defaultdict[str, list[float]](list)
        for _ in range(REPEATS):  # The engines take turns, so that a slow spell of the machine falls on all.
            for mode in modes:
                times[mode].append(_round_seconds(bench, voters, count, mode))
            for peer in peers:
                times[peer].append(bench.peer(f"{peer.lower()}_rounds.py", voters, 25))
        seconds = {engine: median(found) for engine, found in times.items()}
        for mode in modes:
            name = f"fedchain in {mode}, {voters} voters: masked, signed, stored and anchored"
            yield Figure(name, seconds[mode], "s/round")
        for peer, target in peers.items():
            yield Figure(f"{peer} simulation, {voters} clients", seconds[peer], "s/round")
            for mode in modes:
                yield Figure(f"that over fedchain in {mode}", seconds[peer] / seconds[mode], "times", at_least=target)
    if not peers:
        raise Skipped("the peers need --peers")


def _round_seconds(bench: Bench, voters: int, count: int, mode: str) -> float:
    clock, out = Clock(), bench.folder / "out"
    fedchain.train_module(
        Quadratic(),
        Quadratic.loss,
        [no_batch] * voters,
        out,
        settings=fedchain.Settings(rounds=count, cohort=voters, local_steps=1),
        processes=mode == "processes",
        home=bench.home,
        progress=clock,
    )
    shutil.rmtree(out)
    return clock.round_seconds()
