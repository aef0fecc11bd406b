"""Do the frameworks of a user's environment fit the node, and do its packages fit each other?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from . import cures, frameworks, versions
from .code_rules import judge_code
from .facts import Facts
from .finding import DriverWish, Finding, Status
from .jit_rules import judge_compiler
from .node import Node
from .software import Framework, Package, Software
from .toolkit_rules import against_driver

#: Their wheels for different CUDA releases write the same files, so the last one installed wins.
_OVERWRITING = ("cudnn", "nccl")


def of_environment(
    status: Status, cause: str, subject: str, message: str, remedy: str = ""
) -> Finding:
    """A finding that the user can cure alone."""
    return Finding(status, cause, subject, message, remedy, fault="environment", for_user=remedy)


def cpu_only(framework: Framework, software: Software, node: Node, facts: Facts) -> Finding:
    lacks = "has no CUDA plugin" if framework.name == "jax" else "was built without CUDA"
    message = f"{framework.label} {lacks}, so it cannot use any GPU"
    cure = cures.other_build(framework, software, node, facts)
    return of_environment("fail", "cpu-only-build", framework.label, message, cure)


def for_the_driver(finding: Finding, uses: str, cure: str) -> Finding:
    """A toolkit's finding on the driver, for software that brings this CUDA itself."""
    is_warning = finding.status == "warn"
    own = (
        "Nothing needs to change, unless a program reports an error about PTX."
        if is_warning
        else cure
    )
    return replace(
        finding,
        message=f"{uses}, and {finding.message}",
        remedy=own if is_warning else f"{own} The other cure is a newer driver.",
        driver_wish=None if is_warning else DriverWish(finding.needs_driver),
        for_user=own,
        fault="environment",
    )


def _against_gpus(framework: Framework, node: Node, facts: Facts) -> Iterator[Finding]:
    label = framework.label
    toolkit = facts.toolkit(framework.cuda) if framework.cuda else None
    lowest = framework.lowest_cc or (toolkit.cc_min if toolkit else "0")
    for gpu in (gpu for gpu in node.gpu_kinds if gpu.cc):
        if framework.code:
            finding = judge_code(label, framework.code, gpu, node, facts)
            if finding.status != "ok":
                message = label + finding.message.removeprefix("it")
                yield replace(finding, message=message, driver_wish=None)
        elif not versions.at_least(str(gpu.cc), lowest):
            message = f"{label} needs capability {lowest} or higher, and {gpu.label} has {gpu.cc}"
            yield Finding("fail", "gpu-too-old", label, message)


def judge_framework(
    framework: Framework, software: Software, node: Node, facts: Facts
) -> list[Finding]:
    """Its faults on this node. None if it fits, or if too little is known."""
    if framework.cpu_only:
        return [cpu_only(framework, software, node, facts)]
    toolkit = facts.toolkit(framework.cuda) if framework.cuda else None
    of_driver = list(against_driver(node, framework.label, toolkit, facts)) if toolkit else []
    of_gpus = list(_against_gpus(framework, node, facts))
    cure = cures.other_build(framework, software, node, facts) if of_driver or of_gpus else ""
    uses = f"{framework.label} uses CUDA {framework.cuda}"
    return [
        *(for_the_driver(each, uses, cure) for each in of_driver),
        *(replace(each, remedy=cure, for_user=cure, fault="environment") for each in of_gpus),
        *judge_compiler(framework, software, node, facts),
    ]


def _major(package: Package) -> int | None:
    cuda = frameworks.cuda_in(f"{package.name} {package.build}")
    return versions.major(cuda) if cuda else None


def _labels(packages: list[Package]) -> str:
    return " and ".join(each.label for each in packages)


def overwritten(software: Software, library: str, status: Status) -> Iterator[Finding]:
    """`status` is "fail" where the wrong one is seen to have won."""
    wheels = sorted(software.named(f"nvidia-{library}-cu"), key=lambda each: each.name)
    if len(set(map(_major, wheels))) > 1:
        used = (versions.major(each.cuda) for each in software.frameworks if each.cuda)
        wanted = next(used, None)
        keep = next((each for each in wheels if _major(each) == wanted), wheels[-1])
        yield of_environment(
            status,
            "mixed-cuda-wheels",
            f"nvidia-{library}",
            f"{_labels(wheels)} install the same files, and the one that came last has won",
            f"Keep only one: `pip uninstall -y {' '.join(each.name for each in wheels)} && pip"
            f" install --no-deps {keep.name}{'==' * bool(keep.version)}{keep.version}`.",
        )


def _torch_family(software: Software, node: Node, facts: Facts) -> Iterator[Finding]:
    torch = software.framework("torch")
    if not torch or not torch.cuda or torch.assumed:
        return
    family = software.named("torchvision", "torchaudio", "torch-", "xformers")
    if odd := [p for p in family if _major(p) not in (None, versions.major(torch.cuda))]:
        yield of_environment(
            "fail",
            "mixed-cuda-wheels",
            odd[0].label,
            f"{torch.label} is for CUDA {torch.cuda}, but {_labels(odd)} for another major version",
            "Install them together. " + cures.other_build(torch, software, node, facts),
        )


def mixed_packages(software: Software, node: Node, facts: Facts) -> Iterator[Finding]:
    yield from _torch_family(software, node, facts)
    if len(cupys := [each.package for each in software.frameworks if each.name == "cupy"]) > 1:
        newest = max(cupys, key=lambda each: _major(each) or 0)
        yield of_environment(
            "fail",
            "mixed-cuda-wheels",
            "cupy",
            f"{_labels(cupys)} overwrite each other's files",
            f"Keep only one: `pip uninstall -y {' '.join(each.name for each in cupys)} && pip"
            f" install {newest.name}`.",
        )
    jaxlib = next((each for each in software.packages if each.name == "jaxlib"), None)
    for plugin in (each for each in software.named("jax-cuda") if each.name.endswith("plugin")):
        if jaxlib and jaxlib.version and plugin.version and jaxlib.version != plugin.version:
            yield of_environment(
                "fail",
                "mixed-cuda-wheels",
                plugin.label,
                f"JAX ignores {plugin.label}, because its version is not that of {jaxlib.label}",
                f"Install them together: `pip install --upgrade 'jax[cuda{_major(plugin)}]'`.",
            )
    for library in _OVERWRITING:
        yield from overwritten(software, library, "warn")
