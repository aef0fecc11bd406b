"""Run one program with a time limit, and read its answer (the format is in report.h)."""

from __future__ import annotations

import contextlib
import math
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stackops.base.errors import printable

_MOST_BYTES = 1 << 20
_GRACE_SECONDS = 3
# Not anchored: a launcher may put one rank's line after another's unfinished one.
_SAID = re.compile(r"stackops: ([\w-]+) (.*)")


@dataclass(frozen=True)
class Answer:
    #: The exit status, or minus the signal. None when the time ran out.
    status: int | None
    output: str
    seconds: float = 0

    @cached_property
    def said(self) -> list[tuple[str, str]]:
        return _SAID.findall(self.output)

    def get(self, key: str) -> str:
        """The last value given for `key`, else nothing."""
        return dict(self.said).get(key, "")

    @property
    def passed(self) -> bool:
        return self.status == 0 and self.get("passed") == "yes"

    @property
    def other_lines(self) -> list[str]:
        """What the libraries and the launcher printed, without their rules of dashes."""
        lines = (line.strip() for line in self.output.splitlines() if not _SAID.search(line))
        return [line for line in lines if re.search(r"\w", line)]


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Ask first, so that mpirun can end its ranks. A process stuck in the driver is abandoned."""
    for request in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, request)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)


def run_child(
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    seconds: float,
    folder: Path | None = None,
) -> Answer:
    start = time.monotonic()
    # So that no check holds a GPU for ever when stackops is killed. Ranks read the variable.
    life = math.ceil(seconds) + 2 * _GRACE_SECONDS
    # A file, not a pipe: a process that cannot be killed would keep a pipe open.
    with tempfile.TemporaryFile() as log:
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**environment, "STACKOPS_CHECK_SECONDS": str(life)},
                cwd=folder,
                start_new_session=True,
                preexec_fn=lambda: signal.alarm(life),
            )
        except OSError as error:
            return Answer(127, f"stackops: error cannot start {command[0]}: {error.strerror}")
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(seconds)
        finally:
            _stop(child)
        log.seek(max(0, os.fstat(log.fileno()).st_size - _MOST_BYTES))
        output = printable(log.read(_MOST_BYTES).decode(errors="replace").replace("\r", "\n"))
    return Answer(status, output, time.monotonic() - start)
