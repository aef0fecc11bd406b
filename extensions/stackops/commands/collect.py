"""Save what this node reports about its GPUs, driver and CUDA libraries.

The report is for `stackops verify --from`. Collecting changes nothing and needs no root.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from stackops.base import files
from stackops.base.errors import StackopsError, printable
from stackops.nodes import collector, live

EXAMPLE = """\
  stackops collect > g0001.txt
  stackops collect -o /shared/nodes/
  stackops collect --script | ssh g0002 sh > g0002.txt"""


def _seconds(word: str) -> int:
    if not (word.isascii() and word.isdigit() and 0 < int(word[:9]) <= 3600):
        raise argparse.ArgumentTypeError(f"'{word}' is not a whole number from 1 to 3600")
    return int(word)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--out",
        metavar="FILE|DIR/",
        help="write to FILE, or to DIR/HOST/node.txt (default: standard output)",
    )
    parser.add_argument(
        "--script",
        action="store_true",
        help="print the POSIX sh collector, for a node that has nothing installed",
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_seconds,
        help=f"the time limit of each probe (default: {collector.PROBE_SECONDS})",
    )


def _destination(out: str, script: bool) -> Path:
    if not (out.endswith("/") or os.path.isdir(out)):
        return Path(out)
    folder = Path(out) if script else Path(out, os.uname().nodename)
    folder.mkdir(parents=True, exist_ok=True)
    return folder / (collector.SCRIPT.name if script else collector.FILE_NAME)


def run(args: argparse.Namespace) -> int:
    if args.script:
        text = collector.script(args.timeout or collector.PROBE_SECONDS)
    else:
        text = printable(live.collect(args.timeout))
        if not collector.is_whole(text):
            raise StackopsError("the collector was stopped before its report was whole")
    if args.out in (None, "-"):
        sys.stdout.write(text)
    else:
        path = _destination(args.out, args.script)
        files.write_whole(path, text)
        print(f"Saved {printable(str(path))}", file=sys.stderr)
    return 0
