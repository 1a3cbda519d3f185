"""Seconds for a round of FedAvg in Flower's simulation: one CPU for each client, and no evaluation or logging.

python flower_rounds.py CLIENTS ROUNDS
"""

import logging
import os
import sys
import time
from typing import Any

import numpy as np
from flower_client import train
from flwr.app import ArrayRecord
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from suites.trivial import Quadratic, round_seconds

clients, rounds = map(int, sys.argv[1:])
ends: list[float] = []


def coordinate(grid: Any, _: Any) -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    first = Quadratic().w.detach().numpy()
    result = strategy.start(grid, ArrayRecord([first]), rounds, evaluate_fn=lambda *_: ends.append(time.perf_counter()))
    assert np.allclose(result.arrays.to_numpy_ndarrays()[0], first * 0.98**rounds, atol=1e-3), "it did not train"


client, server = ClientApp(), ServerApp()
client.train()(train)
server.main()(coordinate)
ray = {"num_cpus": len(os.sched_getaffinity(0)), "include_dashboard": False, "log_to_driver": False}
run_simulation(
    server, client, clients, backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": ray}
)
print(round_seconds(ends))
