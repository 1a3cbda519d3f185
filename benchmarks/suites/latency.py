"""Separate voters and an auditor, with 50 ms added to every request to an S3 server."""

import asyncio
import multiprocessing
import os
import runpy
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import fedchain
from suites.figures import ROOT, Bench, Figure, seconds_of
from suites.parties import separate_run
from suites.rounds import Clock
from suites.trivial import per_round

DELAY = 0.05
VOTERS, ROUNDS = 10, 30


def latency(bench: Bench) -> Iterator[Figure]:
    services, spawn = runpy.run_path(str(ROOT / "tests/support/services.py")), multiprocessing.get_context("spawn")
    (bench.folder / "s3").mkdir()
    with services["seaweedfs"](bench.folder / "s3") as s3, services["anvil"]() as rpc:
        (ours, theirs), requests, seconds, asked = spawn.Pipe(), spawn.Value("q"), {}, {}
        relay = spawn.Process(target=_relay, args=(urlsplit(s3.endpoint).port, theirs, requests), daemon=True)
        relay.start()
        try:
            with (
                mock.patch.dict(os.environ, s3.environment("admin", f"http://127.0.0.1:{ours.recv()}")),
                ProcessPoolExecutor(2 * VOTERS, spawn) as pool,
            ):
                for voters in (2 * VOTERS, VOTERS // 2, VOTERS):
                    store, home = f"s3://fedchain/latency-{voters}", bench.folder / str(voters)
                    clock = Clock(lambda: requests.value)
                    seconds[voters] = separate_run(pool, home, store, rpc, voters, ROUNDS, clock)
                    asked[voters] = per_round(list(clock.readings.values()))
                auditing = seconds_of(lambda: fedchain.audit(store, home=home).require(), 3)
        finally:
            relay.kill()
    for voters in sorted(seconds):
        name, usual = f"{voters} separate voters, {1e3 * DELAY:.0f} ms a request", voters == VOTERS
        yield Figure(name, seconds[voters], "s/round", at_most=0.6 if usual else None)
        yield Figure(
            "  requests of all parties", asked[voters], "a round", at_most=15 * voters if voters >= VOTERS else None
        )
    yield Figure(f"audit of {ROUNDS} rounds of {VOTERS} voters, past start-up", auditing, "s")
    one_by_one = DELAY * ROUNDS * (VOTERS + 1)
    yield Figure("the wait of its requests one by one, over that", one_by_one / auditing, "times", at_least=8)


def _relay(port: int, listening: Connection, count: Any) -> None:
    """Pass bytes to and from the server. Those that go to it arrive late and in order, and requests are counted."""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            while data := await reader.read(1 << 20):
                count.value += bool(delay) and data.startswith((b"GET /", b"PUT /", b"HEAD /", b"POST /"))
                loop.call_later(delay, writer.write, data)
        loop.call_later(delay, writer.close)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, requests, DELAY), carry(answers, writer, 0))

    async def serve() -> None:
        server = await asyncio.start_server(connect, "127.0.0.1", 0, backlog=1024)
        listening.send(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(serve())
