"""Have Spack solve a change in a scratch copy, and check that it did only what was planned."""

from __future__ import annotations

import codecs
import tempfile
from dataclasses import dataclass
from pathlib import Path

from stackops.apply import manifest, scratch
from stackops.base import files
from stackops.base.errors import StackopsError
from stackops.compat.build import Build
from stackops.compat.finding import Finding
from stackops.compat.stack import Stack
from stackops.plan.change import UNGROUPED, Change, Root, Step
from stackops.plan.plan import Plan, Solution
from stackops.spack_adapter import process
from stackops.stack import spack_yaml
from stackops.stack.lock import read_lock


class Unsolved(StackopsError):
    """Spack refused the change, or made another of it."""


class OutOfTime(Unsolved):
    """Spack gave no answer within the limit."""


@dataclass(frozen=True)
class Solved:
    manifest: bytes
    lock: bytes
    solution: Solution


def _saved_like(original: bytes, text: str) -> bytes:
    """With the line ends and the mark that the file had."""
    mark = codecs.BOM_UTF8 if original.startswith(codecs.BOM_UTF8) else b""
    return mark + (text.replace("\n", "\r\n") if b"\r\n" in original else text).encode()


def _check(stack: Stack, builds: tuple[Build, ...], change: Change) -> None:
    roots = [build for build in builds if build.root]
    lingering = [
        build.label
        for build in roots
        if (build.version if build.name == "cuda" else build.cuda) in change.retired_toolkits
    ]
    if lingering:
        raise Unsolved(
            f"spack.yaml would still ask for {', '.join(lingering)}, through an included file or"
            " a matrix that other builds share. Take that out by hand, concretize, and plan again"
        )
    # A reference lock has the hashes of another machine, so there are none to keep.
    hashes = {build.hash for build in roots}
    moved = [
        build.label
        for build in (() if stack.reference else stack.builds)
        if build.root
        and build.hash not in hashes
        and Root(build.spec or build.name, build.group or UNGROUPED) not in change.retire
    ]
    if moved:
        raise Unsolved(
            f"Spack would drop or change {', '.join(moved)}. Either spack.yaml was edited after"
            f" the last solve, or a matrix shares their entry. Run `spack -e {stack.folder}"
            " concretize`, and plan again"
        )


def _solution(stack: Stack, builds: tuple[Build, ...], at_hand: dict[str, bool]) -> Solution:
    """`at_hand` tells, for the hash of each spec that the change needs, whether it is there."""

    def named(there: bool) -> list[str]:
        return [
            f"{build.label} /{build.hash:.7}" + " (external)" * build.external
            for build in builds
            if at_hand.get(build.hash) is there
        ]

    known = set() if stack.reference else {build.hash for build in stack.builds}
    return Solution(named(False), named(True), sum(build.hash in known for build in builds))


def solve(stack: Stack, change: Change, seconds: float) -> Solved:
    assert stack.folder and stack.lock
    process.require_spack("solving a plan")
    path = stack.folder / "spack.yaml"
    included = spack_yaml.included_definitions(stack.folder)
    text = manifest.edited(files.read_text(path), change, str(path), included)
    old_lock = None if stack.reference else files.read_bytes(stack.lock)
    with tempfile.TemporaryDirectory(prefix="stackops-plan-") as place:
        copy = scratch.copy_environment(stack.folder, text, old_lock, Path(place, "copy"))
        try:
            at_hand = process.ask("solve_added", copy, job="solving the plan", timeout=seconds)
        except process.SpackTimedOut as error:
            raise OutOfTime(f"{error}; --solve-timeout gives it longer") from None
        except process.SpackFailed as error:
            raise Unsolved(str(error).replace(str(copy), str(stack.folder))) from None
        builds, lock = read_lock(copy / "spack.lock"), (copy / "spack.lock").read_bytes()
    _check(stack, builds, change)
    written = _saved_like(files.read_bytes(path), text)
    return Solved(written, lock, _solution(stack, builds, at_hand))


def as_finding(error: Unsolved) -> Finding:
    if isinstance(error, OutOfTime):
        return Finding("unknown", "solve-timed-out", "spack.yaml", str(error))
    return Finding("fail", "solve-failed", "spack.yaml", str(error))


def confirm(plan: Plan, stack: Stack, seconds: float) -> None:
    """Add Spack's answer to a plan."""
    try:
        plan.solution = solve(stack, plan.change, seconds).solution
    except Unsolved as error:
        plan.findings.append(as_finding(error))
        if not isinstance(error, OutOfTime):
            plan.steps.insert(0, Step("blocked", "spack.yaml", str(error)))
