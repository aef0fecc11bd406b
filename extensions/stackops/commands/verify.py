"""Say whether a stack works on these nodes, and if not, why and what to do.

With no environment given or active, the stack is the toolkit on PATH: for saved output, the
one that its `nvcc -V` shows.
"""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import Any

from stackops.base.errors import StackopsError
from stackops.commands import options
from stackops.compat.facts import Facts
from stackops.compat.finding import Finding, merge
from stackops.compat.judge import judge
from stackops.compat.node import Node
from stackops.compat.stack import Stack
from stackops.report.output import emit
from stackops.report.record import Report
from stackops.runs.checks import add_run_options, run_checks
from stackops.site.site_facts import load_facts

EXAMPLE = """\
  stackops verify -e abci --site
  stackops verify --cuda 12.4 --from ticket.txt
  stackops verify --cuda 13.0 --driver 580.82.07 --gpu V100
  stackops verify -e workstation --run"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_stack_options(parser)
    options.add_node_options(parser)
    parser.add_argument(
        "--since",
        metavar="OLD",
        nargs="+",
        action="extend",
        help="show what changed since this earlier saved output",
    )
    options.add_format_option(parser)
    add_run_options(parser)


def _on_this_machine(stack: Stack, node: Node, facts: Facts) -> list[Finding]:
    if stack.lock is None or stack.reference:
        return judge([node], stack.runtime, facts)
    from stackops.binaries.installed import Installation

    files = Installation(stack)
    of_files = list(files.faults()) or [files.summary()]
    return [
        *judge([node], stack.runtime, facts, files.contents(gpu_code=bool(node.gpus))),
        *(replace(finding, nodes=(node.name,)) for finding in of_files),
    ]


def _on_saved(stack: Stack, nodes: list[Node], paths: list[str], facts: Facts) -> list[Finding]:
    from stackops.fleet.review import review

    return merge([*judge(nodes, stack.runtime, facts), *review(nodes, paths)])


def run(args: argparse.Namespace) -> int:
    live = not options.names_nodes(args)
    if args.run and not live:
        raise StackopsError("--run uses this machine; for other nodes, run `stackops fleet --run`")
    facts = load_facts()
    named = options.named_stack(args, facts)
    nodes = options.chosen_nodes(args, facts, named)
    stack = named or options.stack_on_path(nodes)
    extra: dict[str, Any] = {}
    if live:
        findings = _on_this_machine(stack, nodes[0], facts)
    elif args.saved:
        findings = _on_saved(stack, nodes, args.saved, facts)
    else:
        findings = judge(nodes, stack.runtime, facts)
    if args.run:
        of_runs, extra = run_checks(stack, nodes[0], facts, args)
        findings += of_runs
    notes = stack.notes if stack.builds else ["No toolkit was checked: name one with --cuda or -e."]
    report = Report(nodes, merge(findings), stack.name, tuple(notes), extra, facts=facts)
    if args.since:
        from stackops.report.changes import with_changes

        before = options.saved_nodes(args.since, facts, stack.folder)
        report = with_changes(report, before, _on_saved(stack, before, args.since, facts))
    return emit(report, args.format)
