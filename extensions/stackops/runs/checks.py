"""The options of `verify --run`, and the entry to it. Light, since every verify imports it."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stackops.base.errors import unknown_value

if TYPE_CHECKING:
    from stackops.compat.facts import Facts
    from stackops.compat.finding import Finding
    from stackops.compat.node import Node
    from stackops.compat.stack import Stack

CHECKS = ("devices", "kernel", "copy", "sgemm", "nccl", "mpi", "mpi-gpu", "mpi-pair", "framework")
_LONGEST_SECONDS = 86400


class _ImpliesRun(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        setattr(namespace, self.dest, value)
        namespace.run = True


def check_names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    for name in names:
        if name not in CHECKS:
            raise argparse.ArgumentTypeError(str(unknown_value("check", name, CHECKS)))
    return names


def _two_hosts(text: str) -> tuple[str, ...]:
    hosts = tuple(host.strip() for host in text.split(","))
    named = all(re.fullmatch(r"\w[\w.-]*", host, re.ASCII) for host in hosts)
    if not named or len(hosts) != 2 or hosts[0] == hosts[1]:
        raise argparse.ArgumentTypeError(f"'{text}' is not two host names, such as g0001,g0002")
    return hosts


def _number(text: str, limit: float) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not 0 < float(text) <= limit:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0 and up to {limit}")
    return float(text)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running checks on this machine (each implies --run)")
    group.add_argument(
        "--run",
        action="store_true",
        help="also use the stack: kernels, cuBLAS, MPI, NCCL and frameworks, on every GPU",
    )

    def option(flag: str, metavar: str, help: str, **settings: Any) -> None:
        group.add_argument(flag, action=_ImpliesRun, metavar=metavar, help=help, **settings)

    option(
        "--run-only",
        "CHECK,...",
        f"run only these of: {', '.join(CHECKS)}",
        type=check_names,
    )
    option(
        "--run-timeout",
        "SECONDS",
        "the time limit of each check (default: %(default)s)",
        type=lambda text: _number(text, _LONGEST_SECONDS),
        default=120,
    )
    option(
        "--mpi-hosts",
        "A,B",
        "also send MPI messages between these two hosts, and name the transport",
        type=_two_hosts,
    )
    option("--save-baseline", "FILE", "save the measured speeds", type=Path)
    option("--baseline", "FILE", "warn of speeds below those saved in FILE", type=Path)
    option(
        "--slowdown",
        "PERCENT",
        "the loss of speed that --baseline lets pass (default: %(default)s)",
        type=lambda text: _number(text.removesuffix("%"), 100),
        default=15,
    )


def run_checks(
    stack: Stack, node: Node, facts: Facts, args: argparse.Namespace
) -> tuple[list[Finding], dict[str, Any]]:
    """Run what the stack calls for. Returns the findings and the report's further JSON fields."""
    from stackops.runs import suite

    return suite.run_suite(stack, node, facts, args)
