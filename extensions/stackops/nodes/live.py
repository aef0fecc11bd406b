"""This machine, read through the same collector and parsers as any other.

It imports little at first, so that the collector can start before the rest of the program loads.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stackops.base import processes
from stackops.base.errors import StackopsError
from stackops.nodes import collector

if TYPE_CHECKING:
    from stackops.compat.facts import Facts
    from stackops.compat.node import Node

# A second nvidia-smi slows the first, and the tables know the capability of nearly every GPU.
_QUICK = {"STACKOPS_SKIP_PROBES": "capabilities"}
_started_early: list[processes.Child] = []


def _collector(settings: dict[str, str]) -> processes.Child:
    """The script limits each of its probes, so it needs no time limit of its own."""
    try:
        return processes.Child(["/bin/sh", collector.SCRIPT], env={**os.environ, **settings})
    except OSError as error:
        raise StackopsError(f"cannot run the collector with /bin/sh: {error.strerror}") from None


def collect(seconds: int | None = None) -> str:
    """This machine's report."""
    with _collector({"STACKOPS_PROBE_SECONDS": str(seconds)} if seconds else {}) as child:
        return child.finish(None).stdout


@contextmanager
def head_start() -> Iterator[None]:
    """Start the collector now, for a call of `this_node` inside the block."""
    _started_early.append(_collector(_QUICK))
    try:
        yield
    finally:
        if _started_early:
            _started_early.pop().close()


def this_node(facts: Facts) -> Node:
    name = os.uname().nodename
    with _started_early.pop() if _started_early else _collector(_QUICK) as child:
        # These load while nvidia-smi runs.
        import archspec.cpu

        from stackops.nodes.texts import parse_node

        len(archspec.cpu.TARGETS)
        node = parse_node(name, child.finish(None).stdout, facts, "live")
    if any(gpu.working and not gpu.cc for gpu in node.gpus):
        return parse_node(name, collect(), facts, "live")
    return node
