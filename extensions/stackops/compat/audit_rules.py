"""Would a user's environment, as its files show it, run on a node?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from stackops.base.messages import counted, some

from . import advice, cures, frameworks, load_rules, software_rules, systems, versions
from .build import Build
from .build_rules import cpu_family
from .code_rules import fit, judge_code
from .contents import Binary
from .driver_rules import judge_driver
from .facts import Facts
from .file_rules import unread
from .finding import Finding
from .gpus import host_cpu
from .judge import like_nodes
from .libcuda_rules import judge_libcuda
from .node import Gpu, Node
from .roles import TOOLKIT
from .software import Framework, Program, Software
from .software_rules import of_environment
from .targets import GpuCode
from .toolkit_rules import against_driver, driver_cuda, has_native_target, judge_toolkit, series_for

#: With code for one GPU each, and for so many GPUs, a binary picks its kernels as it runs.
_SPECIALISED_FOR = 3
_WITH_KERNELS = ("libcublas", "libcufft", "libcurand", "libcusolver", "libcusparse", "libnpp")
#: A node's health is for `verify`, but no software runs on a GPU that the driver does not know.
DRIVER_LACKS_GPU = ("driver-dropped-gpu", "driver-predates-gpu")


def _partly_built(code: GpuCode, gpu: Gpu, node: Node, facts: Facts) -> GpuCode | None:
    """The code of a source file that lacks this GPU, although others have it."""
    parts = code.parts or frozenset()
    singles = {numbers.pop() for part in parts if len(numbers := {t.number for t in part}) == 1}
    # A target with a suffix is for one GPU by design.
    general = sorted((part for part in parts if not all(t.suffix for t in part)), key=sorted)
    ranks = ("none", "ptx-too-new", "ptx-unknown")
    fits = {fit(GpuCode(part), str(gpu.cc), node, facts): GpuCode(part) for part in general}
    return (
        None
        if len(singles) >= _SPECIALISED_FOR
        else next((fits[r] for r in ranks if r in fits), None)
    )


def _other_build(program: Program, wanted: str, rebuild: str) -> str:
    """The remedy for a binary, by how it came."""
    if not program.package:
        return rebuild
    if program.package.installer == "conda":
        return f"Install another conda build of {program.package.name}, {wanted}."
    if program.published:
        return f"Install another wheel of {program.package.name}, {wanted}."
    return f"Build {program.package.name} again, {wanted}, and with `pip install --no-cache-dir`."


def _code(program: Program, gpu: Gpu, node: Node, facts: Facts) -> Iterator[Finding]:
    code, path = program.binary.code.with_kernels, program.binary.path
    finding = judge_code(path, code, gpu, node, facts)
    if finding.status in ("ok", "warn") and (part := _partly_built(code, gpu, node, facts)):
        finding = judge_code(path, part, gpu, node, facts)
        message = f"only some of its kernels run here. For the others, {finding.message}"
        # Published packages often have kernels that they use on some GPUs only.
        finding = replace(
            finding, message=message, status="warn" if program.published else finding.status
        )
    if finding.status != "ok":
        toolkit = facts.toolkit(program.cuda) if program.cuda else None
        fitting = series_for(str(gpu.cc), facts)
        lacks = toolkit and fitting and not has_native_target(toolkit, str(gpu.cc), facts)
        which = f" That needs a toolkit from CUDA {fitting[0]} to {fitting[-1]}." if lacks else ""
        remedy = _other_build(program, f"for capability {gpu.cc}", finding.remedy) + which
        yield replace(finding, remedy=remedy, for_user=remedy)


def _of_program(program: Program, node: Node, facts: Facts) -> Iterator[Finding]:
    binary, toolkit = program.binary, facts.toolkit(program.cuda) if program.cuda else None
    for finding in against_driver(node, binary.path, toolkit, facts) if toolkit else ():
        own = driver_cuda(node, facts)
        cure = _other_build(
            program, f"for CUDA {own} or older", f"Rebuild it with CUDA {own} or older."
        )
        yield software_rules.for_the_driver(finding, f"it uses CUDA {program.cuda}", cure)
    if not toolkit and (program.cuda or binary.making.has_runtime):
        message = (
            "the release of its CUDA runtime is not known, so the driver may be too old for it"
        )
        yield Finding(
            "unknown", "unknown-toolkit", binary.path, message, "Run it once on the node."
        )
    for gpu in (gpu for gpu in node.gpu_kinds if gpu.cc and binary.code.with_kernels):
        yield from _code(program, gpu, node, facts)
    # Its own code may fit, but cuBLAS and its like have none for a GPU that their release dropped.
    linked = next((name for name in binary.making.needed if name.startswith(_WITH_KERNELS)), None)
    for gpu in (gpu for gpu in node.gpu_kinds if gpu.cc):
        if linked and toolkit and not versions.at_least(str(gpu.cc), toolkit.cc_min):
            message = (
                f"it uses {linked} of CUDA {program.cuda}, which needs capability"
                f" {toolkit.cc_min} or higher, and {gpu.label} has {gpu.cc}"
            )
            last = "".join(series_for(str(gpu.cc), facts)[-1:])
            cure = _other_build(program, f"for CUDA {last}", f"Rebuild it with CUDA {last}.")
            yield of_environment("fail", "gpu-too-old", binary.path, message, cure)


def _of_nvidias(software: Software, node: Node, facts: Facts) -> Iterator[Finding]:
    """Where nothing else uses CUDA, NVIDIA's libraries are judged by their release."""
    for series, source in software.runtimes:
        for finding in judge_toolkit(node, Build(TOOLKIT, series), facts):
            yield replace(finding, subject=source, build=None)
    with_code = (
        each
        for each in software.files
        if frameworks.is_by_nvidia(each.path) and each.code.with_kernels
    )
    for each in () if software.runtimes else with_code:
        for gpu in (gpu for gpu in node.gpu_kinds if gpu.cc):
            if (finding := judge_code(each.path, each.code, gpu, node, facts)).status != "ok":
                yield replace(finding, remedy="Use a release of it that supports this GPU.")


def _as_it_runs(framework: Framework, software: Software) -> Framework:
    """A framework that compiles as it runs has the CUDA of the libraries that it finds."""
    own = (each for each in software.libraries if each.user == framework.label and each.version)
    found = [str(each.version) for each in own if each.name.startswith(("libnvrtc.", "libcudart."))]
    is_open = framework.name in ("cupy", "jax") and found
    return (
        framework._replace(cuda=versions.series(max(found, key=versions.key)))
        if is_open
        else framework
    )


def _of_frameworks(software: Software, node: Node, facts: Facts) -> Iterator[Finding]:
    """A framework that came along as a dependency need not use the GPU, if another does."""
    faults = {
        each: [
            *software_rules.judge_framework(_as_it_runs(each, software), software, node, facts),
            *load_rules.of_framework(each, software, node, facts),
        ]
        for each in software.frameworks
    }
    without_gpu = ("cpu-only-build", "missing-library")
    one_works = any(not any(f.status == "fail" for f in found) for found in faults.values())
    for finding in (each for found in faults.values() for each in found):
        is_aside = one_works and finding.cause in without_gpu and finding.status == "fail"
        yield replace(finding, status="warn") if is_aside else finding


def _platform(software: Software, node: Node, facts: Facts) -> Iterator[Finding]:
    cpu, own = node.cpu or host_cpu(node.gpus, facts), software.machine
    if own and cpu and cpu_family(cpu) != own:
        message = f"it is built for {own}, and the node's CPU is {cpu_family(cpu)}"
        remedy = f"Install or build it again on a node with an {cpu_family(cpu)} CPU."
        yield of_environment("fail", "cpu-target", software.path, message, remedy)
    elif own and not cpu and own != "x86_64":
        message = f"it is built for {own}, and the node's CPU is not known"
        yield Finding(
            "unknown", "cpu-target", software.path, message, "Pass the node's report with --from."
        )
    needs = [software.glibc_needed, *(each.binary.making.glibc for each in software.programs)]
    needed = max(filter(None, needs), key=versions.key, default=None)
    of_node = (
        None if node.os_is_guessed or software.kind == "image" else systems.row_of(node.os, facts)
    )
    has = software.own_glibc or (of_node or {}).get("glibc")
    if needed and has and not versions.at_least(has, needed):
        where = "the image" if software.own_glibc else node.os
        message = f"it needs glibc {needed}, and {where} has {has}"
        remedy = "Install or build it again on that system, or use an image of a newer one."
        yield of_environment("fail", "os-too-old", software.path, message, remedy)


def _not_known(software: Software, node: Node) -> Iterator[Finding]:
    if not node.gpus or not all(gpu.cc for gpu in node.gpus):
        yield Finding(
            "unknown",
            "unknown-gpu",
            "GPU",
            f"the node's GPUs are not known: {node.unreachable or 'no capability was found'}",
            "Name them with --gpu, or run `stackops verify` on the node to see why.",
        )
    elif not (node.driver or node.driver_cuda) and node.origin != "what-if":
        message, remedy = "the driver's version is not known", "Add the output of `nvidia-smi`."
        yield Finding("unknown", "unknown-driver", "driver", message, remedy)
    for each in software.frameworks:
        if not each.cpu_only and not (each.cuda and (each.code or each.name != "torch")):
            message = f"the files of {each.label} do not say which CUDA and GPUs it was built for"
            yield Finding(
                "unknown", "unknown-toolkit", each.label, message, "Run it once on the node."
            )


def _passed(software: Software, node: Node) -> Finding:
    used = [
        f"{each.label} (CUDA {_as_it_runs(each, software).cuda})"
        for each in software.frameworks
        if each.cuda
    ]
    if software.programs:
        used.append(f"{counted(len(software.programs), 'binary', 'binaries')} with CUDA")
    used = used or [f"CUDA {series}" for series, _ in software.runtimes] or ["NVIDIA's code"]
    where = ", ".join(gpu.label for gpu in node.gpu_kinds)
    where += (
        f" with driver {node.driver}"
        if node.driver
        else "; no driver was checked" * (not node.driver_cuda)
    )
    absent = dict.fromkeys(each.name for each in software.libraries if each.optional)
    without = f". These are absent, so what needs them will fail: {some(absent)}" if absent else ""
    return Finding(
        "ok", "supported", software.path, f"{' and '.join(used)} can run on {where}{without}"
    )


def uses_gpus(software: Software) -> bool:
    return bool(
        software.frameworks
        or software.programs
        or software.runtimes
        or any(each.code for each in software.files if each.named)
    )


def on_node(software: Software, node: Node, facts: Facts) -> list[Finding]:
    if not uses_gpus(software):
        return [Finding("ok", "supported", software.path, "nothing in it uses CUDA")]
    found: list[Finding] = []
    if library := software.libcuda:
        own_cuda = None if node.driver else node.driver_cuda
        node = replace(node, libcuda=library, driver_cuda=own_cuda, symptoms=())
        found += judge_libcuda(node, facts)
    found += _of_frameworks(software, node, facts)
    found += software_rules.mixed_packages(software, node, facts)
    # Whoever replaces the framework replaces its extensions too.
    of_framework = {(each.status, each.cause) for each in found}
    for program in software.programs:
        own = _of_program(program, node, facts)
        found += (each for each in own if (each.status, each.cause) not in of_framework)
    found += load_rules.of_programs(software, facts)
    if not (software.programs or software.frameworks):
        found += _of_nvidias(software, node, facts)
    of_driver = (each for each in judge_driver(node, facts) if each.status == "fail")
    found += (each for each in of_driver if each.cause in DRIVER_LACKS_GPU)
    found += [*_platform(software, node, facts), *_not_known(software, node)]
    if software.kind == "image":
        found = [
            replace(each, remedy=cures.in_an_image(each.remedy))
            if each.status == "fail" and each.remedy
            else each
            for each in found
        ]
    is_sound = all(each.status == "warn" and each.cause == "minor-version-compat" for each in found)
    has_absent = any(each.optional for each in software.libraries)
    return [*found, *[_passed(software, node)] * (not found or (is_sound and has_absent))]


def _of_file(file: Binary) -> Finding:
    if file.cure:
        message = f"{file.path} {file.problem}"
        return Finding("unknown", "unsupported-format", file.path, message, f"{file.cure}.")
    return unread(file, file.path, "Copy or install the file again.", is_needed=False)


def judge_software(software: Software, nodes: Sequence[Node], facts: Facts) -> list[Finding]:
    """With no nodes, only what could not be read."""
    findings = [_of_file(each) for each in software.files if each.problem]

    def rules(node: Node) -> list[Finding]:
        return [*on_node(software, node, facts), *judge_driver(node, facts)]

    for node, names in like_nodes(nodes).items() if uses_gpus(software) or not findings else ():
        found = advice.advised(node, on_node(software, node, facts), facts, rules)
        findings += [replace(each, nodes=names, fault=None) for each in found]
    return findings
