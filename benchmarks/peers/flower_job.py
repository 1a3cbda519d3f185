"""The recommender trained by Flower's simulation: FedAvg on float32 weights, in the clear or under SecAgg+.

python flower_job.py ROUNDS fedavg|secagg+

The benchmark's folder has job.pickle, with the first weights and each terminal's task as fedchain made them. The
last weights go to weights.npy there, and the seconds and bytes to the last line of the output.
"""

import json
import logging
import sys
import time
from typing import Any

import numpy as np
from flower_client import FOLDER, job, simulate, terminal_of
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.common.serde import recorddict_to_proto
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

rounds, secure = int(sys.argv[1]), sys.argv[2] == "secagg+"
moved: list[int] = []
ends: list[float] = []


def coordinate(grid: Any, context: Any) -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    send = grid.send_and_receive

    def counted(messages: Any, **options: Any) -> Any:
        messages = list(messages)
        replies = list(send(messages, **options))
        assert not (errors := [reply.error.reason for reply in replies if reply.has_error()]), errors[0]
        moved.extend(recorddict_to_proto(each.content).ByteSize() for each in messages + replies)
        return replies

    def keep(round: int, weights: Any, _: Any) -> None:
        ends.append(time.perf_counter())
        if round == rounds:
            np.save(FOLDER / "weights.npy", weights[0])

    grid.send_and_receive = counted
    strategy = FedAvg(
        fraction_fit=job().voters / len(job().tasks),
        fraction_evaluate=0,
        min_available_clients=len(job().tasks),
        initial_parameters=ndarrays_to_parameters([job().weights]),
        on_fit_config_fn=lambda round: {"round": round, "rounds": rounds},
        evaluate_fn=keep,
    )
    # Weights are clipped to the range, and then scaled by a client's examples over the largest weight.
    aggregation = SecAggPlusWorkflow(job().voters, 3, max_weight=1.0, clipping_range=64.0) if secure else None
    DefaultWorkflow(fit_workflow=aggregation)(grid, LegacyContext(context, ServerConfig(rounds), strategy))


simulate(coordinate, ClientApp(terminal_of, mods=[secaggplus_mod] * secure), len(job().tasks))
seconds = (ends[-1] - ends[1]) * rounds / (rounds - 1)  # The first round also starts the workers.
print(json.dumps({"seconds": seconds, "bytes": sum(moved) / len(job().tasks)}))
