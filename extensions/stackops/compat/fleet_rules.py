"""Does a node have the same driver and as many GPUs as the others of its group?"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from stackops.base.messages import counted

from . import versions
from .finding import Finding
from .node import Node


def _groups(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    """By site.yaml's groups, and failing that by GPU model. Each key reads after "nodes"."""
    groups: dict[str, list[Node]] = {}
    for node in nodes:
        models = " and ".join(sorted({gpu.name for gpu in node.gpus if gpu.name}))
        if not node.unreachable and (node.group or models):
            key = f"of the group {node.group}" if node.group else f"with {models}"
            groups.setdefault(key, []).append(node)
    return groups


def _drivers(group: str, nodes: Sequence[Node]) -> Iterator[Finding]:
    names: dict[str, list[str]] = {}
    for node in nodes:
        if node.driver and versions.is_version(node.driver):
            names.setdefault(node.driver, []).append(node.name)
    if len(names) < 2:
        return
    # In a tie the newer driver is taken to be the one that is meant.
    *odd, usual = sorted(names, key=lambda driver: (len(names[driver]), versions.key(driver)))
    if nodes[0].group is None and len(names[usual]) < 2:
        return  # a few unrelated machines, and no sign that they should agree
    share = f"{len(names[usual]):,} of the {sum(map(len, names.values())):,} nodes {group}"
    for driver in odd:
        yield Finding(
            "warn",
            "driver-differs",
            f"driver {driver}",
            f"the driver is {driver}, but it is {usual} on {share}",
            f"Install driver {usual} and reboot, or put these nodes in a group of their own in"
            " site.yaml.",
            tuple(names[driver]),
        )


def _gpu_counts(group: str, nodes: Sequence[Node]) -> Iterator[Finding]:
    """Where site.yaml gives the number, too few is already the failure `gpu-missing`."""
    names: dict[int, list[str]] = {}
    for node in nodes:
        if node.expected_gpus is None and node.gpus:
            names.setdefault(node.attached_gpus or len(node.gpus), []).append(node.name)
    usual = max(names, key=lambda count: len(names[count]), default=0)
    total = sum(map(len, names.values()))
    for count, odd in names.items():
        if count < usual and len(names[usual]) > total / 2:
            yield Finding(
                "warn",
                "gpu-count-differs",
                "GPUs",
                f"the node has {counted(count, 'GPU')}, but {len(names[usual]):,} of the {total:,}"
                f" nodes {group} have {usual}",
                "Look for the missing GPU with `lspci -d 10de:` and `dmesg | grep NVRM`. If the"
                " node is meant to have fewer, give it a group of its own in site.yaml.",
                tuple(odd),
            )


def unlike_their_group(nodes: Iterable[Node]) -> Iterator[Finding]:
    for group, members in _groups(nodes).items():
        yield from _drivers(group, members)
        yield from _gpu_counts(group, members)
