"""Settings of the whole process, which are the command's to make and never a library's."""

import atexit
import gc
import os
import signal
import sys
from functools import partial
from importlib import import_module
from types import ModuleType

_PAIRINGS = (
    "py_ecc.bls12_381.bls12_381_pairing",
    "py_ecc.optimized_bls12_381.optimized_pairing",
    "py_ecc.optimized_bn128.optimized_pairing",
)
"""web3 and py-evm import these for two functions that fedchain never calls. Their tables take a third of a second."""


def own_the_process() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A service manager's stop is a Ctrl-C.
    # torch's idle threads spin by default, which slows terminals that share a machine many times over.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # web3 and torch import a great many lasting objects, and short commands spend long searching them for garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for name in _PAIRINGS:
        _import_on_first_use(name, "pairing", "final_exponentiate")


def _import_on_first_use(name: str, *functions: str) -> None:
    """Let these functions be imported without running their module. A call, or any other name, runs it."""
    waiting = ModuleType(name)

    def find(attribute: str) -> object:
        if attribute.startswith("__"):  # The import system and `inspect` probe every module for such names.
            raise AttributeError(attribute)
        if sys.modules.get(name) is waiting:
            del sys.modules[name]
        return getattr(import_module(name), attribute)

    def call(function: str, *arguments: object, **options: object) -> object:
        return find(function)(*arguments, **options)  # type: ignore[operator]

    vars(waiting).update({function: partial(call, function) for function in functions}, __getattr__=find)
    sys.modules.setdefault(name, waiting)
