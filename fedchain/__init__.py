"""Federated recommenders with ternary votes, replayable bit for bit and pinned on a blockchain.

Each name is imported when first used, so that `verify` never pays for torch, nor `--help` for web3.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fedchain.errors import FedchainError as FedchainError
from fedchain.errors import InputError as InputError
from fedchain.errors import Unavailable as Unavailable

if TYPE_CHECKING:
    from fedchain.api.cards import keygen as keygen
    from fedchain.api.checking import audit as audit
    from fedchain.api.checking import history as history
    from fedchain.api.checking import runs as runs
    from fedchain.api.checking import verify as verify
    from fedchain.api.demo import demo as demo
    from fedchain.api.deploying import deploy as deploy
    from fedchain.api.evaluating import evaluate as evaluate
    from fedchain.api.modules import load_module as load_module
    from fedchain.api.modules import module_terminal as module_terminal
    from fedchain.api.modules import open_module_run as open_module_run
    from fedchain.api.modules import train_module as train_module
    from fedchain.api.parties import coordinate as coordinate
    from fedchain.api.recommenders import open_run as open_run
    from fedchain.api.recommenders import terminal as terminal
    from fedchain.api.recommenders import train as train
    from fedchain.api.statements import dispute as dispute
    from fedchain.api.statements import revoke as revoke
    from fedchain.api.statements import submit_dispute as submit_dispute
    from fedchain.api.statements import witness as witness
    from fedchain.federation.settings import Settings as Settings
    from fedchain.protocol.checks import Broken as Broken
    from fedchain.protocol.checks import CannotTell as CannotTell
    from fedchain.protocol.checks import Check as Check
    from fedchain.protocol.checks import Verdict as Verdict
    from fedchain.recommender.content import Encoders as Encoders
    from fedchain.recommender.evaluation import Evaluation as Evaluation
    from fedchain.recommender.serving import Recommender as Recommender
    from fedchain.tables import Columns as Columns
    from fedchain.web.report import report as report
    from fedchain.web.server import serve as serve

_MODULES = {
    "api.cards": "keygen",
    "api.checking": "audit history runs verify",
    "api.demo": "demo",
    "api.deploying": "deploy",
    "api.modules": "load_module module_terminal open_module_run train_module",
    "api.evaluating": "evaluate",
    "api.parties": "coordinate",
    "api.recommenders": "open_run terminal train",
    "api.statements": "dispute revoke submit_dispute witness",
    "errors": "FedchainError InputError Unavailable",
    "federation.settings": "Settings",
    "protocol.checks": "Broken CannotTell Check Verdict",
    "recommender.content": "Encoders",
    "recommender.evaluation": "Evaluation",
    "recommender.serving": "Recommender",
    "tables": "Columns",
    "web.report": "report",
    "web.server": "serve",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'fedchain' has no attribute {name!r}")
        return getattr(import_module(f"fedchain.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
