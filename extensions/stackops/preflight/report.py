"""The report of `stackops preflight`, which ./quickstart and `apply` print too."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from typing import Any

from stackops.base import paths
from stackops.base.messages import counted, some
from stackops.compat.build import Build
from stackops.compat.readiness import Readiness
from stackops.compat.readiness_rules import install_commands, judge_readiness, wanted_packages
from stackops.compat.stack import Stack
from stackops.preflight.host import readiness
from stackops.report.record import Report, Section


def _labels(builds: Sequence[Build]) -> list[str]:
    return [build.label for build in builds]


def _as_json(host: Readiness) -> dict[str, Any]:
    return {
        "install_commands": install_commands(wanted_packages(host), host.installer),
        "missing_packages": [
            {"name": each.name, "files": each.files, "waiting": _labels(each.waiting)}
            for each in host.packages
        ],
        "missing_sources": [
            {
                "name": each.name,
                "file": each.file,
                "url": each.url,
                "state": each.state,
                "waiting": _labels(each.waiting),
            }
            for each in host.sources
        ],
        "builds": [
            {"build": build.label, "hash": build.hash, "waits_for": names}
            for build, names in host.blockers().items()
        ],
        "disks": [
            {"directories": each.folders, "free": each.free_bytes, "needed": each.needed_bytes}
            for each in host.disks
        ],
    }


def _sections(host: Readiness) -> list[Section]:
    blockers = host.blockers()
    blocked = {build: names for build, names in blockers.items() if names}
    if not blocked:
        return []
    # What every build waits for is said once.
    common = [
        name
        for name in next(iter(blocked.values()))
        if all(name in each for each in blocked.values())
    ]
    rows = [("each of them", ", ".join(common))] if common and len(blocked) > 1 else []
    for build, names in blocked.items():
        own = [name for name in names if not (rows and name in common)]
        rows.append((build.label, ", ".join(own) or "nothing else"))
    share = f"{len(blocked)} of {counted(len(blockers), 'build')}"
    heading = f"{share} cannot be installed yet, and wait for these:"
    sections = [Section(heading, rows)]
    if ready := [build for build in blockers if build not in blocked]:
        sections.append(Section("These can be installed now:", [(some(_labels(ready), 40),)]))
    return sections


def preflight(stack: Stack, roots: Sequence[Build] | None = None) -> Report:
    """Judge this host for installing `roots`, which default to all that the stack asks for."""
    host = readiness(stack, [b for b in stack.builds if b.root] if roots is None else roots)
    shipped = stack.folder is not None and stack.folder.parent == paths.ENVIRONMENTS
    environment = stack.folder and (stack.folder.name if shipped else str(stack.folder))
    notes = []
    if stack.reference:
        notes.append(
            f"{stack.name} is not concretized here, so its reference lock was read. For an exact"
            f" answer, run `spack -e {environment} concretize` first."
        )
    return Report(
        [],
        judge_readiness(host, environment or None, str(stack.lock)),
        title=f"installing {stack.name} on {platform.node().partition('.')[0]}",
        notes=notes,
        extra=_as_json(host),
        sections=_sections(host),
    )
