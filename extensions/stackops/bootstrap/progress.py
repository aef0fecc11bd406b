"""Show that a long step is going on: in place on a terminal, and once a minute in a log."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping

from stackops.base import messages

_SECONDS_BETWEEN_LINES = 60
#: Spack's installer prints "[ ] HASH NAME@VERSION PHASE (TIME)", with + when done and x if failed.
_STATE_LINE = re.compile(r"\[(?P<mark>[ +x])\] (?P<hash>\w{7}) \S+ (?P<phase>\w*)")


def _clock(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"


class Progress:
    def __init__(self, job: str) -> None:
        self._job = job
        self._now = self._last_line = 0.0

    def _state(self) -> str:
        return f"{self._job} is running"

    def _say(self, text: str) -> None:
        messages.say(f"    {_clock(self._now)}  {text}")
        self._last_line = self._now

    def read(self, line: str) -> None:
        """Take note of a line that the program printed."""

    def tick(self, elapsed: float) -> None:
        next_second, self._now = int(elapsed) > int(self._now), elapsed
        if messages.is_terminal(sys.stderr):
            if next_second:
                messages.status_line(f"{_clock(elapsed)}  {self._state()}")
        elif elapsed - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._say(self._state())


class InstallProgress(Progress):
    """Follows `spack install`. `labels` names, by hash, the builds that are worth a line."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        super().__init__("Spack")
        self._labels = {digest[:7]: label for digest, label in labels.items()}
        #: The phase of each build that is running, and when that phase began.
        self._running: dict[str, tuple[str, float]] = {}
        self._installed = 0

    def _state(self) -> str:
        builds = (
            f"{self._labels[digest]}: {phase} for {_clock(self._now - since)}"
            for digest, (phase, since) in self._running.items()
        )
        return "; ".join(builds) or super()._state()

    def read(self, line: str) -> None:
        found = _STATE_LINE.match(line)
        if not found or not (label := self._labels.get(found["hash"])):
            return
        self._running.pop(found["hash"], None)
        if found["mark"] == " ":
            self._running[found["hash"]] = found["phase"], self._now
            self._say(f"{label}: {found['phase']}")
        elif found["mark"] == "+":
            self._installed += 1
            self._say(f"{label}: installed ({self._installed} of {len(self._labels)})")
        else:
            self._say(f"{label}: FAILED; the builds that do not need it go on")
