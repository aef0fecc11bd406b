"""This machine, read through the same collector and parsers as any other."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from stackops.base import processes
from stackops.base.errors import StackopsError
from stackops.compat.facts import Facts
from stackops.compat.node import Node
from stackops.nodes import collector
from stackops.spack_adapter import toolkits


def _collector(seconds: int | None = None) -> processes.Child:
    """The script limits each of its probes, so it needs no time limit of its own."""
    variables = {**os.environ, "STACKOPS_PROBE_SECONDS": str(seconds)} if seconds else None
    try:
        return processes.Child(["/bin/sh", collector.SCRIPT], env=variables)
    except OSError as error:
        raise StackopsError(f"cannot run the collector with /bin/sh: {error.strerror}") from None


def collect(seconds: int | None = None) -> str:
    """This machine's report."""
    with _collector(seconds) as child:
        return child.finish(None).stdout


def this_node(facts: Facts) -> Node:
    with _collector() as child:
        # These load while nvidia-smi runs, which keeps the check short enough for a job's prolog.
        import archspec.cpu

        from stackops.nodes.texts import parse_node

        len(archspec.cpu.TARGETS)
        return parse_node(os.uname().nodename, child.finish(None).stdout, facts, "live")


def toolkit_on_path() -> toolkits.Toolkit | None:
    program = shutil.which("nvcc")
    return toolkits.inspect_nvcc(Path(program)) if program else None
