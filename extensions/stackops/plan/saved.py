"""The file that `plan -o` writes and `apply` reads."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from stackops.base import ranges, stored
from stackops.base.errors import StackopsError
from stackops.plan import environment
from stackops.plan.change import Change, Replacement, Root, Step
from stackops.plan.plan import Plan

_FORMAT = stored.Format(
    "plan", "a saved plan", "format", "To save a plan, run `stackops plan` with `-o FILE`."
)


@dataclass(frozen=True)
class SavedPlan:
    summary: str
    folder: Path
    fingerprint: Mapping[str, str]
    #: How the nodes were given: `from`, or `driver` and `gpus`, or nothing for site.yaml.
    nodes: Mapping[str, Any]
    steps: tuple[Step, ...]
    change: Change

    @property
    def identity(self) -> str:
        """The same for two plans that make the same change to the same files."""
        content = json.dumps([self.fingerprint, asdict(self.change)], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()


def _packed(nodes: tuple[str, ...]) -> str | list[str]:
    """A range, unless a name (a saved file's, say) would not come back from one."""
    plain = all(
        name.replace("-", "").replace(".", "").isalnum() and name.isascii() for name in nodes
    )
    return ranges.fold(nodes) if nodes and plain else list(nodes)


def write(path: Path, plan: Plan, folder: Path, nodes: Mapping[str, Any]) -> None:
    document = {
        "format": "stackops-plan",
        "summary": plan.summary,
        "verdict": plan.verdict,
        "environment": {"path": str(folder), "files": environment.fingerprint(folder)},
        "nodes": nodes,
        "steps": [{**vars(step), "nodes": _packed(step.nodes)} for step in plan.steps],
        "change": asdict(plan.change),
    }
    _FORMAT.write(path, document)


def _step(fields: Mapping[str, Any]) -> Step:
    nodes = fields["nodes"]
    return Step(
        **{**fields, "nodes": tuple(ranges.expand(nodes) if isinstance(nodes, str) else nodes)}
    )


def _change(fields: Mapping[str, Any]) -> Change:
    def roots(key: str) -> tuple[Root, ...]:
        return tuple(Root(**root) for root in fields[key])

    return Change(
        fields["cuda"],
        fields["external"],
        add=roots("add"),
        compilers=roots("compilers"),
        replacements=tuple(Replacement(**each) for each in fields["replacements"]),
        retire=roots("retire"),
        retired_toolkits=tuple(fields["retired_toolkits"]),
        kept_toolkits=tuple(fields["kept_toolkits"]),
    )


def read(path: Path) -> SavedPlan:
    document = _FORMAT.read(path)
    if document["change"]["add"] and not document["change"]["cuda"]:
        raise StackopsError(f"{path} is damaged: it adds builds, but names no CUDA for them")
    return SavedPlan(
        document["summary"],
        Path(document["environment"]["path"]),
        document["environment"]["files"],
        document["nodes"],
        tuple(map(_step, document["steps"])),
        _change(document["change"]),
    )
