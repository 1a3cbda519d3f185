"""The errors that fedchain raises on purpose, each with the exit code of its commands."""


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
