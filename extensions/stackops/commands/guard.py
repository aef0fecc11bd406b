"""Print a script that keeps jobs off a node while it fails `stackops verify`.

`nhc` prints a check for LBNL Node Health Check. `slurm` prints a health-check program or prolog.
`sge` prints a load sensor for Grid Engine. The script runs this installation of stackops, so the
nodes need stackops and the stack at the same paths as here. Without a stack, the script checks
only the driver and the GPUs.
"""

from __future__ import annotations

import argparse
import os
import sys

from stackops.commands import options
from stackops.fleet import guard
from stackops.site.site_facts import load_facts
from stackops.stack import select

EXAMPLE = """\
  stackops guard slurm -e abci > stackops-guard
  stackops guard nhc --cuda 12.4 > /etc/nhc/scripts/stackops.nhc"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=guard.KINDS, help="the program that will run the script")
    options.add_stack_options(parser)


def _stack_arguments(args: argparse.Namespace) -> list[str]:
    """A mistake in them is refused here, and not on every node."""
    if args.cuda is not None:
        select.known_toolkit(args.cuda, load_facts())
        return ["--cuda", args.cuda]
    stack = options.chosen_environment(args)
    if stack is None:
        return []
    return ["--lock", os.path.abspath(args.lock)] if args.lock else ["-e", str(stack.folder)]


def run(args: argparse.Namespace) -> int:
    sys.stdout.write(guard.script(args.kind, _stack_arguments(args)))
    return 0
