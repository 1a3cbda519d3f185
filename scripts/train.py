"""Run audited rounds on a table of purchases, on the registry that deploy.py made.

python scripts/train.py DATA OUT [ROUNDS [KEY_FILE]]
"""

import sys

import fedchain

if len(sys.argv) < 3:
    sys.exit(__doc__)
data, out = sys.argv[1:3]
rounds, key = [*sys.argv[3:], None, None][:2]
trained = fedchain.train(data, out, settings=fedchain.Settings(rounds=int(rounds) if rounds else None), key=key)
print(f"Run {trained.run} ended with the model {trained.model_hash}.")
