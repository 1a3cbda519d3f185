"""The vote rules, on examples small enough to work out on paper."""

import numpy as np
import pytest
import torch
from torch import nn

import fedchain
from fedchain.federation.settings import Recipe
from fedchain.protocol.run import RunRef
from fedchain.protocol.tally import VoteFile
from fedchain.protocol.votes import decode_open
from fedchain.storage.run_store import RunStore
from fedchain.storage.store import Store
from fedchain.training.rules import Learner


class Point(nn.Module):
    def __init__(self, size=3):
        super().__init__()
        self.w = nn.Parameter(torch.zeros(size))


def test_sign_follows_the_method_to_the_letter(tmp_path):
    """A terminal's loss is sum(c * (w - a)^2) / 2, so its gradient is c * (w - a).

    With the local rate 1/2, a descent step multiplies w - a by 1 - c/2. For c = (1, 2, 4) that is
    (1/2, 0, -1), so after t = 3 steps the gradient is (w - a) * (1/8, 0, -4): the first value keeps
    its sign, the second is exactly 0, and the third has overshot and flipped.

    Seed 0 draws terminals {0, 1} for one round and {2, 3} for the other, in the order asserted below.
    The coordinator's rate is 1/2 and then 1/4, over 2 voters.

    Round 1, w = 0:                a = (1, 5, 1) votes (-1, 0, +1);  a = (2, -5, -1) votes (-1, 0, -1).
        The tally is (-2, 0, 0), the step 1/4, and w = (1/2, 0, 0).
    Round 2, w = (1/2, 0, 0):      a = (1/2, 1, 2) votes (0, 0, +1);  a = (1/4, 1, 3) votes (+1, 0, +1).
        The tally is (1, 0, 2), the step 1/8, and w = (3/8, 0, -1/4).
    """
    targets = [(1, 5, 1), (2, -5, -1), (0.5, 1, 2), (0.25, 1, 3)]

    def loss(point, batch):
        return (torch.tensor([1, 2, 4]) * (point.w - batch[0]) ** 2).sum() / 2

    settings = fedchain.Settings(rule="sign", votes="open", rounds=2, cohort=2, local_steps=3, local_lr=0.5, lr=0.5)
    data = [(torch.tensor([target], dtype=torch.float32),) for target in targets]
    trained = fedchain.train_module(Point(), loss, data, tmp_path / "out", settings=settings)

    store = RunStore.open(Store(trained.store), RunRef.parse(trained.run).id)
    records = [store.record(round).message for round in (1, 2)]
    assert [(record.voters, record.step / 2**20) for record in records] == [((0, 1), 1 / 4), ((2, 3), 1 / 8)]
    votes = [decode_open(VoteFile(store.vote(r.round, t)).payload, 3).tolist() for r in records for t in r.voters]
    assert votes == [[-1, 0, 1], [-1, 0, -1], [0, 0, 1], [1, 0, 1]]
    assert fedchain.load_module(Point(), trained.model).w.tolist() == [3 / 8, 0, -1 / 4]


def votes_of(gradient, turns, rule="carry"):
    recipe = Recipe.of(fedchain.Settings(rule=rule, theta=4, local_steps=1))
    train, memory = Learner(Point(len(gradient)), recipe).trainer(lambda point, _: point.w @ gradient, (0,)), b""
    for round in range(1, turns + 1):
        vote, memory = train(round, np.zeros(len(gradient), np.int32), memory)
        yield vote


def test_carry_votes_add_up_to_the_scaled_gradient():
    gradient = torch.tensor([3.0, -1.0, 0.1, 0.0])
    total = np.sum(list(votes_of(gradient, 200)), axis=0)
    expected = 200 * gradient / gradient.square().mean().sqrt() / 4
    assert total == pytest.approx(expected.numpy(), abs=1)
    assert total[3] == 0


def test_carry_does_not_depend_on_the_scale_of_the_loss():
    gradient = torch.tensor([3.0, -1.0, 0.5, 0.0])
    assert np.array_equal(list(votes_of(gradient, 20)), list(votes_of(gradient * 1024, 20)))


@pytest.mark.parametrize("rule", ["carry", "sign"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_is_an_error(rule, value):
    with pytest.raises(fedchain.InputError, match="gradient of w is not finite"):
        next(votes_of(torch.tensor([1.0, value]), 1, rule))
