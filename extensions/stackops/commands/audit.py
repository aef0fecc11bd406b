"""List the GPU code in binaries, and say whether each GPU gets native code, PTX or neither.

It reads executables, libraries, object files, wheels and whole directories. It needs no CUDA
toolkit, and it does not run the files.
"""

from __future__ import annotations

import argparse
import os

from stackops.binaries.scan import scan_paths
from stackops.commands import options
from stackops.compat.facts import Facts
from stackops.compat.node import Node
from stackops.report.output import emit
from stackops.site.site_facts import load_facts
from stackops.stack import select
from stackops.verdicts.of_binaries import audit_report

EXAMPLE = """\
  stackops audit /apps/gromacs
  stackops audit cupy_cuda91-4.1.0-cp36-cp36m-manylinux1_x86_64.whl --driver 580.82.07 --gpu H100
  stackops audit /apps --site -e abci"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a file or a directory")
    options.add_node_options(parser)
    parser.add_argument("-e", "--env", metavar="NAME|DIR", help="the environment for --site")
    options.add_format_option(parser)


def _may_have_gpu() -> bool:
    """Spares the collector's time on a machine with no trace of a driver."""
    traces = [os.path.join(folder, "nvidia-smi") for folder in os.get_exec_path()]
    return any(map(os.path.exists, ["/proc/driver/nvidia", *traces]))


def _nodes(args: argparse.Namespace, facts: Facts) -> list[Node]:
    folder = select.environment_folder(args.env) if args.env is not None else None
    if any(choice := options.node_choice(args)):
        return options.chosen_nodes(choice, facts, folder)
    here = options.chosen_nodes(choice, facts, folder) if _may_have_gpu() else []
    return [node for node in here if node.gpus]


def run(args: argparse.Namespace) -> int:
    facts = load_facts()
    nodes = _nodes(args, facts)
    return emit(audit_report(scan_paths(args.paths), nodes, facts), args.format)
