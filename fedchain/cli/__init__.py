"""The `fedchain` command. Each subcommand parses, calls the API and prints."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence

from fedchain.cli import checking, federating, previewing, recommending, serving, training
from fedchain.cli.console import Console
from fedchain.cli.parser import Parser
from fedchain.errors import FedchainError, Unavailable

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    console = Console(json="--json" in arguments)
    parser = Parser.root()
    for module in (training, previewing, recommending, serving, checking, federating):
        module.add_commands(parser)
    resume = ""
    if argv is None:
        _own_the_process()
    try:
        args = parser.parse(arguments)
        console.json, resume = args.json, args.resume_hint
        with console.running(service=args.service):
            return int(args.handler(args, console))
    except FedchainError as error:
        console.fail(error, resume if isinstance(error, Unavailable) and "--resume" in resume else "")
        return error.exit_code
    except BrokenPipeError:
        sys.stdout = None  # The reader, such as `head`, has left: flushing at exit would fail again.
        return 128 + 13
    except OSError as error:
        console.fail(f"{error.strerror}: {error.filename}. Check the path, its permissions and the disk's free space.")
        return 2
    except KeyboardInterrupt:
        console.fail("Stopped. Nothing is lost.", resume)
        return INTERRUPTED


def _own_the_process() -> None:
    """Settings of the whole process, which are the command's to make and never a library's."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A service manager's stop is a Ctrl-C.
    # torch's idle threads spin by default, which slows terminals that share a machine many times over.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # web3 and torch import a great many lasting objects, and short commands spend long searching them for garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
