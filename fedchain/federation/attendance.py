"""Whom a round is waiting for, and when a run has waited long enough."""

import logging
import time
from collections.abc import Callable
from functools import partial

from fedchain.errors import Unavailable
from fedchain.protocol.messages import Record
from fedchain.protocol.replay import State, drawn
from fedchain.protocol.run import Run
from fedchain.storage.run_store import RunStore

log = logging.getLogger("fedchain")

LOOK_SECONDS = 3.0
"""A party says whom it is waiting for after so long, and looks again as often."""


class Deserted(Unavailable):
    """Too many rounds in a row were void."""


def longest_wait(run: Run) -> float:
    """Seconds for which a party waits for another, or for a node or store, before it stops."""
    return max(60.0, run.manifest.deadline * (run.manifest.patience + 1.0))


def receipts_wait(run: Run) -> float:
    """Seconds for which the coordinator waits for receipts. A voter that died is cheaper to do without."""
    return 0.0 if run.manifest.simulated else min(run.manifest.deadline / 8, 15.0)


def _awaited(store: RunStore, state: State, voted: Callable[[int], object]) -> tuple[str, ...]:
    """The names that hold up the round after `state`. One that lacks a partner's key is not to blame."""
    run, missing = store.run, []
    key_rounds = {t: state.key_rounds[run.group_of[t]] for t in drawn(run, state) if run.masked}
    store.fetch_ahead(store.key_at(round, t) for t, round in key_rounds.items() if not store.has_read_key(round, t))
    for partners in dict.fromkeys(map(run.partners, drawn(run, state))):
        keyless = [t for t in partners if run.masked and not store.key(key_rounds[t], t)]
        missing += keyless or [t for t in partners if not voted(t)]
    return tuple(map(run.name, missing))


class Attendance:
    """Logs each round, and keeps the names of those who were missing since the last update."""

    def __init__(self, store: RunStore) -> None:
        self._store, self._run = store, store.run
        self._missing: dict[str, None] = {}
        self._looked: tuple[int, float, tuple[str, ...]] = (-1, 0.0, ())

    def waiting_for(self, state: State) -> tuple[str, ...]:
        """Looking takes requests that the round does not need, so an answer serves for a few seconds."""
        round, at, names = self._looked
        if round != state.round or time.monotonic() - at > LOOK_SECONDS:
            names = _awaited(self._store, state, partial(self._store.has_vote, state.round + 1))
            self._looked = (state.round, time.monotonic(), names)
        return names

    def note(self, before: State, record: Record) -> None:
        run, cohort = self._run, drawn(self._run, before)
        left_out = [terminal for terminal in cohort if terminal not in record.voters]
        voted = partial(self._store.ballot, record.round, before.record)
        names = (_awaited(self._store, before, voted) or tuple(map(run.name, left_out))) if left_out else ()
        without = f", for want of {', '.join(names)}" if names else ""
        if record.voters:
            self._missing.clear()
            progress = f"update {before.updates + 1} of {run.manifest.updates}"
            log.info(
                "Round %d is %s: %d of %d votes%s.", record.round, progress, len(record.voters), len(cohort), without
            )
        else:
            self._missing.update(dict.fromkeys(names))
            log.warning("Round %d is void%s.", record.round, without)

    def stop_if_deserted(self, state: State) -> None:
        """Every party stops at the same round, and a restart gives the run as many rounds again."""
        if state.voids and state.voids % self._run.manifest.patience == 0:
            raise Deserted(
                f"Stopped after {state.voids} void rounds in a row. Missing: {', '.join(self._missing)}.",
                "Run the same command again once they are back, or open a new run with other members and `parent=RUN`.",
            )
