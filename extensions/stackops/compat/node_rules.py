"""Everything that can be said of a node and a list of toolkits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from . import mpi_rules
from .build import Build
from .driver_rules import judge_driver
from .facts import Facts
from .finding import Finding
from .libcuda_rules import compat_cuda, judge_libcuda, reports_compat
from .node import Gpu, Node, Sign
from .site_rules import against_site
from .state_rules import judge_state
from .toolkit_rules import driver_cuda, judge_toolkit


def _unknown_capability(gpu: Gpu) -> Finding:
    if gpu.name and gpu.name.endswith("..."):
        message = f"the name '{gpu.name}' is truncated, so the GPU's capability is not known"
        remedy = "Add the output of `nvidia-smi -L`, which prints full names."
    else:
        message = f"the capability of {gpu.label} is not known"
        remedy = (
            "Add the output of `nvidia-smi --query-gpu=name,compute_cap --format=csv`, or a row"
            " for this GPU in the site's facts.yaml."
        )
    return Finding("unknown", "unknown-gpu", gpu.label, message, remedy)


def _unknowns(node: Node) -> Iterator[Finding]:
    """What the node didn't tell, which keeps any toolkit from passing."""
    what_if = node.origin == "what-if"
    if not node.gpus and not (node.driver or node.driver_cuda):
        # Only the collector gives the kernel, and it would have found any GPU.
        looked = node.origin != "saved" or node.kernel
        yield Finding(
            "unknown",
            "no-gpu",
            "GPU",
            "no NVIDIA driver or GPU was found, so the GPU checks could not be made"
            if looked
            else "this output names no driver and no GPU, so the GPU checks could not be made",
            "Run this on a GPU node, or use --site for the nodes in site.yaml,"
            " or --from for a node's saved output."
            if looked
            else "Add the output of `nvidia-smi -q`.",
        )
    elif not (node.driver or node.driver_cuda):
        remedy = "Give --driver." if what_if else "Add the output of `nvidia-smi`."
        yield Finding(
            "unknown", "unknown-driver", "driver", "the driver's version is not known", remedy
        )
    elif not node.gpus:
        remedy = "Give --gpu." if what_if else "Add the output of `nvidia-smi -L`."
        yield Finding("unknown", "unknown-gpu", "GPU", "the GPU model is not known", remedy)
    yield from (_unknown_capability(gpu) for gpu in node.gpu_kinds if not gpu.cc)


def _any(findings: Sequence[Finding], *statuses: str) -> bool:
    return any(finding.status in statuses for finding in findings)


def judge_health(node: Node, facts: Facts) -> list[Finding]:
    """The faults of the node itself, which count whatever the stack is."""
    findings = judge_driver(node, facts)
    findings += judge_state(node, explained=_any(findings, "fail"))
    findings += judge_libcuda(node, facts)
    return [*findings, *against_site(node, facts)]


def _of_node(node: Node, facts: Facts) -> list[Finding]:
    findings = judge_health(node, facts)
    # A node that fails needs no list of what its fault kept it from reporting.
    if not _any(findings, "fail") and (node.gpus or not node.showing(Sign.GPU_HIDDEN)):
        findings += _unknowns(node)
    return [*findings, *mpi_rules.of_ompi_info(node)]


def _what_works(node: Node, facts: Facts) -> str:
    gpus = ", ".join(dict.fromkeys(gpu.label for gpu in node.gpus))
    driver = f"driver {node.driver}" if node.driver else f"a driver for CUDA {node.driver_cuda}"
    if reports_compat(node, facts) or compat_cuda(node, facts):
        driver += f" with the compatibility libcuda for CUDA {driver_cuda(node, facts)}"
    return f"{gpus} on {driver}"


def judge_node(node: Node, toolkits: Sequence[Build], facts: Facts) -> list[Finding]:
    """Findings for a node that answered. `toolkits` may be empty: then the node alone counts."""
    findings = _of_node(node, facts)
    sound = not _any(findings, "fail", "unknown")
    for build in toolkits:
        faults = judge_toolkit(node, build, facts)
        findings += faults
        if sound and not faults:
            works = _what_works(node, facts)
            findings.append(Finding("ok", "supported", build.label, works, build=build))
    if sound and not toolkits:
        findings.append(Finding("ok", "supported", "driver", _what_works(node, facts)))
    return findings
