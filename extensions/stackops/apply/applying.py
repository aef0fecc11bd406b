"""Carry out a saved plan.

The change is solved and installed beside the environment. Only when it has passed its checks do
spack.yaml and spack.lock change, and then the modules.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stackops.apply import checks, journal, manifest, solving
from stackops.apply.journal import Record
from stackops.base.errors import StackopsError, printable
from stackops.compat.build import Build
from stackops.compat.facts import Facts
from stackops.compat.finding import Finding, verdict
from stackops.compat.node import Node
from stackops.compat.stack import Stack
from stackops.modules import generations, publishing
from stackops.modules.sources import Sources
from stackops.plan import wording
from stackops.plan.saved import SavedPlan
from stackops.site.module_rules import load_rules
from stackops.spack_adapter import installing
from stackops.stack import select, store
from stackops.stack.lock import read_lock

STAGES = (
    "Checking the nodes",
    "Solving",
    "Installing",
    "Verifying",
    "Switching the environment",
    "Publishing the modules",
)
UNCHANGED = "Users still see the old stack. The same command continues from here."


@dataclass(frozen=True)
class Settings:
    #: Where the modules are published. None: where the last apply put them, else `default_root`.
    root: Path | None
    default_root: Path
    solve_seconds: float
    allow_unknown: bool = False
    #: Runs programs on the added builds.
    run: Callable[[Stack], list[Finding]] | None = None


@dataclass
class Outcome:
    applied: bool = False
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _progress(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _stage(number: int, remark: str = "") -> None:
    _progress(f"[{number}/{len(STAGES)}] {STAGES[number - 1]}{f': {remark}' if remark else ''}")


class _Apply:
    def __init__(
        self, plan: SavedPlan, nodes: Sequence[Node], facts: Facts, settings: Settings
    ) -> None:
        self.plan, self.nodes, self.facts, self.settings = plan, nodes, facts, settings
        self.folder = plan.folder
        self.outcome = Outcome()

    def _passes(self, findings: Sequence[Finding]) -> bool:
        self.outcome.findings += findings
        status = verdict(findings)
        if status == "unknown" and not self.settings.allow_unknown:
            self.outcome.notes.append("--allow-unknown goes on without what could not be checked.")
            return False
        return status != "fail"

    def _solved(self, stack: Stack, last: Record | None, root: Path) -> Record | None:
        if last and last.phase == "solved":
            if last.plan == self.plan.identity:
                _stage(2, "done before")
                return replace(last, root=str(root))
            last.discard()  # it changed nothing
        _stage(2)
        try:
            solved = solving.solve(stack, self.plan.change, self.settings.solve_seconds)
        except solving.Unsolved as error:
            self.outcome.findings.append(solving.as_finding(error))
            return None
        for line in wording.solved(solved.solution):
            _progress(f"      {line}")
        after = {"spack.yaml": solved.manifest, "spack.lock": solved.lock}
        return journal.begin(self.folder, after, self.plan.identity, self.plan.summary, root)

    def _built_and_checked(self, stack: Stack, record: Record) -> bool:
        lock = record.place / "after" / "spack.lock"
        builds = read_lock(lock)
        checks.require_distinct_names(lock)
        known = set() if stack.reference else {b.hash for b in stack.builds if b.root}
        added = [build for build in builds if build.root and build.hash not in known]
        _stage(3, wording.some([build.label for build in added], 8) or "nothing")
        if added and not installing.install(self.folder, lock, [build.hash for build in added]):
            return self._passes([self._build_failure(self._staged(stack, builds), added)])
        _stage(4)
        if not added:
            return True
        staged = self._staged(stack, builds)
        if not self._passes(checks.of_builds(staged, added, self.nodes, self.facts)):
            return False
        return not self.settings.run or self._passes(self.settings.run(checks.part(staged, added)))

    def _staged(self, stack: Stack, builds: tuple[Build, ...]) -> Stack:
        return store.locate(Stack(stack.name, builds, self.folder, self.folder / "spack.lock"))

    @staticmethod
    def _build_failure(staged: Stack, added: Sequence[Build]) -> Finding:
        lacking = [
            b.label for b in checks.part(staged, added).runtime if not (b.prefix or b.external)
        ]
        return Finding(
            "fail",
            "build-failed",
            wording.some(lacking, 4) or staged.name,
            "Spack's install failed; its output above names the cause and the log",
            "Mend that, and apply the plan again. What was built is kept.",
        )

    def _prepared(self, last: Record | None) -> Record | None:
        """Everything that users cannot see. None when a check has stopped it."""
        checks.require_unchanged(self.plan)
        stack = select.from_environment(self.folder)
        root = self.settings.root or Path(last.root if last else self.settings.default_root)
        _stage(1)
        if not self._passes(checks.of_nodes(self.plan, self.nodes, self.facts)):
            return None
        checks.require_toolkit(stack, self.plan.change, self.facts)
        checks.require_own_modules(stack, root)
        record = self._solved(stack, last, root)
        if record is None or not self._built_and_checked(stack, record):
            return None
        checks.require_unchanged(self.plan)  # builds take hours
        record.generation_before = generations.live_number(root) or publishing.NOTHING
        record.reach("switching")
        return record

    def _switch(self, record: Record) -> None:
        record.require_no_edits(self.folder)
        _stage(5)
        record.put("after", self.folder)
        _stage(6, record.root)
        try:
            # A site need not have installed all of the environment; publish refuses any loss.
            entries = Sources([str(self.folder)], [], [], load_rules()).installed(True)
            published = publishing.publish(
                entries, Path(record.root), bool(self.plan.change.retire)
            )
        except StackopsError as error:
            raise StackopsError(
                f"{error}\nThe environment has the change. Apply the plan again, or --undo it."
            ) from None
        record.generation_after = published.generation
        manifest.refresh_views(self.folder)
        record.reach("done")
        self.outcome.applied = True
        self.outcome.notes += [
            f"Generation {published.generation} of the modules is live in {record.root}/current.",
            *map(str, published.changes),
            f"To go back: stackops apply --undo -e {self.folder}",
        ]

    def run(self) -> Outcome:
        last = journal.last(self.folder)
        same = last is not None and last.plan == self.plan.identity
        if last and same and last.phase == "done" and not last.differing(self.folder, "after"):
            return Outcome(True, notes=["This plan has been applied already."])
        if last and last.phase == "switching" and same:
            _progress("Continuing: the builds are installed and verified.")
            record: Record | None = replace(last, root=self._root_on_resuming(last))
        elif last and last.phase in ("switching", "undoing"):
            finish = "apply that plan again, or " if last.phase == "switching" else ""
            raise StackopsError(
                f"'{last.summary}' is half done on {self.folder};"
                f" {finish}run `stackops apply --undo -e {self.folder}` first"
            )
        else:
            record = self._prepared(last)
        if record is None:
            self.outcome.notes.append(UNCHANGED)
        else:
            self._switch(record)
        return self.outcome

    def _root_on_resuming(self, record: Record) -> str:
        if self.settings.root and str(self.settings.root) != record.root:
            raise StackopsError(
                f"this plan was begun with --root {record.root}; keep that, or --undo it first"
            )
        return record.root


def apply(plan: SavedPlan, nodes: Sequence[Node], facts: Facts, settings: Settings) -> Outcome:
    if blocked := [step for step in plan.steps if step.action == "blocked"]:
        remedy = "Make another plan."
        refusals = [Finding("fail", "plan-blocked", s.subject, s.reason, remedy) for s in blocked]
        return Outcome(findings=refusals)
    if plan.change.is_empty:
        checks.require_unchanged(plan)
        findings = checks.of_nodes(plan, nodes, facts)
        done = verdict(findings) in ("ok", "warn")
        return Outcome(done, findings, ["This plan changes nothing in the environment."])
    with journal.locked(plan.folder):
        return _Apply(plan, nodes, facts, settings).run()
