"""Start a site's own stack in DIR: a spack.yaml like another's, and a site.yaml of your nodes.

GPU targets in the copy are set for these nodes. A copy of `workstation` or `facility` is
fitted to this machine.
"""

from __future__ import annotations

import argparse
import shlex
import sys
from pathlib import Path

from stackops.base import ranges
from stackops.base.errors import StackopsError, printable
from stackops.commands import options
from stackops.compat.node import Node
from stackops.site.site_facts import load_facts
from stackops.sources.fitting import can_be_fitted, fit
from stackops.stack import select, starter

EXAMPLE = """\
  stackops init ~/stack
  stackops init /apps/stack --like abci-3 --from fleet-output"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="made if it doesn't exist")
    parser.add_argument(
        "--like", metavar="ENV", default="workstation", help="the model (default: workstation)"
    )
    options.add_node_options(parser)


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr)


def _answering(nodes: list[Node]) -> list[Node]:
    answering = [node for node in nodes if not node.unreachable]
    if not answering:
        raise StackopsError("none of these nodes gave an answer, so they cannot be described")
    if silent := [node.name for node in nodes if node.unreachable]:
        _say(f"Left out of site.yaml, since they gave no answer: {ranges.fold(silent)}")
    return answering


def _fit_to_this_machine(folder: Path) -> None:
    from stackops.spack_adapter.process import require_spack

    try:
        require_spack("that")
        print(f"Fitted it to this machine in local.yaml: {fit(folder, _say)}.")
    except StackopsError as error:
        _say(f"The stack is not fitted to this machine's compiler and toolkit: {error}.")


def run(args: argparse.Namespace) -> int:
    facts = load_facts()
    model = select.environment_folder(args.like)
    starter.check_free(args.folder)
    nodes = _answering(options.nodes_for(args, facts, model if args.site else None))
    written = starter.start(args.folder, model, nodes, facts)
    names = ranges.fold(node.name for node in nodes)
    print(printable(f"Started {args.folder} like {model.name}, for {names}: {', '.join(written)}."))
    if can_be_fitted(args.folder):
        _fit_to_this_machine(args.folder.absolute())
    env = printable(shlex.quote(str(args.folder.absolute())))
    print(
        "Next:",
        f"spack -e {env} concretize",
        f"stackops verify -e {env} --site",
        f"stackops mirror fill -e {env} && spack -e {env} install",
        f"stackops verify -e {env} --run",
        sep="\n  ",
    )
    return 0
