"""The ``cycnn`` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from cycnn import __version__
from cycnn.cli import classify, explain, inspect, profile, train
from cycnn.cli.terminal import report
from cycnn.errors import CycnnError
from cycnn.text import printable

_COMMANDS = {
    "classify": classify,
    "explain": explain,
    "inspect": inspect,
    "profile": profile,
    "train": train,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it may quote a file name that a glob put there


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments after the program's name; by default the process's own.

    Returns
    -------
    int
        The exit status: 0 all done, 1 some pictures failed, 2 nothing could run.
    """
    parser = _Parser(prog="cycnn", description="Run and train convolutional networks on CPUs.")
    parser.add_argument("--version", action="version", version=f"cycnn {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # the shell closed it
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = _COMMANDS[args.command].run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        # Dying of the signal stops a calling shell loop too, and waits for no worker.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
        return 130
    except BrokenPipeError:
        _discard_output()
        return 141  # as a shell reports any program whose reader has gone
    except OSError as error:
        report(error)
        _discard_output()
        return 2
    except (CycnnError, MemoryError) as error:
        report(str(error) or "out of memory")
        return 2


def _discard_output() -> None:
    """Keep Python's flush at exit from failing on the same output again."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
