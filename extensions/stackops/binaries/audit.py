"""Turn scanned binaries and nodes into a report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from stackops.binaries.scan import Binary
from stackops.compat import versions
from stackops.compat.code_rules import GpuCode, fit, judge_code
from stackops.compat.facts import Facts
from stackops.compat.finding import Finding, merge
from stackops.compat.judge import like_nodes
from stackops.compat.node import Gpu, Node
from stackops.report.record import Report, Section

_FIT_WORDS = {
    "native": "native",
    "ptx": "PTX",
    "ptx-too-new": "neither",
    "ptx-unknown": "PTX?",
    "none": "neither",
}


def _unreadable(binary: Binary) -> Finding:
    denied = str(binary.problem).startswith("cannot be read")
    return Finding(
        "unknown",
        "unreadable-file" if denied else "damaged-file",
        binary.path,
        f"{binary.path} {binary.problem}",
        "Run the audit as a user who may read it." if denied else "Copy or install it again.",
    )


def _on_node(binaries: Sequence[Binary], node: Node, facts: Facts) -> Iterator[Finding]:
    if not node.gpus or not all(gpu.cc for gpu in node.gpus):
        yield Finding(
            "unknown",
            "unknown-gpu",
            "GPU",
            f"the node's GPUs are not known: {node.unreachable or 'no capability was found'}",
            "Name them with --gpu, or run `stackops verify` on the node to see why.",
        )
    for gpu in (gpu for gpu in node.gpu_kinds if gpu.cc):
        found = [judge_code(each.path, each.code, gpu, node, facts) for each in binaries]
        faults = [finding for finding in found if finding.status != "ok"]
        yield from faults
        if native := len(found) - len(faults):
            message = f"{native} of {len(found)} with native code for {gpu.label}"
            yield Finding("ok", "supported", gpu.label, message)


def _seats(nodes: Sequence[Node]) -> list[tuple[Gpu, Node]]:
    """Each kind of GPU, with one node for each driver that it runs under."""
    seats = {
        (gpu.label, gpu.cc, node.driver, node.driver_cuda): (gpu, node)
        for node in like_nodes(nodes)
        for gpu in node.gpu_kinds
        if gpu.cc
    }
    return list(seats.values())


def _isas(code: GpuCode) -> list[str]:
    return sorted({target.isa for target in code.targets if target.isa}, key=versions.key)


def _as_json(binary: Binary, seats: list[tuple[Gpu, Node]], facts: Facts) -> dict[str, Any]:
    code = binary.code
    runs = [
        {
            "gpu": gpu.name,
            "cc": gpu.cc,
            "driver": node.driver,
            "code": fit(code, str(gpu.cc), node, facts),
        }
        for gpu, node in seats
        if code
    ]
    entry = {"path": binary.path, "sass": code.sass, "ptx": code.ptx, "ptx_isa": _isas(code)}
    return {**entry, "runs": runs, "problem": binary.problem}


def _table(entries: list[dict[str, Any]], seats: list[tuple[Gpu, Node]]) -> Section:
    several_drivers = len({node.driver for _, node in seats}) > 1
    gpus = [
        (gpu.name or str(gpu.cc)) + (f" on {node.driver}" if several_drivers else "")
        for gpu, node in seats
    ]
    rows = [(*gpus, "file")]
    for entry in entries:
        fits = [_FIT_WORDS[run["code"]] for run in entry["runs"]] or ["-"] * len(seats)
        isa = [f"(PTX ISA {', '.join(entry['ptx_isa'])})"] if entry["ptx_isa"] else []
        code = " ".join([*entry["sass"], *entry["ptx"], *isa]) or "no GPU code"
        rows += [(*fits, entry["path"]), (*[""] * len(seats), f"  {code}")]
    return Section("GPU code", tuple(rows if seats else rows[1:]))


def audit_report(binaries: Sequence[Binary], nodes: Sequence[Node], facts: Facts) -> Report:
    """With no nodes, the report only lists."""
    with_code = [binary for binary in binaries if binary.code]
    findings = [_unreadable(binary) for binary in binaries if binary.problem]
    for node, names in like_nodes(nodes).items() if with_code else ():
        findings += [replace(each, nodes=names) for each in _on_node(with_code, node, facts)]
    seats = _seats(nodes)
    entries = [_as_json(b, seats, facts) for b in binaries if b.code or b.problem or b.named]
    readable = [entry for entry in entries if not entry["problem"]]
    notes = ["No GPU here, so nothing was judged; name one with --gpu and --driver."]
    return Report(
        nodes,
        merge(findings),
        title=f"GPU code in {len(with_code)} of {len(binaries)} binaries",
        notes=tuple(notes if with_code and not nodes else ()),
        extra={"files": entries},
        sections=(_table(readable, seats),) if readable else (),
        facts=facts,
    )
