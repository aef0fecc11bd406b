"""Save a run's speeds, and compare a later run with them."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from stackops.base import files, schemas
from stackops.base.errors import StackopsError
from stackops.compat.finding import Finding
from stackops.compat.measurement import Measurement, figure
from stackops.compat.node import Node

SCHEMA = 1
# Ranks on one node are not pinned, so their speed changes with the cores that they happen to get.
_UNSTEADY_CHECKS = ("mpi", "mpi-gpu")


@dataclass(frozen=True)
class Baseline:
    driver: str | None
    date: str
    measurements: Sequence[Measurement]


def steady(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Those that repeat well enough to be compared."""
    return [each for each in measurements if each.check not in _UNSTEADY_CHECKS]


def read_baseline(path: Path) -> Baseline:
    document = files.read_json(path)
    if not isinstance(document, dict) or "date" not in document:
        raise StackopsError(f"{path} is not a baseline; `verify --save-baseline FILE` writes one")
    schemas.check(document, "baseline", path)
    rows = [Measurement(**row) for row in document["measurements"]]
    # Python's JSON takes NaN, which passes every limit of a schema and would hide any slowdown.
    if any(math.isnan(row.value) for row in rows):
        raise StackopsError(f"{path} is damaged: a value is NaN")
    return Baseline(document["driver"], document["date"], rows)


def require_writable(path: Path) -> None:
    """Refuse before the checks run, rather than after."""
    folder = Path(os.path.realpath(path)).parent
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise StackopsError(f"cannot write {path}: name a file in a folder that you can write to")


def save_baseline(
    path: Path, node: Node, measurements: Sequence[Measurement], healthy: bool
) -> Finding:
    if not healthy or not measurements:
        why = "no speed was measured" if healthy else "not every check passed"
        remedy = "Save it on a GPU node on which the checks pass."
        message = f"{path} was not written, because {why}"
        return Finding("unknown", "baseline-not-saved", "baseline", message, remedy)
    document = {
        "schema": SCHEMA,
        "node": node.name,
        "driver": node.driver,
        "date": time.strftime("%Y-%m-%d", time.gmtime()),
        "measurements": [asdict(each) for each in measurements],
    }
    files.write_whole(path, json.dumps(document, indent=1) + "\n")
    return Finding("ok", "check-passed", "baseline", f"{len(measurements)} speeds saved in {path}")


def _kind(each: Measurement) -> tuple[object, ...]:
    return each.check, each.subject, each.device, each.metric, each.unit


def _reference(now: Measurement, baseline: Baseline) -> float | None:
    """The same GPU's figure; else the worst of its model, so one baseline serves like nodes."""
    alike = [each for each in baseline.measurements if _kind(each) == _kind(now)]
    values = [each.value for each in [e for e in alike if e.gpu == now.gpu] or alike]
    return (min if now.better == "higher" else max)(values, default=None)


def compare(
    baseline: Baseline, node: Node, measurements: Sequence[Measurement], percent: float
) -> Iterator[Finding]:
    then = f"the baseline of {baseline.date}"
    remedy = "Run again on the idle node, and look at nvidia-smi -q -d PERFORMANCE,CLOCK."
    if baseline.driver and node.driver and baseline.driver != node.driver:
        then += f" (driver {baseline.driver}, now {node.driver})"
        remedy += f" If it stays slow, go back to driver {baseline.driver}."
    pairs = [(now, old) for now in measurements if (old := _reference(now, baseline))]
    slow = [(now, old) for now, old in pairs if now.slowdown(old) > percent / 100]
    for now, old in slow:
        place = "" if now.gpu is None else f" on GPU {now.gpu}"
        message = f"{now}{place} is {now.slowdown(old):.0%} slower than {figure(old)} in {then}"
        yield Finding("warn", "slower-than-baseline", now.subject, message, remedy)
    if not pairs:
        yield Finding(
            "unknown",
            "baseline-not-comparable",
            "baseline",
            f"this run measured nothing that {then} holds",
            "A baseline compares the same builds on the same GPU model. Save a new one.",
        )
    elif not slow:
        count = f"{len(pairs)} of the {len(measurements)} speeds could be compared"
        message = f"{count}, and none is over {percent:g}% slower than in {then}"
        yield Finding("ok", "check-passed", "baseline", message)
