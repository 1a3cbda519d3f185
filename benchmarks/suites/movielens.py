"""The default run on MovieLens-1M: its time, traffic and audit, and the same data over 1,000 terminals."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import fedchain
from fedchain.protocol.run import Run
from suites.figures import Bench, Figure, folder_bytes, seconds_of
from suites.race import ndcg, write_split
from suites.traffic import rounds_download

CROWD = ("--terminals", 1000, "--cohort", 100)


def movielens(bench: Bench) -> Iterator[Figure]:
    train, out = ("train", write_split(bench), "--items", "items.csv", "--out", "out"), bench.folder / "out"
    yield Figure("train, default settings", bench.fedchain(*train).seconds, "s", at_most=180)
    yield Figure("its NDCG@10", few := ndcg(bench, out / "model"), "")
    yield from _traffic(out)
    yield from _audit(bench, out)
    shutil.rmtree(out)

    bench.fedchain(*train, "--votes", "open")
    yield from _traffic(out)
    shutil.rmtree(out)

    ran = bench.fedchain(*train, *CROWD, watch_memory=True)
    yield Figure("1,000 terminals, 100 a round", ran.seconds, "s")
    yield Figure("its peak memory", ran.gigabytes, "GB", at_most=4)
    yield Figure("its NDCG@10", many := ndcg(bench, out / "model"), "")
    yield Figure("that over the NDCG@10 of 10 terminals", 100 * many / few, "%", at_least=85)


def _traffic(out: Path) -> Iterator[Figure]:
    run, count = Run((out / "model/manifest.json").read_bytes()), len(list(out.glob("store/*/*/votes/*")))
    mode, rounds, votes = run.manifest.votes, run.manifest.updates, folder_bytes(out, "store/*/*/votes/*")
    yield Figure(f"{mode}: a vote of {run.parameters:,} parameters", 8 * votes / count / run.parameters, "bits each")
    yield Figure(f"{mode}: up, for a terminal's turn", folder_bytes(out, "store/*/0x*/*/*") / count / 1e3, "kB")
    yield Figure(f"{mode}: down, for a terminal and round", rounds_download(out / "store") / rounds / 1e3, "kB")
    yield Figure(f"{mode}: the store, after {rounds} rounds", folder_bytes(out / "store") / 1e6, "MB")


def _audit(bench: Bench, out: Path) -> Iterator[Figure]:
    written = [path.stat().st_mtime for path in out.glob("store/*/*/records/*")]
    block = os.urandom(Run((out / "model/manifest.json").read_bytes()).parameters)
    blocks = len(list(out.glob("store/*/*/votes/*"))) + 4 * len(written)
    training = max(written) - min(written)
    auditing = seconds_of(lambda: fedchain.audit(out / "store", home=bench.home).require(), 3)
    hashing = seconds_of(lambda: [hashlib.sha256(block) for _ in range(blocks)], 3)
    yield Figure("the rounds of training", training, "s")
    yield Figure("audit, past start-up", auditing, "s")
    yield Figure("training over audit", training / auditing, "times", at_least=20)
    yield Figure(
        "audit over SHA-256 of the votes, at a byte a parameter, and the weights",
        auditing / hashing,
        "times",
        at_most=4,
    )
