"""Verify the model that train.py wrote, replay its rounds, and list them from the chain.

python scripts/verify.py OUT
"""

import sys
from pathlib import Path

import fedchain

if len(sys.argv) != 2:
    sys.exit(__doc__)
out = Path(sys.argv[1])
for name, judgement in (("verify", fedchain.verify(out / "model")), ("audit", fedchain.audit(out / "store"))):
    print(f"{name}: {judgement.finding or judgement.verdict}")
    if not judgement:
        sys.exit(judgement.exit_code)
for anchored in fedchain.history(out / "model").rounds or ():
    print(f"round {anchored.round}: {anchored.voters} voters, model {anchored.model}, block {anchored.block}")
