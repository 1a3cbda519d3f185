"""How well a reader of the store can tell who holds an item, as an AUC: 0.5 is a guess, and 1 is certainty.

One estimator serves every figure. It decodes what it can: each vote file on its own, and the sum of each group's
files, whole or not. It regresses those on the lists of who sent them, which gives each terminal's mean vote. An item
whose vector a terminal keeps moving, and whose score it pushes up, is then taken to be that terminal's.
"""

import logging
import random
from collections.abc import Iterator
from functools import partial
from unittest import mock

import numpy as np
import trials
from numpy.typing import NDArray

import fedchain
from fedchain.federation.terminal import Terminal
from fedchain.protocol import masks, votes
from fedchain.protocol.manifest import VoteMode
from fedchain.protocol.replay import State
from fedchain.protocol.run import RunRef
from fedchain.protocol.tally import VoteFile
from fedchain.protocol.weights import spans
from fedchain.storage.run_store import RunStore
from fedchain.storage.store import Store
from fedchain.tables import write_table

TERMINALS, ABSENT = 20, 0.1
Floats = NDArray[np.float64]


def observations(store: RunStore, rounds: int) -> Iterator[tuple[list[int], NDArray[np.int8]]]:
    """Who sent it, and the sum of their votes if no mask is in the way."""
    run = store.run
    for round in range(1, rounds + 1):
        for group in run.groups:
            payloads = {t: VoteFile(data).payload for t in group if (data := store.vote(round, t))}
            for senders in [[t] for t in payloads] + [list(payloads)] * (len(payloads) > 1):
                if run.masked:
                    total = np.sum([np.frombuffer(payloads[t], np.uint8) for t in senders], 0, np.uint8) + np.uint8(
                        0x77
                    )
                    yield (
                        senders,
                        np.concatenate((total & 15, total >> 4))[: run.parameters].astype(np.int8) - np.int8(7),
                    )
                else:
                    yield senders, np.sum([votes.decode_open(payloads[t], run.parameters) for t in senders], 0, np.int8)


def estimate(store: RunStore, rounds: int) -> Floats:
    """For each terminal and item, how likely the terminal is to hold it."""
    at = {tensor.name: (span, tensor.shape) for tensor, span in spans(store.run.manifest.tensors)}
    (vectors, shape), (appeal, _) = at["items"], at["appeal"]
    gram, moments = np.zeros((TERMINALS, TERMINALS)), np.zeros((TERMINALS, shape[0], 2))
    for senders, seen in observations(store, rounds):
        # What still has a mask on it is as likely to be out of range as not, and counts for next to nothing.
        weight = 1.0 if np.abs(seen).max() <= len(senders) else 1e-6
        moved = np.square(seen[vectors].reshape(shape), dtype=np.float32).mean(1)
        gram[np.ix_(senders, senders)] += weight
        moments[senders] += weight * np.column_stack((moved, -seen[appeal]))
    means = np.linalg.lstsq(gram, moments.reshape(TERMINALS, -1), rcond=1e-3)[0].reshape(moments.shape)
    scores: Floats = (means / means.std((0, 1))).sum(2)
    return scores


def pairs_won(scores: Floats, holds: NDArray[np.bool_]) -> tuple[float, int]:
    """Wins and pairs, over each item's pairs of one row that holds it and one that does not. A tie is half a win."""
    pairs = holds[:, None] & ~holds[None]
    lead = np.round(scores[:, None] - scores[None], 9)[pairs]
    return float((lead > 0).sum() + (lead == 0).sum() / 2), len(lead)


def study(name: str, mode: VoteMode, options: trials.Options, seed: int) -> trials.Figures:
    """A default run, but that each terminal misses a tenth of its turns after publishing its key."""
    rows, vote = trials.purchases(options.data, name), Terminal.vote
    owner = np.random.default_rng(seed).permutation(len(rows.users))[rows.user] % TERMINALS
    holds = np.zeros((TERMINALS, len(rows.items)), bool)
    holds[owner, rows.item] = True

    def unless_absent(terminal: Terminal, state: State) -> list[int]:
        absent = random.Random(f"{seed} {terminal.index} {state.round}").random() < ABSENT
        return [] if absent else vote(terminal, state)

    with trials.scratch() as folder, mock.patch.object(Terminal, "vote", unless_absent):
        assert rows.time is not None
        items, shops = np.array(rows.items, object), np.array([f"{i:03}" for i in range(TERMINALS)], object)
        table = folder / "rows.csv"
        write_table(table, {"user": rows.user, "item": items[rows.item], "position": rows.time, "shop": shops[owner]})
        columns, settings = fedchain.Columns(terminal="shop"), fedchain.Settings(votes=mode, seed=seed, patience=1000)
        trained = fedchain.train(table, folder / "out", columns=columns, settings=settings, home=folder)
        store = RunStore.open(Store(trained.store), RunRef.parse(trained.run).id)
        scores, groups = estimate(store, trained.rounds), list(map(list, store.run.groups))

    member = np.sum([pairs_won(scores[group], holds[group]) for group in groups], 0)
    group = pairs_won(np.array([scores[g].sum(0) for g in groups]), np.array([holds[g].any(0) for g in groups]))
    voids = trained.rounds - store.run.manifest.updates
    return {"which member": member[0] / member[1], "which group": group[0] / group[1], "void rounds": voids}


def without_masks(name: str, options: trials.Options, seed: int) -> trials.Figures:
    """The control: the estimator must see through masked files whose masks are all zero."""
    with mock.patch.object(masks, "mask", lambda vote, _, __, keys, *___: votes.pack(vote, len(keys)).tobytes()):
        return study(name, "masked", options, seed)


if __name__ == "__main__":
    logging.getLogger("fedchain").setLevel(logging.ERROR)
    studies: dict[str, trials.Study] = {
        "open": partial(study, "retail", "open"),
        "masked": partial(study, "retail", "masked"),
        "control": partial(without_masks, "retail"),
    }
    trials.main(__doc__, studies)
