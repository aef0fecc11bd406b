"""Read site.yaml, which describes the nodes that an environment is for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stackops.base import files, ranges, schemas
from stackops.base.errors import StackopsError, unknown_value
from stackops.compat.facts import Facts
from stackops.compat.gpus import models, resolve_gpu
from stackops.compat.node import Gpu, Node


@dataclass(frozen=True)
class Group:
    """Nodes that are alike."""

    name: str
    nodes: tuple[str, ...]
    driver: str | None
    #: One name for each GPU in a node.
    gpus: tuple[str, ...]
    cpu: str | None = None
    os: str | None = None
    infiniband: bool | None = None


@dataclass(frozen=True)
class Site:
    name: str
    groups: tuple[Group, ...]
    scheduler: Mapping[str, Any]
    path: Path

    @cached_property
    def group_of(self) -> dict[str, Group]:
        return {name: group for group in self.groups for name in group.nodes}

    def _placed(self, node: Node) -> Node:
        group = self.group_of.get(node.name) or self.group_of.get(node.name.partition(".")[0])
        if group is None:
            return node
        return replace(
            node, group=group.name, expected_gpus=len(group.gpus), os=node.os or group.os
        )

    def with_groups(self, nodes: Iterable[Node]) -> list[Node]:
        """Real nodes, each with its group and the number of GPUs that site.yaml lists for it."""
        return list(map(self._placed, nodes))


def named_gpu(word: str, facts: Facts) -> Gpu:
    """The GPU that a user typed, or an error with the nearest ones."""
    if gpu := resolve_gpu(word, facts):
        return gpu
    if several := models(word, facts):
        one_of_each = {row["cc"]: f"{row['name']} ({row['cc']})" for row in several}
        raise StackopsError(
            f"the GPU name '{word}' fits several generations: {', '.join(one_of_each.values())}"
        )
    if word.replace(".", "").lower().removeprefix("sm_").isdigit() and set(word) & set("._"):
        raise unknown_value("capability", word, (row["cc"] for row in facts.rows("targets")))
    raise _unknown_gpu(word, facts)


def _unknown_gpu(word: str, facts: Facts) -> StackopsError:
    from difflib import SequenceMatcher

    def likeness(name: str) -> float:
        # A short name is compared with each run of words, or long names would never be near.
        words = name.lower().replace("-", " ").split()
        runs = (words[i:j] for i in range(len(words)) for j in range(i + 1, len(words) + 1))
        return max(SequenceMatcher(None, word.lower()[:80], " ".join(run)).ratio() for run in runs)

    offers = sorted((row["name"] for row in facts.rows("gpus")), key=likeness, reverse=True)[:3]
    return StackopsError(
        f"unknown GPU '{word}'; nearest: {', '.join(offers)}. A capability such as 7.0 works too"
    )


def _group(entry: Mapping[str, Any]) -> Group:
    gpus = [gpu["name"] for gpu in entry.get("gpus", ()) for _ in range(int(gpu.get("count", 1)))]
    return Group(
        entry["name"],
        tuple(ranges.expand(entry["nodes"])),
        entry.get("driver"),
        tuple(gpus),
        entry.get("cpu"),
        entry.get("os"),
        entry.get("infiniband"),
    )


def read_site(path: Path) -> Site:
    document = files.read_yaml(path)
    schemas.check(document, "site", path)
    try:
        groups = tuple(map(_group, document["groups"]))
    except StackopsError as error:
        raise StackopsError(f"{path}: {error}") from None
    group_of: dict[str, Group] = {}
    for group in groups:
        for name in group.nodes:
            if (first := group_of.setdefault(name, group)) is not group:
                raise StackopsError(f"{path}: {name} is in both {first.name} and {group.name}")
    name = document.get("name", path.absolute().parent.name)
    return Site(name, groups, document.get("scheduler", {}), path)


def _check_cpu(cpu: str) -> None:
    from archspec.cpu import TARGETS

    if cpu not in TARGETS:
        raise unknown_value("CPU", cpu, TARGETS)


def site_nodes(site: Site, facts: Facts) -> list[Node]:
    """The nodes as site.yaml describes them."""
    nodes: list[Node] = []
    for group in site.groups:
        try:
            by_name = {word: named_gpu(word, facts) for word in dict.fromkeys(group.gpus)}
            if group.cpu:
                _check_cpu(group.cpu)
        except StackopsError as error:
            raise StackopsError(f"{site.path}, group {group.name}: {error}") from None
        model = Node(
            group.name,
            origin="site",
            driver=group.driver,
            gpus=tuple(by_name[word] for word in group.gpus),
            os=group.os,
            cpu=group.cpu,
            infiniband=group.infiniband,
            group=group.name,
        )
        nodes += map(model.renamed, group.nodes)
    return nodes
