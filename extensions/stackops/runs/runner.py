"""What all checks share: which are wanted, how one is run, and the results so far."""

from __future__ import annotations

import math
import shlex
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stackops.base.errors import printable
from stackops.compat.build import Build
from stackops.compat.facts import Facts
from stackops.compat.measurement import METRICS, Measurement
from stackops.compat.node import Node
from stackops.compat.stack import Stack
from stackops.runs.causes import diagnose
from stackops.runs.child import Answer, run_child
from stackops.runs.result import Outcome, Result

_MOST_OUTPUT = 4000
_NOT_DETAILS = ("passed", "stage", *METRICS)


@dataclass(frozen=True)
class Check:
    name: str
    build: Build
    command: Sequence[str | Path]
    environment: Mapping[str, str]
    #: The outcome of a run that passed.
    conclude: Callable[[Answer], Outcome]
    gpu: int | None = None
    device: str = ""


def _measurements(check: Check, answer: Answer) -> list[Measurement]:
    return [
        Measurement(
            check.name, check.build.label, check.gpu, check.device, key, value, *METRICS[key]
        )
        for key, text in answer.said
        if key in METRICS and 0 < (value := float(text)) < math.inf
    ]


@dataclass
class Runner:
    stack: Stack
    node: Node
    facts: Facts
    wanted: Collection[str]
    seconds: float
    results: list[Result] = field(default_factory=list)

    def wants(self, *names: str) -> bool:
        return any(name in self.wanted for name in names)

    def ask(self, check: Check) -> Answer:
        if sys.stderr.isatty():
            place = "" if check.gpu is None else f" on GPU {check.gpu}"
            print(printable(f"running {check.name}{place}: {check.build.label}"), file=sys.stderr)
        return run_child(check.command, check.environment, self.seconds)

    def record(self, check: Check, answer: Answer, details: dict[str, Any] | None = None) -> Result:
        if answer.passed:
            outcome, measured = check.conclude(answer), _measurements(check, answer)
            details = details or {key: text for key, text in answer.said if key not in _NOT_DETAILS}
        else:
            outcome, measured = diagnose(answer, self.seconds, self.facts), []
            command = shlex.join(map(str, check.command))
            details = {"command": command, "output": answer.output[-_MOST_OUTPUT:]}
        subject = check.build.label
        result = Result(check.name, subject, outcome, check.gpu, answer.seconds, details, measured)
        self.results.append(result)
        return result

    def run(self, check: Check) -> Result:
        return self.record(check, self.ask(check))

    def note(self, name: str, build: Build, outcome: Outcome) -> None:
        """The outcome of a check that could not be started."""
        self.results.append(Result(name, build.label, outcome))

    def skip(self, name: str, build: Build, why: Outcome, gpu: int | None = None) -> None:
        """List a check as left out because of `why`, which has a finding of its own."""
        if self.wants(name):
            self.results.append(Result(name, build.label, why, gpu, skipped=True))
