"""This machine, read through the same collector and parsers as any other."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

from stackops.base.errors import StackopsError
from stackops.compat.facts import Facts
from stackops.compat.node import Node
from stackops.nodes import collector


def _start(seconds: int | None = None) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            ["/bin/sh", str(collector.SCRIPT)],
            env={**os.environ, "STACKOPS_PROBE_SECONDS": str(seconds)} if seconds else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except OSError as error:
        raise StackopsError(f"cannot run the collector with /bin/sh: {error.strerror}") from None


def _finish(process: subprocess.Popen[bytes]) -> str:
    # The script limits every probe, so this ends.
    return process.communicate()[0].decode(errors="replace")


def collect(seconds: int | None = None) -> str:
    """This machine's report."""
    return _finish(_start(seconds))


def this_node(facts: Facts) -> Node:
    process = _start()
    # These load while nvidia-smi runs, which keeps the check short enough for a job's prolog.
    import archspec.cpu

    from stackops.nodes.saved import parse_node

    len(archspec.cpu.TARGETS)
    return parse_node(os.uname().nodename, _finish(process), facts, "live")


def _ask(*command: str) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=collector.PROBE_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")


def toolkit_on_path() -> tuple[str, Path] | None:
    """The version and the prefix of the toolkit whose nvcc is on PATH."""
    from stackops.nodes.formats import nvcc

    program = shutil.which("nvcc")
    found = nvcc.parse(_ask(program, "-V")) if program else None
    if not (program and found):
        return None
    prefix = Path(program).resolve().parents[1]
    if not (prefix / "bin" / "nvcc.profile").exists():  # a wrapper; nvcc knows where it is
        steps = _ask(program, "--dryrun", "-E", "-x", "cu", os.devnull)
        if top := re.search(r"(?m)^#\$ TOP=(.+)$", steps):
            prefix = Path(top[1]).resolve()
    return found.build or found.series, prefix
