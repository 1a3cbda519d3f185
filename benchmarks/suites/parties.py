"""A round among three terminal processes and a coordinator, with instant blocks and with blocks of 2 s."""

import multiprocessing
import runpy
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import torch

import fedchain
from suites.figures import ROOT, Bench, Figure
from suites.rounds import Clock
from suites.trivial import Quadratic, no_batch

ROUNDS, REPEATS = 300, 3


def terminal(run: str, home: Path, store: str, rpc: str) -> None:
    torch.set_num_threads(1)
    fedchain.module_terminal(run, Quadratic(), Quadratic.loss, no_batch, f"{home}-out", store=store, home=home, rpc=rpc)


def separate_run(
    pool: ProcessPoolExecutor, home: Path, store: str, rpc: str, voters: int, rounds: int, clock: Clock
) -> float:
    """Seconds a round, with every terminal in a process of the pool and voting in every round."""
    homes = [home / f"shop-{i}" for i in range(voters)]
    cards = [fedchain.keygen(own.name, f"{own}.card", home=own) for own in homes]
    settings = fedchain.Settings(rounds=rounds, cohort=voters, local_steps=1)
    run = fedchain.open_module_run(Quadratic(), members=cards, store=store, settings=settings, home=home, rpc=rpc).run
    terminals = [pool.submit(terminal, str(run), own, store, rpc) for own in homes]
    fedchain.coordinate(str(run), out=home / "out", home=home, progress=clock)
    for party in terminals:
        party.result()
    return clock.round_seconds()


def parties(bench: Bench) -> Iterator[Figure]:
    local_node = runpy.run_path(str(ROOT / "scripts/local_federation.py"))["local_node"]
    store, seconds = bench.store or str(bench.folder / "store"), {"instant": list[float](), "2 s": list[float]()}
    with (
        ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool,
        local_node() as instant,
        local_node("--block-time", "2") as slow,
    ):
        for turn, (blocks, rpc) in enumerate([("instant", instant), ("2 s", slow)] * REPEATS):
            seconds[blocks].append(separate_run(pool, bench.folder / str(turn), store, rpc, 3, ROUNDS, Clock()))
    place = "S3" if bench.store else "a folder"
    for blocks, times in seconds.items():
        yield Figure(f"3 separate terminals on {place}, {blocks} blocks", median(times), "s/round", at_most=0.15)
    yield Figure(
        "slowdown from 2 s blocks", 100 * (median(seconds["2 s"]) / median(seconds["instant"]) - 1), "%", at_most=10
    )
