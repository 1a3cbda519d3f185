"""Deploy a registry, which the home's later runs use.

python scripts/deploy.py [RPC_URL [KEY_FILE]]
"""

import sys

import fedchain

rpc, key = [*sys.argv[1:], None, None][:2]
deployment = fedchain.deploy(rpc=rpc, key=key)
print(f"Registry {deployment.registry} is on chain {deployment.chain}.")
