"""A plan as a change request, with a notice for users."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from stackops.base import ranges
from stackops.compat.finding import Finding
from stackops.plan import wording
from stackops.plan.plan import Plan
from stackops.report import grouping
from stackops.report.markup import escape_markdown as escape


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = [" | ".join(map(escape, row)) for row in rows]
    lines = [" | ".join(headings), " | ".join("---" for _ in headings), *body]
    return "\n".join(f"| {line} |" for line in lines) if body else ""


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def _findings(findings: Sequence[Finding]) -> str:
    return _table(
        ("Status", "Cause", "Subject", "Nodes", "Found", "To do"),
        (
            (f.status, f.cause, f.subject, ranges.fold(f.nodes), f.message, f.remedy)
            for f in grouping.worst_first(findings)
            if f.status != "ok"
        ),
    )


def _steps(plan: Plan) -> str:
    rows = (
        (str(number), step.action, step.subject, ranges.fold(step.nodes), step.reason)
        for number, step in enumerate(plan.steps, 1)
    )
    return _table(("Step", "Action", "Subject", "Nodes", "Why"), rows) or "Nothing needs to change."


def _driver_effects(plan: Plan) -> str:
    return _bullets(
        f"Driver {each.new} in place of {each.old} on {ranges.fold(each.nodes)} {line}."
        for each in plan.driver_effects
        for line in wording.driver_change(each)
    )


def _way_back(plan: Plan) -> Iterator[str]:
    if not plan.change.is_empty:
        yield "`stackops apply --undo` restores the environment and the modules."
    if any(step.action == "upgrade-driver" for step in plan.steps):
        yield "The driver is installed by hand, and goes back by hand."


def _notice(plan: Plan) -> Iterator[str]:
    change = plan.change
    for step in (step for step in plan.steps if step.action == "upgrade-driver" and step.nodes):
        yield (
            f"The NVIDIA driver on {wording.places(step.nodes)} becomes {step.driver}."
            " These nodes will be rebooted."
        )
    if change.add:
        yield f"CUDA {change.cuda} becomes available. Load its module first, then MPI or a library."
    if change.retire:
        yield (
            f"CUDA {', '.join(change.retired_toolkits)} is withdrawn."
            " Rebuild the programs that use it, and update your job scripts."
        )
    for label, names in wording.module_changes(plan.modules, change.cuda):
        yield f"{label}: {', '.join(names)}."
    if kept := list(dict.fromkeys(step.subject for step in plan.steps if step.action == "keep")):
        yield f"These stay as they are, on their own CUDA: {', '.join(kept)}."


def render(plan: Plan) -> str:
    overview = [
        f"Environment: {plan.environment}",
        f"Nodes: {wording.places([node.name for node in plan.nodes])}",
        f"Verdict: {plan.verdict}",
        *([f"Minimum driver: {plan.minimum_driver}"] if plan.minimum_driver else []),
        *(wording.newest_releases(plan.newest) if plan.newest else ()),
        *plan.notes,
    ]
    solved = wording.solved(plan.solution) if plan.solution else ()
    sections = {
        "Summary": _bullets(overview),
        "Steps": _steps(plan),
        "To supply first": _bullets(plan.supply),
        "Risks": _findings(plan.findings),
        "Effects of the driver": _driver_effects(plan),
        "Confirmed by Spack": _bullets(f"It {line}." for line in solved),
        "Already so, and not counted": _findings(plan.existing),
        "Going back": " ".join(_way_back(plan)),
        "Notice for users": "" if plan.blocked else _bullets(_notice(plan)),
    }
    parts = (f"## {heading}\n\n{body}" for heading, body in sections.items() if body)
    return "\n\n".join([f"# Change request: {escape(plan.summary)}", *parts]) + "\n"
