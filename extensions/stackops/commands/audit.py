"""List the GPU code in binaries, and say for each GPU whether it gets native code, PTX or neither.

Reads executables, libraries, objects, wheels and whole trees. It needs no toolkit and runs nothing.
"""

from __future__ import annotations

import argparse
import os

from stackops.binaries.audit import audit_report
from stackops.binaries.scan import scan_paths
from stackops.commands import options
from stackops.compat.facts import Facts
from stackops.compat.node import Node
from stackops.report.output import emit
from stackops.site.site_facts import load_facts
from stackops.stack import select

EXAMPLE = """\
  stackops audit /apps/gromacs
  stackops audit cupy_cuda91-4.1.0-cp36-cp36m-manylinux1_x86_64.whl --driver 580.82.07 --gpu H100
  stackops audit /apps --site -e abci"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a file or a folder")
    options.add_node_options(parser)
    parser.add_argument("-e", "--env", metavar="NAME|DIR", help="the environment for --site")
    options.add_format_option(parser)


def _may_have_gpu() -> bool:
    """Spares the collector's time on a machine with no trace of a driver."""
    traces = [os.path.join(folder, "nvidia-smi") for folder in os.get_exec_path()]
    return any(map(os.path.exists, ["/proc/driver/nvidia", *traces]))


def _nodes(args: argparse.Namespace, facts: Facts) -> list[Node]:
    folder = select.environment_folder(args.env) if args.env is not None else None
    if options.names_nodes(args):
        return options.nodes_for(args, facts, folder)
    return [n for n in options.nodes_for(args, facts, folder) if n.gpus] if _may_have_gpu() else []


def run(args: argparse.Namespace) -> int:
    facts = load_facts()
    nodes = _nodes(args, facts)
    return emit(audit_report(scan_paths(args.paths), nodes, facts), args.format)
