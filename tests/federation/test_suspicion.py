import numpy as np
import pytest

from fedchain.federation.suspicion import Suspicion, Update
from fedchain.protocol.places import MOST_PLACES, Grid, Place
from fedchain.protocol.weights import Layout, Tensor, spans

LAYOUT = (Tensor("bias", (400,)), Tensor("dense", (16, 16)), Tensor("scale", ()), Tensor("table", (400, 16)))
MEMBERS, CHEAT = 5, 4


class Election:
    """Random legal votes of one group, on which a test can write a cheat's."""

    def __init__(self, layout: Layout = LAYOUT, rounds: int = 20) -> None:
        self.layout, self.grid = layout, Grid(layout)
        self.at = {tensor.name: np.arange(at.start, at.stop).reshape(tensor.shape) for tensor, at in spans(layout)}
        shape = rounds, MEMBERS, self.grid.parameters
        self.votes = np.random.default_rng(0).choice(np.int8([-1, 0, 0, 0, 1]), shape)

    def push(self, parameters, total=None, rounds=slice(None)) -> None:
        """The partners mostly resist. The cheat votes +1, or whatever brings the sum to `total`."""
        votes, parameters = self.votes[rounds], np.ravel(parameters)
        resisting = np.random.default_rng(1).random((len(votes), CHEAT, len(parameters))) < 0.6
        votes[:, :CHEAT, parameters] = -resisting.astype(np.int8)
        votes[:, CHEAT, parameters] = 1 if total is None else total + resisting.sum(1)

    def places(self, terminal: int, seed: int = 0) -> list[Place]:
        # Odd rounds are void, so that a round's number is not its place in the list.
        updates = [Update(2 * i + 2, 1000 - i, tuple(range(MEMBERS))) for i in range(len(self.votes))]
        suspicion = Suspicion(self.layout, updates, lambda round: self.votes[round // 2 - 1].sum(0, np.int8))
        places = suspicion.places(
            terminal, lambda round: self.votes[round // 2 - 1, terminal], np.random.default_rng(seed)
        )
        assert self.grid.allows(places)
        assert len(set(places)) == len(places)
        assert {place.round for place in places} <= {update.round for update in updates}
        return places

    def caught_by(self, terminal: int) -> bool:
        opened = (self.votes[r // 2 - 1, CHEAT, self.grid.parameters_at(at)] for r, at in self.places(terminal))
        return any(np.abs(votes).max() > 1 for votes in opened)


@pytest.mark.parametrize("tensor", [tensor.name for tensor in LAYOUT])
@pytest.mark.parametrize("total", [1, MEMBERS])
@pytest.mark.parametrize("rounds", [slice(5), slice(15, None)], ids=["early", "late"])
def test_one_rigged_row_is_found_in_any_tensor(tensor, total, rounds):
    election = Election()
    election.push(np.atleast_1d(election.at[tensor])[-1], total, rounds)
    assert any(map(election.caught_by, range(CHEAT)))


def test_a_cheat_that_only_cancels_its_partners_is_found():
    election = Election()
    row = election.at["table"][7]
    election.push(row, total=0)
    election.votes[:, CHEAT, row] = election.votes[:, CHEAT, row].clip(1)
    assert election.caught_by(0)


def test_legal_decoys_do_not_hide_a_rigged_row():
    election = Election()
    election.push(election.at["table"][:100])
    election.push(election.at["table"][7, :4], total=3)
    assert election.caught_by(0)


def test_a_terminal_that_never_voted_finds_one_sided_tallies():
    election = Election()
    election.push(election.at["table"][7], total=MEMBERS)
    assert len(election.places(MEMBERS)) == MOST_PLACES
    assert election.caught_by(MEMBERS)


def test_the_same_evidence_gives_other_places_each_time():
    election = Election()
    first, second = election.places(0, seed=1), election.places(0, seed=2)
    assert len(first) == len(second) == MOST_PLACES
    assert len(set(first) - set(second)) > MOST_PLACES // 4


@pytest.mark.parametrize("shapes", [[()], [(0, 3), (1,)], [(5, 8), (5,), (), (1, 1, 1)]])
@pytest.mark.parametrize("rounds", [0, 1, 3])
def test_a_tiny_run_gets_allowed_places(shapes, rounds):
    election = Election(tuple(Tensor(f"t{i}", shape) for i, shape in enumerate(shapes)), rounds)
    assert bool(election.places(0)) == bool(rounds)


def test_votes_that_are_all_zero_or_lost_leave_random_places():
    grid = Grid(LAYOUT)
    suspicion = Suspicion(LAYOUT, [Update(1, 1, (0, 1, 2))], lambda _: np.zeros(grid.parameters, np.int16))
    assert len(suspicion.places(0, lambda _: None, np.random.default_rng(0))) == MOST_PLACES
