"""What `apply` checks before it starts, and before users see anything."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from stackops.base.errors import StackopsError
from stackops.binaries.installed import Installation
from stackops.compat import versions
from stackops.compat.build import Build
from stackops.compat.facts import Facts
from stackops.compat.finding import Finding, merge
from stackops.compat.judge import judge
from stackops.compat.node import Node
from stackops.compat.stack import Stack
from stackops.modules import generations
from stackops.modules.catalog import module_names
from stackops.modules.sources import Sources
from stackops.plan import attribution, drivers, environment, toolkit, wording
from stackops.plan.change import Change, Step
from stackops.plan.releases import Releases, machine_of
from stackops.plan.saved import SavedPlan
from stackops.site.module_rules import load_rules
from stackops.stack import spack_yaml

_RECORD_IT = (
    "Install it; stackops never does. Then record it in site.yaml, or name the nodes' newly"
    " saved output with --from."
)


def require_unchanged(plan: SavedPlan) -> None:
    now = environment.fingerprint(plan.folder)
    names = dict.fromkeys([*plan.fingerprint, *now])
    if changed := [name for name in names if now.get(name) != plan.fingerprint.get(name)]:
        raise StackopsError(
            f"{plan.folder} has changed since this plan was made ({', '.join(changed)}); plan again"
        )


def require_toolkit(stack: Stack, change: Change, facts: Facts) -> None:
    """Stop before the solve, which takes minutes to refuse a toolkit that it cannot get."""
    assert stack.folder
    if change.external and not Path(change.external).is_dir():
        raise StackopsError(f"{change.external}, where the plan found CUDA {change.cuda}, is gone")
    known = {b.version for b in stack.builds if b.name == "cuda"}
    known.update(spack_yaml.external_toolkits(stack.folder))
    if not change.add or not change.cuda or change.external or change.cuda in known:
        return
    releases = Releases(facts, machine_of(stack))
    if missing := toolkit.to_supply(change.cuda, stack, releases):
        raise StackopsError(missing)


def require_own_modules(stack: Stack, root: Path) -> None:
    """A publish replaces the whole tree, so the tree must be this environment's."""
    if generations.live_number(root) is None:
        return
    ours = set(module_names(stack.builds).values())
    if others := [name for name in generations.read_live(root).tree["modules"] if name not in ours]:
        raise StackopsError(
            f"{root} has modules that are not from {stack.name} ({wording.some(others, 3)}),"
            " and users would lose them; give this environment's --root"
        )


def require_distinct_names(lock: Path) -> None:
    """A clash of module names shows in the lock, hours before the publish would meet it."""
    Sources([], [lock], [], load_rules()).shown_tree(None)


def _driver_step(step: Step, nodes: Sequence[Node]) -> Iterator[Finding]:
    assert step.driver
    by_name = {node.name.partition(".")[0]: node for node in nodes}
    by_name.update((node.name, node) for node in nodes)
    named = [by_name.get(name) or by_name.get(name.partition(".")[0]) for name in step.nodes]
    found = list(zip(step.nodes, named))
    # A what-if, in the plan or now, stands for all the nodes.
    if step.nodes == ("what-if",) or [node.origin for node in nodes] == ["what-if"]:
        found = [
            (node.name, node) for node in nodes if node.gpus or node.unreachable or node.driver
        ] or [(nodes[0].name, None)]
    for name, node in found:
        if node is None or not node.driver:
            message = f"the plan needs driver {step.driver}, and this node's driver is not known"
            remedy = "Name the nodes with --from or --site; `stackops fleet` collects from them."
            yield Finding("unknown", "unknown-driver", step.subject, message, remedy, (name,))
        elif not versions.at_least(node.driver, step.driver) or (
            step.downgrade and versions.major(node.driver) != versions.major(step.driver)
        ):
            message = f"the plan needs driver {step.driver} first, and the driver is {node.driver}"
            yield Finding("fail", "driver-step-pending", step.subject, message, _RECORD_IT, (name,))


def of_nodes(plan: SavedPlan, nodes: Sequence[Node], facts: Facts) -> list[Finding]:
    """Whether the driver steps are done, and the nodes run the new toolkit."""
    pending = merge(
        finding
        for step in plan.steps
        if step.driver and step.nodes
        for finding in _driver_step(step, nodes)
    )
    if drivers.failures(pending) or not (plan.change.add and plan.change.cuda):
        return pending
    build = drivers.toolkit_build(plan.change.cuda)
    findings = judge(nodes, [build], facts)
    return pending + attribution.split(judge(nodes, [], facts), findings, {build.label}, ())[0]


def part(stack: Stack, added: Sequence[Build]) -> Stack:
    """The stack with only the added builds as roots."""
    hashes = {build.hash for build in added}
    return replace(stack, builds=tuple(replace(b, root=b.hash in hashes) for b in stack.builds))


def of_builds(
    stack: Stack, added: Sequence[Build], nodes: Sequence[Node], facts: Facts
) -> list[Finding]:
    """verify's findings on the added builds, from their installed files."""
    new = part(stack, added)
    files = Installation(new)
    findings = judge(nodes, new.runtime, facts, files.contents())
    labels = {build.label for build in new.runtime}
    counted, _ = attribution.split(judge(nodes, [], facts), findings, labels, ())
    faults = [_with_own_remedy(fault) for fault in files.faults()]
    return counted + (faults or [files.summary()])


def _with_own_remedy(fault: Finding) -> Finding:
    """The environment does not have these builds yet, so verify's way to redo one would fail."""
    again = r"`spack uninstall -y \1`, and apply the plan again"
    return replace(fault, remedy=re.sub(r"`spack -e .* --overwrite (/\w+)`", again, fault.remedy))
