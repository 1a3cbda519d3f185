"""Federated recommenders with ternary votes, replayable bit for bit and pinned on a blockchain.

Each name in `__init__.pyi` is imported when first used, so that `verify` never pays for torch, nor `--help` for web3.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
