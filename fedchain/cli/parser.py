"""The argument parser: one-line errors, and flags that may also come from a TOML file."""

import argparse
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from fedchain.cli.console import Console
from fedchain.errors import InputError

Handler = Callable[[argparse.Namespace, Console], int]

EXIT_CODES = "Exit codes: 0 done, or holds; 1 broken; 2 bad input or usage; 3 cannot tell, or stopped and resumable."


class Parser(argparse.ArgumentParser):
    _commands: "argparse._SubParsersAction[Parser]"

    @classmethod
    def root(cls) -> "Parser":
        description = "Train one recommender together, and check every round of it against a blockchain."
        parser = cls(prog="fedchain", description=description, epilog=EXIT_CODES, allow_abbrev=False)
        parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
        parser._commands = parser.add_subparsers(metavar="COMMAND", required=True)
        return parser

    def command(
        self, name: str, handler: Handler, summary: str, *, resume: str = "", service: bool = False
    ) -> "Parser":
        """A `service` runs unattended, and logs each round with its time."""
        parser = self._commands.add_parser(
            name, help=summary, description=summary, epilog=EXIT_CODES, allow_abbrev=False
        )
        parser.set_defaults(handler=handler, resume_hint=resume, service=service)
        common = parser.add_argument_group("for every command")
        common.add_argument(
            "--home", metavar="DIR", help="keys and trusted runs (default: $FEDCHAIN_HOME, or .fedchain)"
        )
        common.add_argument("--json", action="store_true", help="print the result as one JSON object")
        common.add_argument("--config", metavar="FILE", help="a TOML file of flags; the command line overrides it")
        return parser

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        finder = Parser(prog="fedchain", add_help=False, allow_abbrev=False)
        finder.add_argument("--config")
        if (file := finder.parse_known_args(arguments)[0].config) is not None:
            arguments = [*arguments[:1], *_flags_in(Path(file)), f"--config={file}", *arguments[1:]]
        return self.parse_args(arguments)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("fedchain", version("fedchain"))
        parser.exit()


def _flags_in(file: Path) -> list[str]:
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read --config {file} ({error}). It must be TOML, such as `rounds = 100`.") from error
    flags = []
    for name, value in table.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, list):
            flags += [flag, *map(str, value)]
        elif value is not False:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags
