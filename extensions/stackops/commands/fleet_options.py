"""The options of `stackops fleet`, and how they combine with site.yaml's."""

from __future__ import annotations

import argparse
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from stackops.base.errors import StackopsError
from stackops.fleet.settings import WAYS, Settings
from stackops.runs.checks import CHECKS, check_names

# Seconds without and with --run.
_DEADLINE = (900, 3600)
_JOB_TIME = (300, 1800)
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}

#: What each scheduler calls the four common options.
_SPELLINGS = {
    "sge": {"queue": "-q {}", "project": "-P {}", "group": "-g {}", "resource": "-l {}"},
    "pbs": {"queue": "-q {}", "project": "-P {}", "group": "-W group_list={}", "resource": "-l {}"},
    "slurm": {"queue": "--partition={}", "project": "--account={}", "resource": "--gres={}"},
}


def _seconds(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,6})([smh]?)", text)
    if not match or not int(match[1]):
        raise argparse.ArgumentTypeError(f"'{text}' is not a time like 90, 90s, 15m or 2h")
    return int(match[1]) * _UNITS[match[2]]


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", text) or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 1 to 9999")
    return int(text)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error}") from None


def add(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--via", choices=WAYS, help="how to reach the nodes (default: as site.yaml says)")
    add("--out", metavar="DIR", required=True, help="the folder for the answers")
    add("--again", action="store_true", help="also ask the nodes that have answered before")
    add("--dry-run", action="store_true", help="print what would be submitted")

    nodes = parser.add_argument_group("nodes (default: those of site.yaml, else the scheduler's)")
    add = nodes.add_mutually_exclusive_group().add_argument
    add("--nodes", metavar="RANGE", action="append", help="such as 'g[0001-1088]!g0413'")
    add("--all", action="store_true", help="all that the scheduler lists, whatever site.yaml says")

    add = parser.add_argument_group("jobs (these follow the options in site.yaml)").add_argument
    add("-q", "--queue", action="append", help="a queue, or Slurm's partition")
    add("-P", "--project", action="append", help="a project, or Slurm's account")
    add("-g", "--group", action="append", help="a group, for Grid Engine or PBS")
    add("-l", "--resource", action="append", help="a resource, such as rt_F=1; Slurm's --gres")
    add("options", nargs="*", metavar="-- OPTION", help="any other options of qsub, sbatch or ssh")
    add(
        "--pair-options",
        metavar="'OPTION ...'",
        type=_words,
        help="further options for a job on two nodes: --pair-options='-l rt_F=2'",
    )
    add(
        "--max-jobs",
        metavar="N",
        type=_count,
        default=Settings.in_flight,
        help="the most jobs in flight (default: %(default)s)",
    )
    add(
        "--deadline",
        metavar="TIME",
        type=_seconds,
        help="stop waiting for nodes after this (default: 15m; with --run 1h, and 1h for pairs)",
    )
    add(
        "--job-time",
        metavar="TIME",
        type=_seconds,
        help="the time limit of one job (default: 5m; with --run 30m)",
    )

    add = parser.add_argument_group("functional checks (each implies --run)").add_argument
    add("--run", action="store_true", help="run them on every node, and MPI between pairs")
    add("--run-only", metavar="CHECK,...", type=check_names, help=f"of: {', '.join(CHECKS)}")
    add("--run-timeout", metavar="TIME", type=_seconds, help="the time limit of each check")


def runs_checks(args: argparse.Namespace) -> bool:
    return bool(args.run or args.run_only or args.run_timeout)


def job_seconds(args: argparse.Namespace) -> int:
    return int(args.job_time or _JOB_TIME[runs_checks(args)])


def _common_options(args: argparse.Namespace, via: str) -> Iterator[str]:
    for name in _SPELLINGS["sge"]:
        for value in getattr(args, name) or ():
            spelling = _SPELLINGS.get(via, {}).get(name)
            if spelling is None:
                raise StackopsError(f"--{name} has no meaning with --via {via}")
            yield from (word.format(value) for word in spelling.split())


def settings(args: argparse.Namespace, of_site: Mapping[str, Any]) -> Settings:
    """site.yaml's options count only for the scheduler that they were written for."""
    via = args.via or of_site.get("via")
    if via is None:
        raise StackopsError(f"say how to reach the nodes: --via {'|'.join(WAYS)}")
    if not args.out:
        raise StackopsError("--out is empty; name a folder")
    if args.options and (via == "local" or not args.options[0].startswith("-")):
        raise StackopsError(
            f"'{args.options[0]}' is not an option for {via}; nodes go after --nodes, joined by"
            " commas"
        )
    own = of_site if of_site.get("via", via) == via else {}
    return Settings(
        via,
        [*own.get("options", ()), *_common_options(args, via), *args.options],
        args.pair_options or own.get("pair_options", ()),
        args.max_jobs,
        args.deadline or _DEADLINE[runs_checks(args)],
    )
