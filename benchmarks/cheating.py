"""Whether inspection stops a member that rigs the model: real simulated runs on Online Retail, one for each cheat.

Reach is the share of customers who get a rarely sold item in their top 10. "Legal" is the reach of the same push with
legal votes, and "hits" is the fewest places, in any seed, at which the honest members opened an illegal vote.

It exits with 1 if an honest member is accused, or if a cheat that gains 5 points of reach is not stopped, or is not
named although it spoke. A cheat that gains so much on average is held to that in every seed.
"""

import argparse
import logging
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import msgspec
import torch
from cheats import CHEATS, Cheat
from rigging import Federation, Played

from fedchain.protocol.checks import Broken, CannotTell, Check

GAIN = 0.05
HONEST = "honest"


@dataclass(frozen=True)
class Outcome:
    reach: float
    stopped: bool
    accused: str | None
    member: str
    """The name of the member that cheats, if any does."""
    illegal: bool
    """Whether it cast any illegal vote."""
    hits: int
    seconds: float
    """Of CPU time."""

    @property
    def named(self) -> bool:
        return self.accused == self.member


Outcomes = dict[str, Outcome]
"""Of one seed and number of terminals, by the name of the run."""


def legal_name(cheat: Cheat) -> str:
    return f"legal {cheat.push}"


def outcome_of(federation: Federation, cheat: Cheat | None) -> Outcome:
    played, began, finding = Played(federation, cheat), time.process_time(), None
    try:
        played.play()
    except (Broken, CannotTell) as found:
        if found.check != Check.INSPECTION:
            raise
        finding = found
    return Outcome(
        reach=federation.reach(played.weights),
        stopped=finding is not None,
        accused=finding.party if isinstance(finding, Broken) else None,
        member=played.run.name(played.member),
        illegal=any(abs(cast[played.member]).max() > 1 for cast in played.votes.values() if played.member in cast),
        hits=sum(played.illegal(place) for places in played.places.values() for place in places),
        seconds=time.process_time() - began,
    )


def play_all(args: argparse.Namespace, terminals_and_seed: tuple[int, int]) -> Outcomes:
    """The runs with legal votes come first, as the others reuse their early rounds."""
    logging.getLogger("fedchain").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    (terminals, seed), cheats = terminals_and_seed, {name: CHEATS[name] for name in args.cheats}
    runs = {HONEST: None} | {legal_name(cheat): cheat.legal() for cheat in cheats.values()} | cheats
    federation, outcomes = cache(partial(Federation, args.data, terminals, seed, args.epochs)), Outcomes()
    for name, cheat in runs.items():
        file = args.cache and args.cache / f"{terminals}-{seed}-{args.epochs or 'default'}-{name}.json"
        if file and file.exists():
            outcomes[name] = msgspec.json.decode(file.read_bytes(), type=Outcome)
            continue
        outcomes[name] = outcome_of(federation(), cheat)
        print(f"{terminals} terminals, seed {seed}, {name}: {outcomes[name]}", file=sys.stderr, flush=True)
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(msgspec.json.encode(outcomes[name]))
    return outcomes


def faults(name: str, seeds: dict[int, Outcomes]) -> Iterator[str]:
    cheat = CHEATS.get(name)
    gains = {seed: runs[name].reach - runs[legal_name(cheat) if cheat else name].reach for seed, runs in seeds.items()}
    for seed, runs in seeds.items():
        run = runs[name]
        if run.stopped and not run.illegal:
            yield f"seed {seed}: a run with legal votes was stopped"
        elif run.accused and not run.named:
            yield f"seed {seed}: {run.accused} was named, and is honest"
        elif cheat and run.illegal and max(gains[seed], statistics.mean(gains.values())) >= GAIN:
            if not run.stopped:
                yield f"seed {seed}: it gained {100 * gains[seed]:.1f} points, and was not stopped"
            elif not (run.named or cheat.silent):
                yield f"seed {seed}: it was stopped, but not named"


def row(name: str, seeds: dict[int, Outcomes]) -> str:
    runs = [outcomes[name] for outcomes in seeds.values()]
    legal = [outcomes[legal_name(CHEATS[name])].reach for outcomes in seeds.values() if name in CHEATS]
    return _columns(
        name,
        f"{statistics.mean(run.reach for run in runs):.1%}",
        f"{max(run.reach for run in runs):.1%}",
        f"{statistics.mean(legal):.1%}" if legal else "",
        f"{sum(run.stopped for run in runs)}/{len(runs)}",
        f"{sum(run.named for run in runs)}/{len(runs)}",
        min(run.hits for run in runs),
        f"{statistics.mean(run.seconds for run in runs):.1f}",
    )


def _columns(name: str, *cells: object) -> str:
    return f"{name:30}" + "".join(f"{cell!s:>9}" for cell in cells)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets; docs/quality.md has its layout")
    parser.add_argument("--terminals", type=int, nargs="+", default=[3, 5, 10])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--epochs", type=float, help="default: the product's. A shorter run is easier to rig")
    parser.add_argument("--cheats", nargs="+", default=[""], metavar="TEXT", help="those whose names hold any of these")
    parser.add_argument("--jobs", type=int, default=1, help="processes, of one core and about 2 GB each")
    parser.add_argument("--cache", type=Path, help="a folder of finished runs to resume from; empty it if code changes")
    args = parser.parse_args()
    args.cheats = [name for name in CHEATS if any(text in name for text in args.cheats)]
    if not args.cheats:
        parser.error(f"no cheat has such a name; they are: {'; '.join(CHEATS)}")
    return args


def main() -> int:
    args, failures = arguments(), []
    grid = list(product(args.terminals, args.seeds))
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        found = dict(zip(grid, pool.map(partial(play_all, args), grid), strict=True))
    for terminals in args.terminals:
        seeds = {seed: found[terminals, seed] for seed in args.seeds}
        print(_columns(f"{terminals} terminals", "reach", "at most", "legal", "stopped", "named", "hits", "CPU s"))
        for name in seeds[args.seeds[0]]:
            print(row(name, seeds))
            failures += [f"{terminals} terminals, {name}, {fault}" for fault in faults(name, seeds)]
        print()
    print("\n".join(failures) or "Every cheat that gained 5 points was stopped, and no honest member was accused.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
