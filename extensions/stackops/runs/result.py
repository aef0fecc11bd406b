"""The results of checks, and the findings that sum them up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stackops.compat.finding import Finding, Status
from stackops.compat.measurement import Measurement, figure


class Outcome(NamedTuple):
    status: Status
    cause: str
    summary: str
    remedy: str = ""


def passed(summary: str) -> Outcome:
    return Outcome("ok", "check-passed", summary)


@dataclass(frozen=True)
class Result:
    check: str
    subject: str
    outcome: Outcome
    gpu: int | None = None
    seconds: float = 0
    details: dict[str, Any] = field(default_factory=dict)
    measurements: Sequence[Measurement] = ()
    #: Left out because of a fault that has a finding of its own.
    skipped: bool = False

    @property
    def ok(self) -> bool:
        return self.outcome.status == "ok"

    def as_json(self) -> dict[str, Any]:
        return {
            "check": self.check,
            "subject": self.subject,
            "gpu": self.gpu,
            "status": "skipped" if self.skipped else self.outcome.status,
            "cause": self.outcome.cause,
            "summary": self.outcome.summary,
            "seconds": round(self.seconds, 2),
            "details": self.details,
        }


def _figures(results: Sequence[Result]) -> str:
    values: dict[tuple[str, str], list[float]] = {}
    for each in (each for result in results for each in result.measurements):
        values.setdefault((each.metric, each.unit), []).append(each.value)
    spans = []
    for (metric, unit), found in values.items():
        span = " to ".join(dict.fromkeys([figure(min(found)), figure(max(found))]))
        spans.append(f"{span} {unit}" if metric == results[0].check else f"{metric} {span} {unit}")
    return f" ({', '.join(spans)})" if spans else ""


def _place(results: Sequence[Result]) -> str:
    gpus = dict.fromkeys(str(result.gpu) for result in results if result.gpu is not None)
    return f" on GPU{'s' if len(gpus) > 1 else ''} {','.join(gpus)}" if gpus else ""


def findings_of(results: Iterable[Result]) -> list[Finding]:
    """One finding for the GPUs on which a check had the same outcome."""
    alike: dict[tuple[str, str, Outcome], list[Result]] = {}
    for result in results:
        if not result.skipped:
            alike.setdefault((result.check, result.subject, result.outcome), []).append(result)
    return [
        Finding(
            outcome.status,
            outcome.cause,
            subject,
            f"{subject}, {check}{_place(group)}: {outcome.summary}{_figures(group)}",
            outcome.remedy,
        )
        for (check, subject, outcome), group in alike.items()
    ]
