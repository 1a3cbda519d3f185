from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fedchain.protocol.draw import first_draw, next_draw
from tests.support.scripted import offline_run

MANIFEST = offline_run()[0].manifest


def cohorts(groups, per_round, seed, rounds, fails=lambda round, group: False):
    manifest = replace(MANIFEST, groups=(3,) * groups, groups_per_round=min(per_round, groups), seed=seed)
    rotation = first_draw(manifest)
    for round in range(rounds):
        yield rotation.cohort
        rotation = next_draw(manifest, rotation, {g for g in rotation.cohort if fails(round, g)})


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 2**53 - 1))
def test_groups_get_equal_turns_whatever_the_seed(groups, per_round, seed):
    turns = Counter(dict.fromkeys(range(groups), 0))
    for cohort in cohorts(groups, per_round, seed, 40):
        assert len(cohort) == min(per_round, groups)
        turns.update(cohort)
        assert max(turns.values()) - min(turns.values()) <= 2


def test_the_seed_decides_the_order():
    assert list(cohorts(8, 2, 1, 10)) == list(cohorts(8, 2, 1, 10)) != list(cohorts(8, 2, 2, 10))


@given(st.integers(1, 8), st.integers(1, 8), st.randoms(use_true_random=False), st.floats(0, 1))
def test_failures_never_empty_a_cohort(groups, per_round, chance, rate):
    assert all(cohorts(groups, per_round, 0, 50, lambda *_: chance.random() < rate))


def test_a_failing_group_sits_out_a_doubling_capped_number_of_turns():
    drawn = [round for round, cohort in enumerate(cohorts(2, 1, 0, 140, lambda _, group: group == 0)) if 0 in cohort]
    others_turns = [b - a - 1 for a, b in pairwise(drawn)]
    assert len(others_turns) == 7
    for turns, rest in zip(others_turns, (1, 2, 4, 8, 16, 32, 32), strict=True):
        assert rest <= turns <= rest + 2


def test_one_whole_turn_clears_the_penalty():
    late = list(cohorts(2, 1, 0, 120, lambda round, group: group == 0 and (round < 20 or 80 <= round < 83)))[80:]
    assert sum(0 in cohort for cohort in late) >= 17
