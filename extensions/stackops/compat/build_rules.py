"""Does one build suit a node's CPU, fabric and GPUs?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from stackops.base.messages import some

from . import mpi_rules, versions
from .build import Build
from .code_rules import judge_code
from .contents import Contents
from .facts import Facts, Row
from .finding import DriverWish, Finding
from .gpus import host_cpu
from .node import Node
from .roles import WITHOUT_KERNELS
from .targets import GpuCode, Target
from .toolkit_rules import has_native_target

# The instruction sets that a compiler uses unasked. archspec's lists of the others have gaps.
_COMPILED_FEATURES = ("amx", "asimd", "atomics", "avx", "bmi", "fma", "sse", "sve", "tbm", "xop")


def cpu_runs(target_name: str, cpu_name: str) -> bool | None:
    """Whether a CPU runs code that was built for a target. None if archspec lacks either."""
    if target_name == cpu_name:
        return True
    from archspec.cpu import TARGETS

    if target_name not in TARGETS or cpu_name not in TARGETS:
        return None
    # archspec orders by descent, which sets Intel apart from AMD, so the features count too.
    target, cpu = TARGETS[target_name], TARGETS[cpu_name]
    if target <= cpu or cpu < target or not target.generic <= cpu:
        return bool(target <= cpu)
    return all(each in cpu for each in target.features if each.startswith(_COMPILED_FEATURES))


def cpu_family(target: str) -> str:
    from archspec.cpu import TARGETS

    return str(TARGETS[target].family) if target in TARGETS else target


def _other_kind_of_cpu(cpu: str, target: str, subject: str) -> Finding | None:
    if cpu_runs(target, cpu) is not False or (theirs := cpu_family(cpu)) == (
        ours := cpu_family(target)
    ):
        return None
    message = f"it was built for {ours}, and the node's CPU is {theirs}"
    remedy = f"Build the whole stack again, on a host whose CPU is {theirs}."
    return Finding("fail", "cpu-target", subject, message, remedy)


def _cpu(cpu: str, target: str, build: Build) -> Iterator[Finding]:
    if (runs := cpu_runs(target, cpu)) is None:
        yield Finding(
            "unknown",
            "cpu-target",
            build.label,
            f"archspec cannot compare the target {target} with the CPU {cpu}",
            "Update archspec with `pip install --upgrade archspec`.",
        )
    elif not runs:
        yield Finding(
            "fail",
            "cpu-target",
            build.label,
            f"it was built for {target}, and uses instructions that a {cpu} CPU lacks",
            f"Require target={cpu} (or older) under packages:all in spack.yaml, and rebuild.",
        )


def cudnn_floor(row: Row, cuda: str | None) -> str:
    """The lowest capability of a cuDNN series, as built for this toolkit."""
    on_cuda10 = cuda is not None and versions.major(cuda) == 10
    return str(row.get("cc_min_on_cuda10", row["cc_min"]) if on_cuda10 else row["cc_min"])


def _cudnn(node: Node, build: Build, facts: Facts) -> Iterator[Finding]:
    series = versions.series(build.version)
    row = facts.cudnn(build.version)
    if row is None:
        if node.gpus:
            yield Finding(
                "unknown",
                "unknown-cudnn",
                build.label,
                f"stackops has no data on cuDNN {series} and the GPUs that it supports",
                "Add it to the site's facts.yaml; docs/extend.md shows how.",
            )
        return
    floor = cudnn_floor(row, build.cuda)
    for gpu in node.gpu_kinds:
        if gpu.cc and not versions.at_least(gpu.cc, floor):
            fitting = [
                each["series"]
                for each in facts.rows("cudnn")
                if versions.at_least(gpu.cc, cudnn_floor(each, build.cuda))
            ]
            yield Finding(
                "fail",
                "cudnn-drops-gpu",
                build.label,
                f"cuDNN {series} needs capability {floor}, and {gpu.label} has {gpu.cc}",
                f"Use cuDNN {max(fitting, key=versions.key)}, the last series for this GPU."
                if fitting
                else "No cuDNN supports this GPU.",
            )
    needed = row.get("driver_min", {}).get(str(versions.major(build.cuda or "0")))
    if needed and node.driver and not versions.at_least(node.driver, needed):
        yield Finding(
            "fail",
            "driver-too-old",
            build.label,
            f"driver {node.driver} is too old for cuDNN {series}, which needs {needed}",
            driver_wish=DriverWish(needed, alternatives=("use an older cuDNN",)),
        )


def promised_code(build: Build, facts: Facts) -> GpuCode:
    """What `cuda_arch` promises. Only this project's recipes are known to add PTX as well."""
    if build.external or build.name in WITHOUT_KERNELS:
        return GpuCode()
    native = [target for arch in build.cuda_archs if (target := Target.parse(arch))]
    toolkit = facts.toolkit(build.cuda) if build.cuda and build.has_own_recipe else None
    ptx = [max(native)._replace(isa=toolkit.ptx)] if native and toolkit else []
    return GpuCode(frozenset([*native, *ptx]))


def _gpu_code(
    node: Node, build: Build, contents: Contents | None, facts: Facts
) -> Iterator[Finding]:
    by_file = contents.code if contents else {"": promised_code(build, facts)}
    toolkit = facts.toolkit(build.cuda) if build.cuda else None
    for gpu in (gpu for gpu in node.gpu_kinds if gpu.cc):
        # Where the toolkit has only PTX for this GPU, its own warning says so for all its builds.
        ptx_is_best = toolkit and not has_native_target(toolkit, str(gpu.cc), facts)
        quiet = ("ok", "warn") if ptx_is_best else ("ok",)
        faults: dict[str, list[tuple[str, Finding]]] = {}
        for file, code in by_file.items():
            if (
                code
                and (found := judge_code(build.label, code, gpu, node, facts)).status not in quiet
            ):
                faults.setdefault(found.cause, []).append((file, found))
        first = (facts.target(str(gpu.cc)) or {}).get("first")
        is_older = toolkit and first and not versions.at_least(toolkit.series, first)
        also = f" That needs CUDA {first} or newer." if is_older else ""
        for (file, finding), *others in faults.values():
            where = f"{some([file, *(name for name, _ in others)], 1)}: " if file else ""
            yield replace(finding, message=where + finding.message, remedy=finding.remedy + also)


def judge_build(
    node: Node, build: Build, facts: Facts, contents: Contents | None = None
) -> Iterator[Finding]:
    """The faults of one build on one node."""
    # An external's target is Spack's guess, not a fact about its files.
    if build.target and not build.external and (cpu := node.cpu or host_cpu(node.gpus, facts)):
        if whole_stack := _other_kind_of_cpu(cpu, build.target, build.label):
            yield whole_stack
            return
        yield from _cpu(cpu, build.target, build)
    if build.role == "mpi":
        yield from mpi_rules.of_build(node, build, contents)
    # The facts cover NVIDIA's own binaries, some of which hold code for one GPU on purpose.
    if build.name == "cudnn":
        yield from _cudnn(node, build, facts)
    elif build.role != "toolkit":
        yield from _gpu_code(node, build, contents, facts)
