"""The coordinator: it closes each round with a signed record, anchors them, and finalises the run."""

from collections.abc import Callable

from fedchain.errors import Unavailable
from fedchain.federation.attendance import LOOK_SECONDS, Attendance, Deserted, longest_wait
from fedchain.federation.ballot_box import BallotBox
from fedchain.federation.finalising import finalise
from fedchain.federation.replica import Replica
from fedchain.ledger.anchoring import Anchoring
from fedchain.ledger.registry import Registry
from fedchain.ledger.sender import Sender
from fedchain.progress import Progress, Status
from fedchain.protocol.messages import sign
from fedchain.protocol.replay import Anchor, State, advance
from fedchain.protocol.tally import Count
from fedchain.storage.journal import Journal
from fedchain.storage.run_store import RunStore
from fedchain.waiting import ticks


class Coordinator:
    def __init__(
        self, store: RunStore, journal: Journal, registry: Registry, sender: Sender, progress: Progress
    ) -> None:
        self._store, self._run, self._registry, self._sender = store, store.run, registry, sender
        self._progress, self._attendance, self._replica = progress, Attendance(store), Replica(store, journal)
        if self._replica.last:
            store.put_record(self._replica.last)  # A crash may have held it back.
        anchors = [self._replica.past(round)[0] for round in range(1, self._replica.catch_up().round + 1)]
        self._anchoring = Anchoring(registry, sender, self._run, anchors)

    def train(self, take_turns: Callable[[], None] | None = None) -> State:
        """Play every round that is left. `take_turns` makes the terminals in this process vote."""
        self._anchoring.catch_up()
        try:
            with self._anchoring:
                while not self._replica.finished:
                    self._report()
                    self._await_chain()
                    if take_turns:
                        take_turns()
                    self._play_round(0 if take_turns else self._run.manifest.deadline)
        except Deserted:
            self._anchoring.catch_up()  # so that a child run can start from the last round
            raise
        self._report()
        return self._replica.state

    def finalise(self) -> None:
        finalise(self._store, self._registry, self._sender, self._anchoring, self._progress)
        self._replica.retire()

    def _play_round(self, deadline: float) -> None:
        before = self._replica.state
        count = self._count_votes(before, deadline)
        record, after = advance(self._run, before, count)
        signed = sign(self._run.ref, self._sender.signer, record)
        self._replica.adopt(signed, after)  # saved before anyone can see it
        if self._run.publishes_tallies:
            self._store.put_tally(record, count.tally)
        self._store.put_record(signed)
        self._anchoring.add(Anchor.of(self._run, record))
        self._attendance.note(before, record)
        self._attendance.stop_if_deserted(after)

    def _count_votes(self, state: State, deadline: float) -> Count:
        box = BallotBox(self._store, state)
        for waited in ticks(deadline, longest=0.1):
            if box.collect():
                break
            if waited > LOOK_SECONDS / 2:
                self._report(self._attendance.waiting_for(state))
        return box.count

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
        self._progress(Status("Training", self._replica.state.updates, self._run.manifest.updates, waiting_for))
