"""Seconds for a round of FedAvg in Flower's simulation: one CPU for each client, and no evaluation or logging.

python flower_rounds.py CLIENTS ROUNDS
"""

import logging
import sys
import time
from typing import Any

import numpy as np
from flower_client import simulate, train
from flwr.app import ArrayRecord
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from suites.trivial import Quadratic, per_round

clients, rounds = map(int, sys.argv[1:])
ends: list[float] = []


def coordinate(grid: Any, _: Any) -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    first = Quadratic().w.detach().numpy()
    result = strategy.start(grid, ArrayRecord([first]), rounds, evaluate_fn=lambda *_: ends.append(time.perf_counter()))
    assert np.allclose(result.arrays.to_numpy_ndarrays()[0], first * 0.98**rounds, atol=1e-3), "it did not train"


client = ClientApp()
client.train()(train)
simulate(coordinate, client, clients)
print(per_round(ends))
