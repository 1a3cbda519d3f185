"""Seconds that RecTools' SASRec takes from a file to a full-ranking NDCG@10, less the time spent evaluating.

python rectools_sasrec.py PAST.csv LAST.csv GOAL MOST_SECONDS [SETTINGS_AS_JSON]
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from rectools.dataset import Dataset
from rectools.models import SASRecModel

SETTINGS = {"n_factors": 64, "n_blocks": 2, "n_heads": 1, "session_max_len": 100, "lr": 0.001}

began = time.perf_counter()
past = pd.read_csv(sys.argv[1])
dataset = Dataset.construct(past.assign(weight=1.0, datetime=pd.to_datetime(past["position"], unit="s")))
model = SASRecModel(**SETTINGS | json.loads(sys.argv[5] if sys.argv[5:] else "{}"))
seconds, last = time.perf_counter() - began, pd.read_csv(sys.argv[2])

ndcg, epochs = 0.0, 0
while ndcg < float(sys.argv[3]) and seconds < float(sys.argv[4]):
    began = time.perf_counter()
    model.fit_partial(dataset, min_epochs=2, max_epochs=2)
    seconds, epochs = seconds + time.perf_counter() - began, epochs + 2
    hits = model.recommend(last["user_id"], dataset, k=10, filter_viewed=True).merge(last)
    ndcg = float((1 / np.log2(1 + hits["rank"])).sum() / len(last))
    print(json.dumps({"epochs": epochs, "seconds": seconds, "ndcg": ndcg}), flush=True)
