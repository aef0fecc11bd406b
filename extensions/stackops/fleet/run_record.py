"""The saved result of the functional checks on one node, or between two."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stackops.base import files
from stackops.base.errors import StackopsError
from stackops.compat.finding import WORST_FIRST, Finding
from stackops.compat.measurement import Measurement
from stackops.fleet.job import Hosts, check_host

SCHEMA = 1
OWN_FILE = "run-checks.json"
_PAIR_FILE = "pair-with-"
_FINDING_FIELDS = ("status", "cause", "subject", "message", "remedy")
_MEASUREMENT_TEXTS = ("check", "subject", "device", "metric", "unit", "better")


@dataclass(frozen=True)
class Passed:
    check: str
    subject: str
    #: What carried a pair's messages, such as "rdma (mlx5_0)".
    transport: str = ""


@dataclass(frozen=True)
class RunRecord:
    hosts: Hosts
    #: Stands for the stack and the checks that were asked for.
    request: str
    #: Why the checks did not run.
    error: str | None = None
    faults: Sequence[Finding] = ()
    passed: Sequence[Passed] = ()
    measurements: Sequence[Measurement] = ()

    def file_name(self, host: str) -> str:
        others = [other for other in self.hosts if other != host]
        return f"{_PAIR_FILE}{others[0]}.json" if others else OWN_FILE

    def to_json(self) -> str:
        document = {
            "schema": SCHEMA,
            "hosts": self.hosts,
            "request": self.request,
            "error": self.error,
            "faults": [{key: getattr(f, key) for key in _FINDING_FIELDS} for f in self.faults],
            "passed": [vars(passed) for passed in self.passed],
            "measurements": [vars(measurement) for measurement in self.measurements],
        }
        return json.dumps(document, indent=1) + "\n"


def _texts(row: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    if not all(isinstance(row[key], str) for key in keys):
        raise ValueError
    return {key: row[key] for key in keys}


def _fault(row: Mapping[str, Any], hosts: Hosts) -> Finding:
    if row["status"] not in WORST_FIRST:
        raise ValueError
    return Finding(**_texts(row, _FINDING_FIELDS), nodes=hosts)


def _measurement(row: Mapping[str, Any]) -> Measurement:
    if not math.isfinite(row["value"]) or not isinstance(row["gpu"], (int, type(None))):
        raise ValueError
    return Measurement(**_texts(row, _MEASUREMENT_TEXTS), gpu=row["gpu"], value=row["value"])


def _passed(check: Mapping[str, Any]) -> Passed:
    details = check.get("details") or {}
    transport = details.get("transport", "") if check["check"] == "mpi-pair" else ""
    if transport and details.get("interface"):
        transport += f" ({details['interface']})"
    return Passed(str(check["check"]), str(check["subject"]), str(transport))


_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)


def from_report(hosts: Hosts, request: str, text: str, complaint: str) -> RunRecord:
    """From the JSON that `verify --run` printed on the node, or failing that its complaint."""
    try:
        report = json.loads(text)
        return RunRecord(
            hosts,
            request,
            faults=[_fault(row, hosts) for row in report["findings"] if row["status"] != "ok"],
            passed=list(dict.fromkeys(_passed(c) for c in report["checks"] if c["status"] == "ok")),
            measurements=[_measurement(row) for row in report["measurements"]],
        )
    except _MALFORMED:
        return RunRecord(hosts, request, f"stackops did not run there: {complaint or 'no output'}")


def _read(path: Path, hosts: Hosts) -> RunRecord:
    """A damaged file is a check that did not run, and is asked for again."""
    try:
        document = files.read_json(path)
        if document["schema"] != SCHEMA:
            return RunRecord(hosts, "", f"{path.name} is not in format {SCHEMA}")
        return RunRecord(
            hosts,
            str(document["request"]),
            None if document["error"] is None else str(document["error"]),
            [_fault(row, hosts) for row in document["faults"]],
            [
                Passed(**_texts(row, ("check", "subject", "transport")))
                for row in document["passed"]
            ],
            [_measurement(row) for row in document["measurements"]],
        )
    except (StackopsError, *_MALFORMED):
        return RunRecord(hosts, "", f"{path.name} is damaged")


def read_all(folder: Path) -> list[RunRecord]:
    """The records in one node's folder, which gives the node its name: its own record first."""
    if not os.path.exists(folder / OWN_FILE):
        return []
    host = os.path.basename(os.path.abspath(folder))
    records = [_read(folder / OWN_FILE, (host,))]
    for path in sorted(folder.glob(f"{_PAIR_FILE}*.json")):
        other = path.stem.removeprefix(_PAIR_FILE)
        check_host(other)
        records.append(_read(path, tuple(sorted((host, other)))))
    return records
