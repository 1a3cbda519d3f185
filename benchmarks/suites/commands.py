"""Every command and its API call on a small and a large generated shop."""

import os
import runpy
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import fedchain
from suites.figures import ROOT, Bench, Figure, seconds_of
from suites.serving import served
from suites.trivial import Quadratic, no_batch

SHOPS = {"small": (3_000, 300, 150), "large": (700_000, 35_000, 7_000)}
"""Rows, customers and items."""


def commands(bench: Bench) -> Iterator[Figure]:
    os.environ["FEDCHAIN_HOME"] = str(bench.home)
    yield Figure("--help", median(bench.fedchain("--help").seconds for _ in range(9)), "s", at_most=0.2)
    yield Figure("demo", bench.fedchain("demo", "--out", "demo").seconds, "s", at_most=30)
    yield from _both(bench, "", ("deploy",), fedchain.deploy)
    for size, shape in SHOPS.items():
        yield from _one_shop(bench, size, shape)
    yield from _among_parties(bench)

    settings, out = fedchain.Settings(rounds=1, local_steps=1), bench.folder / "100MB"
    model = fedchain.train_module(Quadratic(25_000_000), Quadratic.loss, [no_batch] * 3, out, settings=settings).model
    yield Figure(
        "verify, 100 MB model", median(bench.fedchain("verify", model).seconds for _ in range(7)), "s", at_most=1.5
    )
    yield Figure("verify, 100 MB model, API", seconds_of(partial(fedchain.verify, model), 3), "s")
    load = partial(fedchain.load_module, Quadratic(25_000_000), model)
    yield Figure("load_module, 100 MB model, API", seconds_of(load, 3), "s")


def _both(bench: Bench, size: str, command: tuple[object, ...], call: Callable[[], object]) -> Iterator[Figure]:
    """The command in a new process, and then the call in this one, whose imports are done."""
    name = ", ".join(filter(None, (str(command[0]), size)))
    yield Figure(name, bench.fedchain(*command).seconds, "s")
    yield Figure(f"{name}, API", seconds_of(call), "s")


def _one_shop(bench: Bench, size: str, shape: tuple[int, int, int]) -> Iterator[Figure]:
    orders, out, settings = bench.orders(*shape), bench.folder / size, fedchain.Settings(epochs=1)
    model, store, load = out / "model", out / "store", fedchain.Recommender.load
    calls: dict[tuple[object, ...], Callable[[], object]] = {
        ("train", orders, "--out", out, "--epochs", 1): partial(
            fedchain.train, orders, f"{out}-api", settings=settings
        ),
        ("verify", model): partial(fedchain.verify, model),
        ("audit", store): partial(fedchain.audit, store),
        ("report", store): partial(fedchain.report, store, bench.folder / "report.html"),
        ("runs", model): partial(fedchain.history, model),
        ("recommend", model, "--history", orders, "--output", "all.csv"): lambda: (
            load(model).recommend(orders).write(bench.folder / "all.csv")
        ),
        ("similar", model, "--output", "all.csv"): lambda: load(model).similar().write(bench.folder / "all.csv"),
        ("evaluate", orders, "--model", model, "--baselines", "popularity"): lambda: fedchain.evaluate(
            orders, model=load(model), baselines=["popularity"]
        ),
        ("witness", model): partial(fedchain.witness, model),
        ("dispute", model, "--round", 1, "--reason", "bad-record", "--party", "terminal-01"): partial(
            fedchain.dispute, model, round=1, reason="bad-record", party="terminal-02"
        ),
        ("revoke", model, "--yes"): partial(fedchain.revoke, f"{out}-api/model"),
    }
    for command, call in calls.items():
        yield from _both(bench, size, command, call)
        if command[0] == "train":
            began = time.perf_counter()
            with served(bench, model, orders):
                yield Figure(f"serve, {size}, until it listens", time.perf_counter() - began, "s")


def _among_parties(bench: Bench) -> Iterator[Figure]:
    homes = [bench.folder / name for name in "abc"]
    cards = [f"{home}.card" for home in homes]
    keygen = ("keygen", "--name", "a", "--output", cards[0], "--home", homes[0])
    yield from _both(bench, "", keygen, partial(fedchain.keygen, "b", cards[1], home=homes[1]))
    fedchain.keygen("c", cards[2], home=homes[2])
    with runpy.run_path(str(ROOT / "scripts/local_federation.py"))["local_node"]() as rpc:
        home = bench.folder / "opener"
        fedchain.deploy(home=home, rpc=rpc)
        for size, shape in SHOPS.items():
            yield from _one_run(bench, size, shape[0], homes, home, ("--store", bench.folder / "shared", "--rpc", rpc))


def _one_run(
    bench: Bench, size: str, rows: int, members: list[Path], opener: Path, reach: tuple[object, ...]
) -> Iterator[Figure]:
    """Each member holds a copy of the whole shop."""
    orders, cards = bench.folder / f"orders-{rows}.csv", [f"{home}.card" for home in members]
    baskets, settings = len(members) * rows, fedchain.Settings(epochs=1)
    command = ("open", "--items", orders, "--members", *cards, "--size", baskets, "--epochs", 1, "--home", opener)
    opening = partial(
        fedchain.open_run, items=orders, members=cards, store=str(reach[1]), size=baskets, settings=settings
    )
    yield from _both(bench, size, (*command, *reach), partial(opening, home=opener))
    run = opening(home=opener).run
    parties = {opener: ("coordinate", run, *reach)} | dict.fromkeys(
        members, ("terminal", run, "--data", orders, *reach)
    )
    yield Figure(f"coordinate and 3 of terminal, {size}", _together(bench, parties, size), "s")


def _together(bench: Bench, commands: Mapping[Path, tuple[object, ...]], out: str) -> float:
    """Seconds until each home's command has ended."""

    def run(home: Path) -> None:
        replace(bench, folder=home).fedchain(*commands[home], "--home", home, "--out", out)

    with ThreadPoolExecutor(len(commands)) as pool:
        return seconds_of(lambda: list(pool.map(run, commands)))
