"""The `reppoints` command. Each subcommand is a module that imports torch only when it runs."""

import argparse
import atexit
import gc
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import NoReturn

from .. import __version__
from ..console import HANGUP, handling_signals, stop_signals, tidy_console
from ..errors import UserError

COMMANDS = ("demo", "check", "train", "test", "predict", "export", "configs")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The message may quote a camera's URL, which often contains a password."""
        super().error(re.sub("://.*", "://...", message))


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    parser = _Parser(prog="reppoints", description="RepPoints object detection.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f".{name}", __name__)
        command = commands.add_parser(name, help=module.HELP, description=module.HELP)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    try:
        args = parser.parse_args(argv)
        run = vars(args).pop("run")  # what is left are the command's own flags
        with tidy_console(), handling_signals(_interrupt, *stop_signals()), _few_full_collections():
            return run(args)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:
        if find_spec("mmdet"):
            raise
        package = str(error.name).partition(".")[0]
        fix = "This install can only predict with ONNX files. Install again without --no-deps."
        print(f"error: this command needs the package {package}. {fix}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # After `| head`, Python would try to write the rest as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt as stop:
        print("\nInterrupted.", file=sys.stderr)
        return 128 + next((n for n in stop_signals() if n in stop.args), signal.SIGINT)


def _interrupt(number: int, _: object) -> None:
    """Let a scheduler, a container or a closed terminal end a command as Ctrl-C does."""
    if number == HANGUP:  # The shell and the system both send it. The second must not stop saving.
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt(number)


@contextmanager
def _few_full_collections() -> Iterator[None]:
    """Make full garbage collections rare. They add a second to the imports and to the exit."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
