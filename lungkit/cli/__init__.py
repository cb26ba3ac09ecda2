"""The `lungkit` command. Each subcommand imports what it needs only once it is chosen."""

import signal
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Any

from lungkit.cli import classroom, cohort_commands, run


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0 only if it did all of its job."""
    if isinstance(sys.stdout, TextIOWrapper):
        # Escape the characters that the encoding, such as cp1252, lacks. sys.stderr already does.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parse_arguments(list(sys.argv[1:] if arguments is None else arguments))
    # SIGTERM acts as Ctrl+C, so that the command stops its workers and removes partial files.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return options.pop("run")(**options) or 0
    except (ValueError, OSError) as error:
        print(f"lungkit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _parse_arguments(arguments: list[str]) -> dict[str, Any]:
    """Return the command's function under the key "run", and its keyword arguments."""
    arguments, jupyter_options = classroom.split_lab_arguments(arguments)
    parser = ArgumentParser(prog="lungkit", description="A course in medical image analysis.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    classroom.add_commands(commands, jupyter_options)
    run_parser = commands.add_parser("run", help="run a method on your own scans")
    run.add_options(run_parser)
    run_parser.set_defaults(run=run.run)
    cohort_commands.add_commands(commands)
    return vars(parser.parse_args(arguments))
