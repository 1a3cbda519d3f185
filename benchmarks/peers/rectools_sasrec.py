"""Seconds that RecTools' SASRec takes from a file to a full-ranking NDCG@10, less its imports and the evaluating.

python rectools_sasrec.py PAST.csv LAST.csv GOAL MOST_SECONDS SETTINGS_AS_JSON
"""

import json
import sys
import time
from typing import Any

import numpy as np
import pandas as pd
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

goal, most_seconds = map(float, sys.argv[3:5])
last = pd.read_csv(sys.argv[2])


class Judge(Callback):  # type: ignore[misc]
    """Measures each epoch inside one `fit`. Under repeated `fit_partial`, RecTools 0.19 stays below 0.05."""

    def __init__(self) -> None:
        self.seconds, self.began = 0.0, time.perf_counter()

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self.seconds += time.perf_counter() - self.began
        model.is_fitted = True
        hits = model.recommend(last["user_id"], dataset, k=10, filter_viewed=True).merge(last)
        ndcg = float((1 / np.log2(1 + hits["rank"])).sum() / len(last))
        print(json.dumps({"epochs": trainer.current_epoch + 1, "seconds": self.seconds, "ndcg": ndcg}), flush=True)
        trainer.should_stop = ndcg >= goal or self.seconds >= most_seconds
        module.train()
        self.began = time.perf_counter()


seed_everything(0)
quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
trainer = Trainer(max_epochs=-1, callbacks=[Judge()], **quiet)
past = pd.read_csv(sys.argv[1])
dataset = Dataset.construct(past.assign(weight=1.0, datetime=pd.to_datetime(past["position"], unit="s")))
size = {"n_factors": 64, "n_blocks": 2, "n_heads": 1, "session_max_len": 100}
model = SASRecModel(**size | json.loads(sys.argv[5]), get_trainer_func=lambda: trainer)
model.fit(dataset)
