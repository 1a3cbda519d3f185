"""The errors that fedchain raises on purpose, each with the exit code of its commands."""

import re
import shlex

_ARGUMENT = re.compile(r"`(?:(Columns|Encoders|Settings)\()?([a-z_]+)=([^`()]*)\)?`")
_COLUMNS = ("user", "item", "time", "quantity", "terminal", "items_id", "customers_id")


class FedchainError(Exception):
    """A failure whose message names the cause and the remedy."""

    exit_code: int


class InputError(FedchainError):
    """A file, setting or command is wrong. Nothing was changed."""

    exit_code = 2


class Unavailable(FedchainError):
    """A node, store or party did not answer. The same command can be run again."""

    exit_code = 3

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


def as_flags(message: str) -> str:
    """A message for users of the command line.

    Messages name Python's arguments, as in `out=` or `Settings(votes="open")`. Those become --out and --votes open.
    """

    def flag(found: re.Match[str]) -> str:
        owner, name, value = found.groups()
        name += "_encoder" if owner == "Encoders" else "_column" if owner == "Columns" and name in _COLUMNS else ""
        spelled = {"k": "-k", "accept_disputes": "--accept-dispute"}.get(name, "--" + name.replace("_", "-"))
        return spelled if value in ("", "True") else spelled + " " + shlex.quote(value.strip("'\""))

    return _ARGUMENT.sub(flag, message)
