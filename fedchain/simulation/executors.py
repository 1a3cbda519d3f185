"""Playing the turns of a simulation's terminals on all cores, in threads or in forks of this process."""

import logging
import mmap
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import torch

from fedchain.errors import Unavailable
from fedchain.federation.terminal import Terminal
from fedchain.protocol.replay import State, drawn
from fedchain.protocol.run import Run
from fedchain.simulation.forks import Forks, can_fork
from fedchain.storage.journal import Journal
from fedchain.training.hardware import all_cores, core_count

log = logging.getLogger("fedchain")

TerminalAt = Callable[[int], Terminal]
"""Makes the terminal at a place in the roster, from its notes."""
Play = Callable[[State], None]
"""Makes the terminals that are drawn for the next round vote."""

_SPARE_PARAMETERS = 25_000_000
"""The most that all forks together may train while there are more of them than cores."""
START_SECONDS = 10.0


@contextmanager
def executor(
    run: Run, journal: Journal, terminal_at: TerminalAt, workers: int | None, processes: bool
) -> Iterator[Play]:
    """`journal` is the terminals', and has not been used yet."""
    voters = sum(map(len, run.groups[: run.manifest.groups_per_round]))
    count = min(workers or _fork_count(voters, run.parameters), voters)
    if processes and count > 1 and can_fork():
        with closing(_Forked(run, journal, terminal_at)) as forked:
            if forked.start(count):
                yield forked.play
                return

    def play(state: State) -> None:
        cohort = [terminal_at(index) for index in drawn(run, state)]
        for terminal in cohort:
            terminal.offer_key(state)
        list(pool.map(lambda terminal: terminal.vote(state), cohort))

    with all_cores(workers) as pool:
        yield play


def _fork_count(voters: int, parameters: int) -> int:
    """Five turns in two forks leave a core idle for a third of the round. In five, the system spreads them evenly."""
    cores = core_count()
    return voters if voters % cores and voters < 4 * cores and voters * parameters <= _SPARE_PARAMETERS else cores


class _Offer(NamedTuple):
    """Take these terminals up, and publish their keys."""

    terminals: list[int]
    state: State
    """Without its weights."""


class _Forked:
    """A turn is taken up from the journal, so any fork can play any terminal."""

    def __init__(self, run: Run, journal: Journal, terminal_at: TerminalAt) -> None:
        self._run, self._journal, self._terminal_at = run, journal, terminal_at
        self._forks = Forks(self._work)
        self._weights = np.frombuffer(mmap.mmap(-1, 4 * run.parameters), np.int32)
        """In memory that the forks share."""
        self._turns: list[tuple[Terminal, State]] = []
        """In a fork, those that have a key and are yet to vote."""

    def start(self, count: int) -> bool:
        """Whether forks can train. They cannot once torch has set a GPU up, or if they inherit a lock that is held."""
        try:
            self._journal.share(multiprocessing.get_context("fork").Lock())
            self._forks.start(count)
            self._forks.run(["try"] * count, START_SECONDS)
        except (OSError, RuntimeError, Unavailable) as error:
            log.debug("Training in threads, as forks do not work here: %r", error)
            self.close()
            self._journal.share(None)
            return False
        return True

    def close(self) -> None:
        self._forks.stop()

    def play(self, state: State) -> None:
        self._weights[:] = state.weights
        bare, count = replace(state, weights=state.weights[:0]), len(self._forks)
        self._forks.run([_Offer(share.tolist(), bare) for share in np.array_split(drawn(self._run, state), count)])
        self._forks.run(["vote"] * count)

    def _work(self, task: _Offer | Literal["try", "vote"]) -> None:
        if isinstance(task, _Offer):
            state = replace(task.state, weights=self._weights)
            self._turns = [(self._terminal_at(index), state) for index in task.terminals]
            for terminal, state in self._turns:
                terminal.offer_key(state)
        elif task == "vote":
            for terminal, state in self._turns:
                terminal.vote(state)
        else:
            torch.set_num_threads(1)
            self._journal.get("state")
            with torch.enable_grad():
                square = torch.ones(64, 64, requires_grad=True)
                torch.autograd.grad((square @ square).sum(), square)
