"""Ten separate voters and an auditor, with 50 ms added to every request to an S3 server."""

import asyncio
import multiprocessing
import os
import runpy
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from unittest import mock
from urllib.parse import urlsplit

import fedchain
from suites.figures import ROOT, Bench, Figure, seconds_of
from suites.parties import separate_run

DELAY = 0.05
VOTERS, ROUNDS = 10, 30


def latency(bench: Bench) -> Iterator[Figure]:
    services, spawn = runpy.run_path(str(ROOT / "tests/support/services.py")), multiprocessing.get_context("spawn")
    (bench.folder / "s3").mkdir()
    with services["seaweedfs"](bench.folder / "s3") as s3, services["anvil"]() as rpc:
        ours, theirs = spawn.Pipe()
        relay = spawn.Process(target=_relay, args=(urlsplit(s3.endpoint).port, theirs), daemon=True)
        relay.start()
        try:
            with (
                mock.patch.dict(os.environ, s3.environment("admin", f"http://127.0.0.1:{ours.recv()}")),
                ProcessPoolExecutor(VOTERS, spawn) as pool,
            ):
                store = "s3://fedchain/latency"
                seconds = separate_run(pool, bench.home, store, rpc, VOTERS, ROUNDS)
                auditing = seconds_of(lambda: fedchain.audit(store, home=bench.home).require(), 3)
        finally:
            relay.kill()
    yield Figure(f"{VOTERS} separate voters, {1e3 * DELAY:.0f} ms a request", seconds, "s/round", at_most=0.6)
    yield Figure(f"audit of those {ROUNDS} rounds, past start-up", auditing, "s")
    one_by_one = DELAY * ROUNDS * (2 * VOTERS + 1)
    yield Figure("the wait of its requests one by one, over that", one_by_one / auditing, "times", at_least=8)


def _relay(port: int, listening: Connection) -> None:
    """Pass bytes to and from the server. Those that go to it arrive late, and in order."""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            while data := await reader.read(1 << 20):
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
