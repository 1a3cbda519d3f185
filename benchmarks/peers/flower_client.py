"""Flower's client. Ray sends the app with every message: from a module it goes by name, and its model stays put."""

from typing import Any

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from suites.trivial import Quadratic

model = Quadratic()


def train(message: Any, _: Any) -> Any:
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    model.w.data = torch.from_numpy(weights)
    (gradient,) = torch.autograd.grad(model.loss(), model.w)
    arrays = ArrayRecord([(model.w.detach() - 0.01 * gradient).numpy()])
    return Message(RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})}), reply_to=message)
