"""The draw: a shuffled rotation of the groups, in which a group that fails its turn sits some out."""

import hashlib
import struct
from collections.abc import Collection
from dataclasses import dataclass

from fedchain.protocol.manifest import Manifest

LONGEST_REST = 32


@dataclass(frozen=True)
class Rotation:
    """The draw of one round, and what the next draw needs to know."""

    cohort: tuple[int, ...]
    """The groups drawn, ascending."""
    laps: int
    queue: tuple[int, ...]
    """Groups that have yet to take their turn in the current lap."""
    rest: tuple[int, ...]
    """For each group, the turns that it has still to sit out."""
    penalty: tuple[int, ...]
    """For each group, the length of its last rest, or 0 once it has completed a turn."""


def first_draw(manifest: Manifest) -> Rotation:
    none = (0,) * len(manifest.groups)
    return next_draw(manifest, Rotation((), 0, (), none, none), failed=())


def next_draw(manifest: Manifest, last: Rotation, failed: Collection[int]) -> Rotation:
    """The draw after `last`, whose groups in `failed` lacked at least one counted vote."""
    rest, penalty = list(last.rest), list(last.penalty)
    for group in last.cohort:
        penalty[group] = min(2 * penalty[group] or 1, LONGEST_REST) if group in failed else 0
        rest[group] = penalty[group]

    wanted = max(1, min(manifest.groups_per_round, rest.count(0)))
    cohort: set[int] = set()
    laps, queue = last.laps, list(last.queue)
    while len(cohort) < wanted:
        if not queue:
            queue = _shuffled(manifest, laps)
            laps += 1
        # A group drawn at the end of one lap keeps its place in the next for a later round.
        group = next(group for group in queue if group not in cohort)
        queue.remove(group)
        if rest[group]:
            rest[group] -= 1
        else:
            cohort.add(group)
    return Rotation(tuple(sorted(cohort)), laps, tuple(queue), tuple(rest), tuple(penalty))


def _shuffled(manifest: Manifest, lap: int) -> list[int]:
    def lot(group: int) -> bytes:
        return hashlib.sha256(b"fedchain/draw/1" + struct.pack(">QQQ", manifest.seed, lap, group)).digest()

    return sorted(range(len(manifest.groups)), key=lot)
