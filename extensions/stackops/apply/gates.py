"""What `apply` checks before it starts, and before users see anything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from stackops.base.errors import StackopsError
from stackops.base.messages import some, warn
from stackops.compat import plan_rules
from stackops.compat.build import Build
from stackops.compat.facts import Facts
from stackops.compat.finding import Finding, merge
from stackops.compat.judge import judge
from stackops.compat.node import Node
from stackops.compat.readiness_rules import judge_readiness
from stackops.compat.stack import Stack
from stackops.modules import generations
from stackops.modules.diff import Difference
from stackops.modules.naming import module_names
from stackops.plan import attribution, drivers, plan_file, toolkit
from stackops.plan.change import Change
from stackops.plan.plan_file import SavedPlan
from stackops.plan.releases import Releases, machine_of
from stackops.preflight.host import readiness
from stackops.site.module_rules import Rules
from stackops.spack_adapter.process import SpackFailed
from stackops.stack import spack_yaml
from stackops.stack.lock import read_lock
from stackops.verdicts.of_files import check_files


def require_unchanged(plan: SavedPlan) -> None:
    now = plan_file.fingerprint(plan.folder)
    names = dict.fromkeys([*plan.fingerprint, *now])
    if changed := [name for name in names if now.get(name) != plan.fingerprint.get(name)]:
        raise StackopsError(
            f"{plan.folder} has changed since this plan was made ({', '.join(changed)})."
            " Make the plan again."
        )


def require_toolkit(stack: Stack, change: Change, facts: Facts) -> None:
    """Stop before the solve, which takes minutes to refuse a toolkit that it cannot get."""
    assert stack.folder
    if change.external and not Path(change.external).is_dir():
        raise StackopsError(f"{change.external}, where the plan found CUDA {change.cuda}, is gone")
    known = {b.version for b in stack.builds if b.role == "toolkit"}
    known.update(spack_yaml.external_toolkits(stack.folder))
    if not change.add or not change.cuda or change.external or change.cuda in known:
        return
    releases = Releases(facts, machine_of(stack))
    if missing := toolkit.to_supply(change.cuda, stack, releases):
        raise StackopsError(missing)


def require_own_modules(stack: Stack, root: Path, rules: Rules) -> None:
    """A publish replaces the whole tree, so the tree must be this environment's."""
    if generations.live_number(root) is None:
        return
    ours = set(module_names(stack.builds, rules).values())
    if others := [name for name in generations.read_live(root).tree["modules"] if name not in ours]:
        raise StackopsError(
            f"{root} has modules that are not from {stack.name} ({some(others, 3)}),"
            " and users would lose them. Give --root the directory of this environment's modules."
        )


def retired_by(
    change: Change, before: Path, folder: Path, rules: Rules
) -> Callable[[Difference], bool]:
    """Whether a loss of modules is one that the change asks for."""
    if not change.retire:
        return lambda _: False
    lock = before / "spack.lock" if (before / "spack.lock").exists() else folder / "reference.lock"
    builds = read_lock(lock)
    leaving = [build for build in builds if build.toolkit in change.retired_toolkits]
    needed = Stack("", builds).needed_by(leaving)
    names = module_names(builds, rules)
    own = {names[build.hash] for build in (*leaving, *needed) if build.hash in names}
    return lambda loss: loss.name in own


def of_nodes(plan: SavedPlan, nodes: Sequence[Node], facts: Facts) -> list[Finding]:
    """Whether the driver steps are done, and the nodes run the new toolkit."""
    pending = merge(
        finding
        for step in plan.steps
        if step.driver and step.nodes
        for finding in plan_rules.pending_driver(step.driver, step.downgrade, step.nodes, nodes)
    )
    pending += merge(
        finding
        for step in plan.steps
        if step.os
        for finding in plan_rules.pending_os(step.os, step.nodes, nodes)
    )
    if drivers.failures(pending) or not (plan.change.add and plan.change.cuda):
        return pending
    build = drivers.toolkit_build(plan.change.cuda)
    findings = judge(nodes, [build], facts)
    return pending + attribution.split(judge(nodes, [], facts), findings, {build.label}, ())[0]


def of_host(stack: Stack, added: Sequence[Build], copy: Path) -> tuple[list[Finding], list[Build]]:
    """What preflight finds missing on this host, and the added builds that need none of it.

    The remedies name `copy`, a copy of the environment that has these builds already.
    """
    try:
        host = readiness(stack, added)
    except SpackFailed as error:
        warn(f"preflight did not run, so only the install will show what is missing: {error}")
        return [], list(added)
    faults = [each for each in judge_readiness(host, str(copy), "") if each.status != "ok"]
    if not drivers.failures(faults):
        return faults, list(added)
    disks_alone = replace(host, packages=(), sources=(), externals=())
    if drivers.failures(judge_readiness(disks_alone, str(copy), "")):
        return faults, []
    return faults, [build for build, missing in host.blockers().items() if not missing]


def part(stack: Stack, added: Sequence[Build]) -> Stack:
    """The stack with only the added builds as roots."""
    hashes = {build.hash for build in added}
    return replace(stack, builds=tuple(replace(b, root=b.hash in hashes) for b in stack.builds))


def of_builds(
    stack: Stack, added: Sequence[Build], nodes: Sequence[Node], facts: Facts
) -> list[Finding]:
    """verify's findings on the added builds, from their installed files."""
    new = part(stack, added)
    contents, of_files = check_files(replace(new, staged=True))
    findings = judge(nodes, new.runtime, facts, contents)
    labels = {build.label for build in new.runtime}
    return attribution.split(judge(nodes, [], facts), findings, labels, ())[0] + of_files
