import pytest

from fedchain import InputError, Settings
from fedchain.federation.grouping import plan_groups


def test_groups_are_3_to_7_and_as_near_5_as_possible():
    for terminals in range(3, 300):
        sizes, per_round = plan_groups(terminals, Settings())
        assert (sum(sizes), per_round) == (terminals, min(max(len(sizes) // 2, 1), 4))
        assert 3 <= min(sizes) <= max(sizes) <= min(7, min(sizes) + 1)
        assert abs(terminals / len(sizes) - 5) <= min(abs(terminals / n - 5) for n in range(1, terminals))
        assert plan_groups(terminals, Settings(votes="open")) == (sizes, per_round)


@pytest.mark.parametrize(
    ("terminals", "settings", "expected"),
    [
        (10, {"cohort": 10}, ((5, 5), 2)),
        (6, {"cohort": 3}, ((3, 3), 1)),
        (1000, {"cohort": 100}, ((5,) * 200, 20)),
        (20, {"group_size": 10}, ((10, 10), 1)),
        (3, {"cohort": 2, "votes": "open"}, ((2, 1), 1)),
        (2, {"votes": "open"}, ((2,), 1)),
    ],
)
def test_a_cohort_is_whole_groups(terminals, settings, expected):
    assert plan_groups(terminals, Settings(**settings)) == expected


@pytest.mark.parametrize(
    ("terminals", "settings", "said"),
    [
        (2, {}, "at least 3"),
        (10, {"group_size": 2}, "at least 3"),
        (10, {"cohort": 2}, "Try 5"),
        (10, {"cohort": 11}, "Try 10"),
        (0, {}, "1 to 10,000"),
    ],
)
def test_what_cannot_be_grouped_is_refused(terminals, settings, said):
    with pytest.raises(InputError, match=said):
        plan_groups(terminals, Settings(**settings))
