"""The argument parser: one-line errors, and flags that may also come from a TOML file."""

import argparse
import tomllib
from collections.abc import Callable, Iterator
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
        command = self._commands.choices.get(arguments[0]) if arguments else None
        if command is None:
            return self.parse_args(arguments)
        finder = Parser(prog=command.prog, add_help=False, allow_abbrev=False)
        finder.add_argument("--config")
        if (file := finder.parse_known_args(arguments)[0].config) is None:
            return command.parse_args(arguments[1:])
        given = {argument.partition("=")[0] for argument in arguments}
        return command.parse_args([*command._flags_in(Path(file), given), f"--config={file}", *arguments[1:]])

    def _flags_in(self, file: Path, given: set[str]) -> Iterator[str]:
        """A TOML file's keys as flags, less those that the command line has."""
        try:
            table = tomllib.loads(file.read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read --config {file} ({error}). It must be TOML, such as `rounds = 100`."
            ) from error
        for key, value in table.items():
            name = key.replace("_", "-")
            action = self._option_string_actions.get(f"--{name}") or self._option_string_actions.get(f"-{name}")
            if action is None:
                self.error(f"{file} sets {key!r}, which is no flag of this command")
            flag, *negation = action.option_strings
            values = value if isinstance(value, list) else [value]
            if given & {flag, *negation}:
                continue
            if action.nargs == 0 and isinstance(value, bool):
                yield from [flag] if value else negation
            elif action.nargs in ("+", "*"):
                yield from (flag, *map(str, values))
            else:
                yield from (f"{flag}={each}" for each in values)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("fedchain", version("fedchain"))
        parser.exit()
