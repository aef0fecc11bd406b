"""A plan as the report that the JSON and JUnit formats are made from."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from stackops.base import ranges
from stackops.compat.facts import Facts
from stackops.plan.change import Step
from stackops.plan.plan import Plan
from stackops.report.as_json import finding_fields
from stackops.report.record import Report


def _step_fields(step: Step) -> dict[str, Any]:
    fields = {"action": step.action, "subject": step.subject, "reason": step.reason}
    optional = {
        "nodes": ranges.fold(step.nodes),
        "driver": step.driver,
        "downgrade": step.downgrade,
        "os": step.os,
    }
    return {**fields, **{name: value for name, value in optional.items() if value}}


def report(plan: Plan, facts: Facts) -> Report:
    extra = {
        "minimum_driver": plan.minimum_driver,
        "steps": [_step_fields(step) for step in plan.steps],
        "applications": [
            {
                "subject": each.build.label,
                "cuda_arch": list(each.cuda_archs),
                "needs": each.need,
                "version": None if each.need == "nothing-known" else each.version,
                "reason": each.reason,
            }
            for each in plan.applications
        ],
        "modules": asdict(plan.modules),
        "supply": list(plan.supply),
        "existing_findings": list(map(finding_fields, plan.existing)),
        "driver_effects": [
            {**vars(each), "nodes": ranges.fold(each.nodes)} for each in plan.driver_effects
        ],
        "newest": asdict(plan.newest) if plan.newest else None,
        "solution": asdict(plan.solution) if plan.solution else None,
    }
    title = f"plan for {plan.environment}"
    return Report(
        plan.nodes, plan.findings, title, plan.notes, extra, existing=plan.existing, facts=facts
    )
