"""Turn scanned binaries and nodes into a report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stackops.compat import versions
from stackops.compat.code_rules import fit
from stackops.compat.contents import Binary
from stackops.compat.facts import Facts
from stackops.compat.file_rules import judge_binaries
from stackops.compat.judge import like_nodes
from stackops.compat.node import Gpu, Node
from stackops.compat.targets import GpuCode
from stackops.report.record import Report, Section

_FIT_WORDS = {
    "native": "native",
    "ptx": "PTX",
    "ptx-too-new": "neither",
    "ptx-unknown": "PTX?",
    "none": "neither",
}


def _gpus_by_driver(nodes: Sequence[Node]) -> list[tuple[Gpu, Node]]:
    """Each kind of GPU, with one node for each driver that it runs under."""
    columns = {
        (gpu.label, gpu.cc, node.driver, node.driver_cuda): (gpu, node)
        for node in like_nodes(nodes)
        for gpu in node.gpu_kinds
        if gpu.cc
    }
    return list(columns.values())


def _isas(code: GpuCode) -> list[str]:
    return sorted({target.isa for target in code.targets if target.isa}, key=versions.key)


def _as_json(binary: Binary, columns: list[tuple[Gpu, Node]], facts: Facts) -> dict[str, Any]:
    code = binary.code
    runs = [
        {
            "gpu": gpu.name,
            "cc": gpu.cc,
            "driver": node.driver,
            "code": fit(code, str(gpu.cc), node, facts),
        }
        for gpu, node in columns
        if code
    ]
    entry = {"path": binary.path, "sass": code.sass, "ptx": code.ptx, "ptx_isa": _isas(code)}
    return {**entry, "runs": runs, "problem": binary.problem}


def _table(entries: list[dict[str, Any]], columns: list[tuple[Gpu, Node]]) -> Section:
    several_drivers = len({node.driver for _, node in columns}) > 1
    gpus = [
        (gpu.name or str(gpu.cc)) + (f" on {node.driver}" if several_drivers else "")
        for gpu, node in columns
    ]
    rows = [(*gpus, "file")]
    for entry in entries:
        fits = [_FIT_WORDS[run["code"]] for run in entry["runs"]] or ["-"] * len(columns)
        isa = [f"(PTX ISA {', '.join(entry['ptx_isa'])})"] if entry["ptx_isa"] else []
        code = " ".join([*entry["sass"], *entry["ptx"], *isa]) or "no GPU code"
        rows += [(*fits, entry["path"]), (*[""] * len(columns), f"  {code}")]
    return Section("GPU code", tuple(rows if columns else rows[1:]))


def audit_report(binaries: Sequence[Binary], nodes: Sequence[Node], facts: Facts) -> Report:
    """With no nodes, the report only lists."""
    with_code = [binary for binary in binaries if binary.code]
    columns = _gpus_by_driver(nodes)
    entries = [_as_json(b, columns, facts) for b in binaries if b.code or b.problem or b.named]
    readable = [entry for entry in entries if not entry["problem"]]
    notes = [
        "This machine has no GPU, so the code is only listed. Name one with --gpu and --driver."
    ]
    return Report(
        nodes,
        judge_binaries(binaries, nodes, facts),
        title=f"GPU code in {len(with_code)} of {len(binaries)} binaries",
        notes=tuple(notes if with_code and not nodes else ()),
        extra={"files": entries},
        sections=(_table(readable, columns),) if readable else (),
        facts=facts,
    )
