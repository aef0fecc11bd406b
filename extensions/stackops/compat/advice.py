"""Choose the driver that a remedy names: one that the rules have tried on the node."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from . import remedies, versions
from .driver_rules import kind_needed
from .facts import Facts, Row
from .finding import DriverWish, Finding
from .node import ModuleKind, Node

#: The findings for a changed copy of the node.
Rules = Callable[[Node], Iterable[Finding]]


def this_month() -> str:
    return time.strftime("%Y-%m")


def is_supported(branch: Row) -> bool:
    return str(branch.get("eol", "")) >= this_month()


def _candidates(node: Node, wish: DriverWish, facts: Facts) -> list[Row]:
    """The supported branches, long-term ones first; then those that have ended, from the newest."""
    first, own = versions.major(wish.first or "0"), versions.major(node.driver or "0")
    rows = [*facts.rows("drivers")]
    # A site's row for a new toolkit brings its driver's branch along.
    rows += [{"branch": str(first)}] * (first > max(int(row["branch"]) for row in rows))

    def rank(row: Row) -> tuple[bool, bool, bool, int]:
        branch = int(row["branch"])
        if is_supported(row):
            return False, branch < own, row.get("kind") != "lts", abs(branch - own)
        return True, False, row.get("kind") in ("new_feature", "developer"), -branch

    last = wish.last_branch or max(int(row["branch"]) for row in rows)
    return sorted((row for row in rows if first <= int(row["branch"]) <= last), key=rank)


def _kind(node: Node, wish: DriverWish, branch: Row, facts: Facts) -> ModuleKind | None:
    needed = (kind_needed(gpu, facts) for gpu in node.gpu_kinds)
    return branch.get("only_module") or wish.kind or next(filter(None, needed), node.module_kind)


def _failures(findings: Iterable[Finding]) -> dict[tuple[str, str], Finding]:
    return {(each.cause, each.subject): each for each in findings if each.status == "fail"}


class Adviser:
    """For one node. A driver is offered only if it ends the finding and brings no new failure."""

    def __init__(self, node: Node, facts: Facts, rules: Rules) -> None:
        self._node, self._facts, self._rules = node, facts, rules
        self._with = cache(self._try)

    def _try(self, driver: str | None, kind: ModuleKind | None) -> list[Finding]:
        if driver is None:
            return list(self._rules(self._node))
        changed = replace(self._node.with_driver(driver), module_kind=kind, libcuda=None)
        return list(self._rules(changed))

    def sentence(self, wish: DriverWish, cured: Finding | None = None) -> tuple[bool, str]:
        """Whether a driver helps, with how to install it or else what stands in the way."""
        node, before = self._node, _failures(self._with(None, None))
        if node.has_windows_driver:
            return True, remedies.install_windows_driver(node, wish.first)

        def outcome(release: str, kind: ModuleKind | None) -> tuple[list[Finding], bool]:
            """The new failures with that driver, and whether the finding stays."""
            after = self._with(release, kind)
            new = [fault for key, fault in _failures(after).items() if key not in before]
            same = (cured and (f.cause, f.subject) == (cured.cause, cured.subject) for f in after)
            return new, any(same)

        # A node that has missed an upgrade should become like the others of its group.
        listed = node.described.driver if node.described else None
        if cured and listed and not wish.kind and outcome(listed, node.module_kind) == ([], False):
            wording = "{}, which site.yaml lists"
            return True, remedies.install_driver(node, listed, self._facts, wording=wording)
        objection = ""
        for row in _candidates(node, wish, self._facts):
            kind = _kind(node, wish, row, self._facts)
            latest = row.get("latest_seen", row["branch"])
            new, stays = outcome(max(latest, wish.first or "0", key=versions.key), kind)
            if not new and not stays:
                return True, " ".join(self._sentences(row, kind, wish))
            objection = objection or (f": {new[0].message}" if new and not stays else "")
        if objection:
            return False, f"Every driver that would fix this breaks something else{objection}."
        return False, "No driver that stackops knows fixes this."

    def _sentences(self, row: Row, kind: ModuleKind | None, wish: DriverWish) -> Iterator[str]:
        node = self._node
        wording = "branch {}" + (f" with the {kind} kernel module" if wish.kind else "")
        yield remedies.install_driver(node, row["branch"], self._facts, kind, wording)
        if "cuda" in row and not is_supported(row):
            yield "NVIDIA no longer maintains that branch, but no maintained one suits this node."
        if wish.first and "." in wish.first:
            yield f"The oldest release that would do is {wish.first}."
        if node.libcuda and node.libcuda.compat:
            yield f"{remedies.stop_loading(node.libcuda.path, node.libcuda.through)} too."

    def advised(self, finding: Finding) -> Finding:
        if not (wish := finding.driver_wish):
            return finding
        helps, sentence = self.sentence(wish, finding)
        others = (
            f"{'Or' if helps or place else 'Instead,'} {each}."
            for place, each in enumerate(wish.alternatives)
        )
        return replace(finding, remedy=" ".join(filter(None, (finding.remedy, sentence, *others))))


def advised(node: Node, findings: Sequence[Finding], facts: Facts, rules: Rules) -> list[Finding]:
    return list(map(Adviser(node, facts, rules).advised, findings))
