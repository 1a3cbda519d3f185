"""Separate processes on anvil and SeaweedFS, with and without faults.

FEDCHAIN_FAULTS=120 makes the fault run a long one, and FEDCHAIN_FAULT_SEED another.
"""

import os
import random
import resource
import time
from collections import Counter, defaultdict

import pytest

from fedchain.protocol.run import RunRef
from fedchain.waiting import ticks
from tests.support import services
from tests.support.commands import python
from tests.support.processes import Processes
from tests.support.proxy import proxy

pytestmark = pytest.mark.slow


def test_six_terminals_finish_with_two_second_blocks(tmp_path, seaweedfs, monkeypatch):
    with (
        services.anvil("--block-time", "2") as node,
        Processes(tmp_path, node, seaweedfs, monkeypatch, 6, "--rounds", "40") as federation,
    ):
        report = federation.require_one_verified_model()
    assert [turns.counted for turns in report.turns] == [40] * 6
    assert "key fingerprint" in federation.parties[1].log
    assert "INFO Round 40 is update 40 of 40" in federation.parties[1].log


def test_the_local_federation_script(tmp_path):
    services.anvil_binary()
    done = python(services.ROOT / "scripts/local_federation.py", tmp_path / "federation", "--rounds", "5")
    assert done.code == 0, done.out + done.err
    assert "among 4 parties: 1," in done.out
    assert done.out.endswith("Audit: holds.\n")


class Faults:
    """Each method is one fault. The run is held to a few updates between two faults, so that all land inside it."""

    def __init__(self, federation, node, node_line, store_line, chance):
        self.federation, self.node, self.chance = federation, node, chance
        self.node_line, self.store_line = node_line, store_line
        self.published = defaultdict(set)
        self.updates, self.allowed = set(), 0
        store_line.intercept = self._watch

    def _watch(self, method, path, body):
        if method == "PUT":
            self.published[path].add(hash(body))
            if "/records/" in path and b'"voters":[]' not in body:
                if len(self.updates | {path}) > self.allowed:
                    return 503, b""
                self.updates.add(path)
        return None

    def kill_coordinator(self):
        self._restart(self.federation.parties[0])

    def kill_terminal(self):
        self._restart(self.chance.choice(self.federation.parties[1:]))

    def node_outage(self):
        self._cut(self.node_line)

    def store_outage(self):
        self._cut(self.store_line)

    def reorganisation(self):
        run = RunRef.parse(self.federation.run)
        logs = services.rpc(self.node, "eth_getLogs", {"fromBlock": "0x0", "topics": [None, run.id]})
        depth = int(services.rpc(self.node, "eth_blockNumber"), 16) - int(logs[-1]["blockNumber"], 16) + 1
        services.rpc(self.node, "anvil_reorg", depth if len(logs) > 1 else 1, [])  # undoes the last anchors

    def dropped_transaction(self):
        dropped = []

        def swallow(method, _):
            if method == "eth_sendRawTransaction" and not dropped:
                dropped.append(method)
                return {"result": "0x" + "00" * 32}
            return None

        self.node_line.on_rpc(swallow)
        self.allowed += 4  # enough for another batch
        assert any(dropped for _ in ticks(120, sleep=self.supervise))

    def full_disk(self):
        """With a file size limit of nothing, every write of that process fails, as it does on a full disk."""
        pid = self.chance.choice(self.federation.parties).process.pid
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        time.sleep(self.chance.uniform(0.3, 1.5))
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    def supervise(self, pause):
        """As a service manager would, start again a party that has stopped resumably."""
        time.sleep(pause)
        for party in self.federation.parties:
            if party.process.poll():
                assert party.process.returncode == 3, party.log[-3000:]
                self._restart(party)

    def _restart(self, party):
        party.kill()
        party.start()

    def _cut(self, line):
        line.down = True
        time.sleep(self.chance.uniform(0.3, 2))
        line.down = False


def test_a_run_under_faults_finishes_and_its_audit_holds(tmp_path, seaweedfs, monkeypatch):
    kinds = [
        "kill_coordinator",
        "kill_terminal",
        "node_outage",
        "store_outage",
        "reorganisation",
        "dropped_transaction",
        "full_disk",
    ]
    chance = random.Random(int(os.environ.get("FEDCHAIN_FAULT_SEED", 0)))
    plan = [kinds[i % len(kinds)] for i in range(int(os.environ.get("FEDCHAIN_FAULTS", len(kinds))))]
    chance.shuffle(plan)
    rounds = 3 * len(plan) + 4 * plan.count("dropped_transaction") + 5
    flags = ("--rounds", rounds, "--deadline", 2, "--patience", 100, "--max-lag", 8)

    with (
        services.anvil("--block-time", "0.5") as node,
        proxy(node) as node_line,
        proxy(seaweedfs.endpoint) as store_line,
    ):
        federation = Processes(tmp_path, node_line.url, seaweedfs, monkeypatch, 3, *flags, endpoint=store_line.url)
        faults = Faults(federation, node, node_line, store_line, chance)
        with federation:
            for kind in plan:
                reached = len(faults.updates) + 1
                faults.allowed += 3
                assert any(len(faults.updates) >= reached for _ in ticks(180, longest=0.02, sleep=faults.supervise))
                time.sleep(chance.uniform(0, 0.05))
                getattr(faults, kind)()
            assert len(faults.updates) < rounds, "every fault fell inside the run"
            faults.allowed = 10**9
            assert any(
                all(p.process.poll() == 0 for p in federation.parties) for _ in ticks(600, sleep=faults.supervise)
            )
            report = federation.require_one_verified_model()

    assert [path for path, versions in faults.published.items() if len(versions) > 1] == [], "signed or masked twice"
    print(f"\n{dict(Counter(plan))}: {report.rounds} rounds, {report.void_rounds.count} void")
