"""Add to a plan what a survey shows: who is affected beyond the Spack environment."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from stackops.compat import impact_rules
from stackops.compat.driver_advice import Installed
from stackops.compat.facts import Facts
from stackops.compat.finding import Status
from stackops.compat.node import Node
from stackops.impact.affected import Affected, most_used_first
from stackops.impact.change import Wishes
from stackops.impact.outcome import impact_of
from stackops.impact.users import Users, summed
from stackops.plan.plan import Plan, Request
from stackops.survey import profiles
from stackops.survey.records import SHARED
from stackops.survey.site import Site


def installed_in(site: Site, names: Sequence[str]) -> Iterator[Installed]:
    for module in site.modules:
        name, _, version = module.name.partition("/")
        if name.lower() in names:
            yield name, version, module.name
    places: dict[str, list[str]] = {}
    for item in (each for each in site.items.values() if each.kind != "binary"):
        places.setdefault(item.profile or "", []).append(item.path)
    for text in (text for text in places if any(f'["{name}"' in text for name in names)):
        for package in (p for each in profiles.from_text(text) for p in each.packages):
            if package.name in names:
                yield from ((package.name, package.version, path) for path in places[text])


def _builds(plan: Plan, site: Site) -> Iterator[Affected]:
    """The environment's own builds that the plan faults, with the users of their modules."""
    faults = {e.build: e for e in reversed(plan.findings) if e.build and e.status != "ok"}
    users = Users(site) if faults else None
    for build, fault in faults.items():
        if users and build.spec:
            prefix = f"{os.path.realpath(build.prefix)}/" if build.prefix else None
            own = (
                m for m in site.modules if prefix and m.folders and m.folders[0].startswith(prefix)
            )
            usage = summed(use for module in own for use in users.of_module(module))
            yield Affected("build", build.label, "", fault, usage)


def add_impact(
    plan: Plan, request: Request, given: Sequence[Node], site: Site, facts: Facts
) -> None:
    change = plan.change
    leaving = (step.build for step in plan.steps if step.action == "retire")
    wishes = Wishes(
        request.retire,
        request.defaults,
        # A plan that is refused has not looked at the modules that it would add.
        known=[*plan.understood, *(request.defaults if plan.blocked else ())],
        leaving={
            os.path.realpath(b.prefix): b.label
            for b in leaving
            if b and b.prefix and b.prefix not in SHARED
        },
        lost_modules=plan.modules.lost,
        moved={each["name"]: each["after"] for each in plan.modules.defaults},
        added=change.cuda if change.adds_toolkit else None,
    )
    after = plan.ready
    if request.driver and not any(node.gpus for node in given):
        after = [*after, Node("the nodes", "what-if", request.driver)]
    impact = impact_of(site, wishes, given, after, facts)
    alike: dict[tuple[Status, str], list[str]] = {}
    for each in impact.affected:
        alike.setdefault((each.finding.status, each.finding.cause), []).append(each.label)
    if builds := list(_builds(plan, site)):
        impact = impact._replace(affected=most_used_first([*impact.affected, *builds]))
    plan.impact = impact
    plan.findings += [
        *(impact_rules.in_sum(*key, each) for key, each in alike.items()),
        *impact.findings,
    ]
    plan.notes += impact.notes
