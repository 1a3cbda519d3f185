"""The loop of a terminal that runs on its own: replay each record, take its turns, and witness the end."""

import logging
import time
from contextlib import suppress

from fedchain.errors import Unavailable
from fedchain.federation.attendance import LOOK_SECONDS, Attendance, longest_wait
from fedchain.federation.finalising import await_final
from fedchain.federation.replica import Replica
from fedchain.federation.terminal import Terminal
from fedchain.ledger.registry import Registry
from fedchain.ledger.standing import Stage, Standing
from fedchain.progress import REPORT_SECONDS, Progress, Status
from fedchain.protocol.checks import CannotTell
from fedchain.protocol.replay import claims_next, drawn
from fedchain.protocol.run import COORDINATOR
from fedchain.protocol.signing import Signer
from fedchain.provenance.disputing import require_disputes_heard
from fedchain.provenance.witnessing import witness
from fedchain.storage.home import Home
from fedchain.waiting import ticks

log = logging.getLogger("fedchain")

CHAIN_POLL_SECONDS = 2.0
_KEYS_SECONDS = 0.3
"""Partners publish their keys at about the same moment, so a terminal asks for those again before anything else."""


class _RoundOver(Exception):
    pass


class TerminalLoop:
    """Raises `Broken` at the first thing that the coordinator does wrong."""

    def __init__(self, replica: Replica, terminal: Terminal, registry: Registry, progress: Progress) -> None:
        self._replica, self._terminal, self._registry, self._progress = replica, terminal, registry, progress
        self._store, self._run = replica.store, replica.run
        self._attendance = Attendance(replica.store)
        self._wait = longest_wait(replica.run)
        self._anchored = 0
        self._next_poll = self._next_look = self._next_report = 0.0
        self._withheld: CannotTell | None = None

    def train(self) -> None:
        """Catch up, then take turns and replay records until the last update."""
        self._replica.check_store()
        self._catch_up()
        while not self._replica.finished:
            self._await_record()
            self._attendance.stop_if_deserted(self._replica.state)
        self._report(())

    def finish(self, home: Home, signer: Signer) -> None:
        """Witness the run, if this terminal is a witness, and wait until it is final."""
        to_sign = signer.address in self._run.terms.witnesses

        def step(waited: float) -> Standing:
            nonlocal to_sign
            standing = self._registry.standing(self._run.id)
            self._replica.check_chain(standing)
            if to_sign and standing.stage is Stage.OPEN:
                try:
                    require_disputes_heard(self._store, self._registry)
                except CannotTell:
                    if waited > self._wait:
                        raise
                else:
                    witness(home, self._store, [signer], self._replica.state)
                    to_sign = False
            return standing

        await_final(self._store, self._registry, step, self._progress)

    def _await_record(self) -> None:
        waiting_for: tuple[str, ...] = ()
        waited_before = False  # The caller has just caught up.
        for waited in ticks(self._wait, longest=0.1):
            if waited_before and self._catch_up():
                return
            waited_before = True
            if not self._chain_is_near():
                waiting_for = (COORDINATOR if self._anchored > self._replica.state.round else "the chain",)
            else:
                self._take_turn()
                if waited > LOOK_SECONDS / 2:
                    waiting_for = self._attendance.waiting_for(self._replica.state) or (COORDINATOR,)
            self._report(waiting_for)
        raise self._withheld or Unavailable(
            f"Round {self._replica.state.round + 1} has had no record for {self._wait:.0f} s. "
            f"Missing: {', '.join(dict.fromkeys((COORDINATOR, *waiting_for)))}.",
            "Run the same command again once the coordinator is back.",
        )

    def _catch_up(self) -> bool:
        """Replay every published record, so that no turn is taken in a round that is over."""
        began = self._replica.state.round
        try:
            while True:
                before = self._replica.state
                record = self._replica.follow(self._terminal.index)
                if record is None:
                    break
                self._withheld = None
                self._report(())
                self._attendance.note(before, record)
                if self._terminal.voted_in(record.round) and self._terminal.index not in record.voters:
                    log.warning(
                        "Round %d does not count this terminal's vote. If its whole group voted in time, "
                        "`fedchain dispute RUN --round %d --reason left-out` says so on the chain.",
                        record.round,
                        record.round,
                    )
        except CannotTell as finding:
            self._withheld = finding  # A store may show a record a moment before its votes.
        return self._replica.state.round > began

    def _take_turn(self) -> None:
        state = self._replica.state
        if self._withheld is None and self._terminal.index in drawn(self._run, state):
            self._terminal.offer_key(state)
            self._next_look = time.monotonic() + LOOK_SECONDS
            with suppress(_RoundOver):
                for _ in ticks(_KEYS_SECONDS):
                    if not self._terminal.vote(state, self._in_turn):
                        break

    def _in_turn(self, done: float) -> None:
        """Show a long turn's progress, and abandon the turn once its round has closed without it."""
        now, state = time.monotonic(), self._replica.state
        if now >= self._next_report:
            self._next_report = now + REPORT_SECONDS
            self._progress(Status("Training", state.updates, self._run.manifest.updates, turn=done))
        if now >= self._next_look:
            self._next_look = now + LOOK_SECONDS
            if (signed := self._store.record(state.round + 1)) and claims_next(state, signed.message):
                raise _RoundOver

    def _chain_is_near(self) -> bool:
        """Look at the chain now and then. While its node is down, training goes on up to the lag allowed."""
        lagging = self._replica.state.round - self._anchored >= self._run.manifest.max_lag
        if time.monotonic() >= self._next_poll - (CHAIN_POLL_SECONDS * 0.9 if lagging else 0):
            pause = CHAIN_POLL_SECONDS
            self._replica.check_store()
            try:
                standing = self._registry.outlasting(0).standing(self._run.id)
                self._replica.check_chain(standing)
                self._anchored = standing.rounds
            except Unavailable as error:
                log.warning("%s", error.cause)
                pause *= 3
            self._next_poll = time.monotonic() + pause
        # A chain that is ahead holds records that this terminal has not been shown.
        return 0 <= self._replica.state.round - self._anchored < self._run.manifest.max_lag

    def _report(self, waiting_for: tuple[str, ...]) -> None:
        self._progress(Status("Training", self._replica.state.updates, self._run.manifest.updates, waiting_for))
