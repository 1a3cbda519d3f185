"""The coordinator: it closes each round with a signed record, anchors them, and finalises the run."""

import logging
from collections.abc import Callable
from functools import partial

from fedchain.errors import Unavailable
from fedchain.federation.attendance import Attendance, Deserted, longest_wait
from fedchain.federation.ballot_box import BallotBox
from fedchain.federation.finalising import finalise
from fedchain.federation.replica import Replica
from fedchain.ledger.anchoring import Anchoring
from fedchain.ledger.registry import Registry
from fedchain.ledger.sender import Sender
from fedchain.progress import Progress, Status
from fedchain.protocol.messages import sign
from fedchain.protocol.replay import Anchor, State, advance
from fedchain.storage.journal import Journal
from fedchain.storage.run_store import RunStore
from fedchain.waiting import patiently, ticks

log = logging.getLogger("fedchain")


class Coordinator:
    def __init__(
        self, store: RunStore, journal: Journal, registry: Registry, sender: Sender, progress: Progress
    ) -> None:
        self._store, self._run, self._registry, self._sender = store, store.run, registry, sender
        self._progress = progress
        # A simulation has nobody to wait for, so its user hears of a failure at once.
        self._wait = 0 if self._run.manifest.simulated else longest_wait(self._run)
        self._attendance = Attendance(store)
        self.replica = patiently(partial(Replica, store, journal), self._wait)
        patiently(self._recover, self._wait)
        anchors = (self.replica.past(round)[0] for round in range(1, self.replica.state.round + 1))
        self._anchoring = Anchoring(registry, sender, self._run, anchors)

    def train(self, take_turns: Callable[[], None] | None = None) -> State:
        """Play every round that is left. `take_turns` makes the terminals in this process vote."""
        patiently(self._anchoring.catch_up, self._wait)
        try:
            with self._anchoring:
                while not self.replica.finished:
                    self._report()
                    self._await_chain()
                    if take_turns:
                        take_turns()
                    self._play_round(0 if take_turns else self._run.manifest.deadline)
        except Deserted:
            patiently(self._anchoring.catch_up, self._wait)  # so that a child run can start from the last round
            raise
        self._report()
        return self.replica.state

    def finalise(self) -> None:
        finalise(self._store, self._registry, self._sender, self._anchoring, self._progress, self._wait)

    def _play_round(self, deadline: float) -> None:
        state = self.replica.state
        box = BallotBox(self._store, state)
        for waited in ticks(deadline, longest=0.25):
            if patiently(box.collect, self._wait):
                break
            if waited > 1:
                self._report(patiently(partial(self._attendance.waiting_for, state), self._wait))

        record, after = advance(self._run, state, box.count)
        signed = sign(self._run.ref, self._sender.signer, record)
        patiently(partial(self.replica.adopt, signed, after), self._wait)  # saved before anyone can see it
        if self._run.publishes_tallies:
            patiently(partial(self._store.put_tally, record, box.count.tally), self._wait)
        patiently(partial(self._store.put_record, signed), self._wait)
        self._anchoring.add(Anchor.of(self._run, record))

        patiently(partial(self._attendance.note, state, record), self._wait)
        self._attendance.stop_if_deserted(after)

    def _recover(self) -> None:
        """Publish a record that a crash held back, and take up any that this home has no note of."""
        if self.replica.last:
            self._store.put_record(self.replica.last)
        while self.replica.follow():
            pass

    def _await_chain(self) -> None:
        for _ in ticks(longest_wait(self._run)):
            if self._anchoring.within_lag():
                return
            self._report(("the chain",))
        raise Unavailable(
            f"The chain is {self._run.manifest.max_lag} rounds behind, and is not catching up.",
            "Check the node, and run the same command again.",
        )

    def _report(self, waiting_for: tuple[str, ...] = ()) -> None:
        self._progress(Status("Training", self.replica.state.updates, self._run.manifest.updates, waiting_for))
