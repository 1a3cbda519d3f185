"""Seconds for a round of FedAvg in pfl, which simulates with no messages, storage or checks.

python pfl_rounds.py CLIENTS ROUNDS
"""

import sys
import time
from typing import Any

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset, get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from suites.trivial import Quadratic, per_round

clients, rounds = map(int, sys.argv[1:])
ends: list[float] = []


class Model(Quadratic):
    def metrics(self, *_: object, **__: object) -> dict[str, object]:
        return {}


class Clock(TrainingProcessCallback):  # type: ignore[misc]
    def after_central_iteration(self, *_: object, **__: object) -> tuple[bool, Any]:
        ends.append(time.perf_counter())
        return False, Metrics()


module = Model()
data = FederatedDataset.from_slices(
    {i: [torch.zeros(1, 1)] for i in range(clients)}, get_user_sampler("minimize_reuse", list(range(clients)))
)
FederatedAveraging().run(
    NNAlgorithmParams(
        central_num_iterations=rounds, evaluation_frequency=rounds, train_cohort_size=clients, val_cohort_size=0
    ),
    SimulatedBackend(data, None),
    PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1)),
    NNTrainHyperParams(local_num_epochs=1, local_learning_rate=0.01, local_batch_size=None),
    NNEvalHyperParams(local_batch_size=None),
    [Clock()],
    send_metrics_to_platform=False,
)
assert torch.allclose(module.w, Quadratic().w * 0.98**rounds, atol=1e-3), "it did not train"
print(per_round(ends))
