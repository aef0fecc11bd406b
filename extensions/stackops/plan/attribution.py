"""Tell the findings that a change brings from those that the stack had before."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from stackops.compat.finding import Finding

#: Faults of a node that no toolkit can work around.
_DRIVER_CAUSES = ("driver-dropped-gpu", "driver-predates-gpu", "os-too-old")
#: About the shell that a node's output was saved from, which no change of the stack alters.
_OF_A_SHELL = "other-toolkit-on-path"


def split(
    before: Iterable[Finding],
    after: Sequence[Finding],
    asked_for: Collection[str],
    untouched: Collection[str],
) -> tuple[list[Finding], list[Finding]]:
    """The findings that count for the change, and the faults that were there anyway.

    `asked_for` and `untouched` are labels of builds. Whatever concerns a build that was asked for
    counts, and so does a node on which such a build could not be checked.
    """
    known: dict[tuple[str, str, str], set[str]] = {}
    for old in before:
        known.setdefault((old.status, old.cause, old.subject), set()).update(old.nodes)
    counted, existing = [], []
    for new in (each for each in after if each.cause != _OF_A_SHELL):
        of_node = new.subject not in asked_for and new.subject not in untouched
        if new.status == "ok":
            counted += [new] * (new.subject in asked_for or not asked_for)
        elif new.subject in asked_for or (
            of_node and (new.status == "unknown" or (asked_for and new.cause in _DRIVER_CAUSES))
        ):
            counted.append(new)
        else:
            had_it = known.get((new.status, new.cause, new.subject), set())
            if fresh := tuple(name for name in new.nodes if name not in had_it):
                counted.append(replace(new, nodes=fresh))
            if stale := tuple(name for name in new.nodes if name in had_it):
                existing.append(replace(new, nodes=stale))
    return counted, existing
