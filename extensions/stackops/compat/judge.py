"""The one entry to the rules: nodes and builds in, findings out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from . import advice, mixed_rules, versions
from .build import Build
from .build_rules import judge_build
from .contents import Contents
from .facts import Facts
from .finding import Finding, merge
from .node import Node
from .node_rules import judge_health, judge_node
from .roles import TOOLKIT
from .toolkit_rules import judge_path


def toolkit_versions(builds: Iterable[Build]) -> list[str]:
    """The CUDA releases of a stack, oldest first."""
    return sorted(filter(None, {build.toolkit for build in builds}), key=versions.key)


def like_nodes(nodes: Iterable[Node]) -> dict[Node, tuple[str, ...]]:
    """Each kind of node, with the names of all that are like it."""
    names: dict[Node, list[str]] = {}
    for node in nodes:
        names.setdefault(node, []).append(node.name)
    return {node: tuple(alike) for node, alike in names.items()}


def _one_node(
    node: Node, builds: Sequence[Build], facts: Facts, contents: Mapping[str, Contents]
) -> list[Finding]:
    if node.unreachable:
        return [
            Finding(
                "unknown",
                "no-answer",
                "node",
                f"the node was not checked: {node.unreachable}",
                "Run `stackops fleet` again with the same --out. It asks only the missing nodes.",
            )
        ]
    toolkits = toolkit_versions(builds)
    if node.ticket:
        from .ticket_rules import judge_ticket

        return judge_ticket(
            node, lambda bare: _one_node(bare, builds, facts, contents), bool(toolkits), facts
        )
    listed = {build.version: build for build in reversed(builds) if build.role == "toolkit"}
    releases = [listed.get(version) or Build(TOOLKIT, version) for version in toolkits]
    findings = (
        judge_node(node, releases, facts) if toolkits or not builds else judge_health(node, facts)
    )
    # A bare toolkit is a question about that release, whatever the node's shell finds.
    if any(build.spec for build in builds):
        findings += judge_path(node, toolkits)
    for build in builds:
        faults = judge_build(node, build, facts, contents.get(build.hash))
        findings += (replace(fault, build=build) for fault in faults)
    with_gpu_code = [
        build
        for build in builds
        if (contents[build.hash].code if build.hash in contents else build.cuda_archs)
    ]
    return mixed_rules.for_this_node(findings, builds, with_gpu_code) or [
        Finding("ok", "supported", "stack", "it does not use CUDA, so no GPU checks apply")
    ]


def judge(
    nodes: Iterable[Node],
    builds: Sequence[Build],
    facts: Facts,
    contents: Mapping[str, Contents] | None = None,
    *,
    advise: bool = True,
) -> list[Finding]:
    """Judge the builds on every node; with no builds, the nodes alone.

    `contents` has, by hash, what the files of the installed builds show. Without `advise`, remedies
    name no driver, which saves trying each one.
    """

    def rules(node: Node) -> list[Finding]:
        return _one_node(node, builds, facts, contents or {})

    return merge(
        replace(finding, nodes=names)
        for node, names in like_nodes(nodes).items()
        for finding in (advice.advised(node, rules(node), facts, rules) if advise else rules(node))
    )
