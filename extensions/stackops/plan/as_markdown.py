"""A plan as a change request, with a notice for users."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stackops.base import ranges
from stackops.compat.finding import Finding
from stackops.plan import wording
from stackops.plan.plan import Plan
from stackops.report import coverage, grouping
from stackops.report.markup import markdown_list, markdown_page, markdown_table


def _findings(findings: Sequence[Finding]) -> str:
    rows = (
        (f.status, f.cause, f.subject, ranges.fold(f.nodes), f.message, f.remedy)
        for f in grouping.worst_first(findings)
        if f.status != "ok"
    )
    return markdown_table(("Status", "Cause", "Subject", "Nodes", "Found", "To do"), rows)


def _steps(plan: Plan) -> str:
    rows = (
        (str(number), step.action, step.subject, ranges.fold(step.nodes), step.reason)
        for number, step in enumerate(plan.steps, 1)
    )
    return markdown_table(("Step", "Action", "Subject", "Nodes", "Why"), rows) or wording.NO_STEPS


def _way_back(plan: Plan) -> Iterator[str]:
    if not plan.change.is_empty:
        yield "`stackops apply --undo` restores the environment and the modules."
    if any(step.driver for step in plan.steps):
        yield "stackops never changes a driver, so you must reinstall the old one yourself."


def _notice(plan: Plan) -> Iterator[str]:
    change = plan.change
    for step in (step for step in plan.steps if step.driver and step.nodes):
        yield (
            f"The NVIDIA driver on {coverage.places(step.nodes)} changes to {step.driver}."
            " These nodes will be rebooted."
        )
    for step in (step for step in plan.steps if step.os):
        yield f"The operating system on {coverage.places(step.nodes)} changes to {step.os}."
    if change.new_gpus:
        yield "The applications get further builds, for the new GPUs."
    if change.add and change.adds_toolkit:
        yield f"CUDA {change.cuda} becomes available. Load its module first, then MPI or a library."
    if change.retire:
        yield (
            f"CUDA {', '.join(change.retired_toolkits)} will be removed."
            " Rebuild the programs that use it, and update your job scripts."
        )
    yield from wording.module_changes(plan)
    if kept := dict.fromkeys(step.subject for step in plan.steps if step.action == "keep"):
        yield f"These builds stay on the CUDA release that they have now: {', '.join(kept)}."


def render(plan: Plan) -> str:
    overview = [
        f"Verdict: {plan.verdict}",
        f"Environment: {plan.environment}",
        f"Nodes: {coverage.places([node.name for node in plan.nodes])}",
        *([f"Minimum driver: {plan.minimum_driver}"] if plan.minimum_driver else []),
        *wording.newest_releases(plan.newest),
        *coverage.notes(plan.nodes),
        *plan.notes,
    ]
    effects = map(wording.driver_change, plan.driver_effects)
    sections = [
        ("Summary", markdown_list(overview)),
        ("Steps", _steps(plan)),
        (
            wording.applications_heading(plan),
            markdown_table(("Build", "What it needs"), wording.application_rows(plan.applications)),
        ),
        (wording.SUPPLY, markdown_list(plan.supply)),
        ("Risks", _findings(plan.findings)),
        *((heading, markdown_list(sentences)) for heading, sentences in effects),
        ("Confirmed by Spack", markdown_list(wording.solved(plan.solution))),
        (wording.EXISTING, _findings(plan.existing)),
        ("Going back", " ".join(_way_back(plan))),
        ("Notice for users", "" if plan.blocked else markdown_list(_notice(plan))),
    ]
    return markdown_page(f"Change request: {plan.summary}", sections)
