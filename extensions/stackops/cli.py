"""The `stackops` command: choose a subcommand, run it, and turn errors into exit statuses.

A subcommand is a module in commands/ with a docstring (its description), `EXAMPLE`,
`add_arguments(parser)` and `run(args) -> exit status`. Only the chosen one is imported.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from stackops import __version__
from stackops.base.errors import StackopsError, printable, unknown_value

COMMANDS = {
    "verify": "say whether a stack works on these nodes, and if not, why",
    "audit": "list the GPU code in binaries, and say which GPUs can run it",
    "plan": "work out a change of CUDA, driver or GPU before making it",
    "apply": "carry out a saved plan, or undo it",
    "modules": "publish, list, compare and roll back modules",
    "tables": "print the tables of builds by CUDA release",
    "fleet": "collect from many nodes through a scheduler or ssh",
    "guard": "print a script that keeps jobs off failing nodes (NHC, Slurm, Grid Engine)",
    "collect": "save what this node reports about itself",
    "samples": "make a private, buildable copy of the CUDA samples",
    "preflight": "say all that this host lacks for an install, before anything is built",
    "mirror": "list, download and add the sources that an install needs",
    "init": "start a site's own stack",
    "completion": "print shell completion",
}

BAD_INPUT = 2
INTERRUPTED = 130
CLOSED_PIPE = 141


class Parser(argparse.ArgumentParser):
    """Reports a usage error as one message, like any other bad input."""

    def __init__(self, **options: object) -> None:
        # No abbreviated flags: a later flag would break the scripts that used them.
        defaults = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
        super().__init__(**{**defaults, **options})  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        raise StackopsError(f"{message} (see `{self.prog} --help`)")


def command_parser(name: str) -> Parser:
    """The parser of one subcommand. Its `handler` default is the function to call."""
    module = importlib.import_module(f"stackops.commands.{name}")
    parser = Parser(
        prog=f"stackops {name}", description=module.__doc__, epilog=f"example:\n{module.EXAMPLE}"
    )
    parser.set_defaults(handler=module.run)
    module.add_arguments(parser)
    return parser


def _overview() -> str:
    commands = "\n".join(f"  {name:<11} {summary}" for name, summary in COMMANDS.items())
    return (
        "usage: stackops [--version | --extension-path] COMMAND [--help] ...\n\n"
        f"Verify, publish and upgrade a CUDA software stack.\n\ncommands:\n{commands}\n\n"
        "  --extension-path  print the folder to add to Spack's config:extensions\n\n"
        "exit status: 0 ok or warn, 1 fail, 2 bad input, 3 could not be checked\n\n"
        "example:\n  stackops verify -e abci --site"
    )


def _dispatch(words: Sequence[str]) -> int:
    if not words:
        print(_overview(), file=sys.stderr)
        return BAD_INPUT
    name, *rest = words
    if name in ("-h", "--help"):
        print(_overview())
        return 0
    if name in ("-V", "--version"):
        print(f"stackops {__version__}")
        return 0
    if name == "--extension-path":
        from stackops.base import paths

        print(paths.ROOT / "extensions" / "spack-stackops")
        return 0
    if name not in COMMANDS:
        raise unknown_value("command", name, COMMANDS)
    args = command_parser(name).parse_args(rest)
    return int(args.handler(args))


def _abandon_stdout() -> None:
    """Keep Python from failing again when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _refuse(message: str) -> int:
    _abandon_stdout()
    print(f"stackops: error: {printable(message)}", file=sys.stderr)
    return BAD_INPUT


def main(words: Sequence[str]) -> int:
    """Run `stackops WORDS` and return its exit status."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(words)
        sys.stdout.flush()
    except StackopsError as error:
        return _refuse(str(error))
    except BrokenPipeError:
        _abandon_stdout()
        return CLOSED_PIPE
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _refuse(f"{place}{error.strerror or error}")
    except KeyboardInterrupt:
        print("stackops: interrupted", file=sys.stderr)
        return INTERRUPTED
    return status


def run() -> NoReturn:
    # Most runs last a fraction of a second, in which the collector's passes find nothing.
    gc.set_threshold(100_000)
    sys.exit(main(sys.argv[1:]))
