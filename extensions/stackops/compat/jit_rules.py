"""CuPy and JAX compile their kernels as they run. Does the compiler that they find know the GPU?"""

from __future__ import annotations

from collections.abc import Iterator

from . import versions
from .facts import Facts, Toolkit
from .finding import Finding, Status
from .node import Node
from .software import Framework, Software
from .toolkit_rules import has_native_target, series_for

_COMPILERS = {"cupy": "cuda-nvrtc", "jax": "cuda-nvcc"}
#: Before this release, CuPy compiles for no newer GPU than that CUDA release does.
_CUPY_FOR_BLACKWELL, _CUDA_BEFORE_BLACKWELL = "13.4", "12.6"


def _compiler(framework: Framework, software: Software, facts: Facts) -> Toolkit | None:
    """If the environment does not show it, the newest that the framework could use."""
    name, major = _COMPILERS[framework.name], versions.major(str(framework.cuda))
    loaded = (
        each.version
        for each in software.libraries
        if each.user == framework.label
        and name == "cuda-nvrtc"
        and each.name.startswith("libnvrtc.")
    )
    listed = (each.version for each in software.named(name, f"nvidia-{name}"))
    newest = (each.series for each in reversed(facts.toolkits))
    known = (each for each in (*loaded, *listed, *newest) if each and versions.major(each) == major)
    series = next(map(versions.series, known), None)
    return facts.toolkit(series) if series else None


def _cure(framework: Framework, first: str) -> str:
    major, is_cupy = versions.major(first), framework.name == "cupy"
    if framework.package.installer == "conda":
        name = f"'cupy>={_CUPY_FOR_BLACKWELL}'" if is_cupy else "jax"
        return f"Install newer builds: `conda install {name} 'cuda-version>={first}'`."
    name = f"cupy-cuda{major}x[ctk]" if is_cupy else f"jax[cuda{major}]"
    line = f"pip install --upgrade --upgrade-strategy eager '{name}'"
    if major != versions.major(str(framework.cuda)):
        line = f"pip uninstall -y {framework.package.name} && {line}"
    return f"It needs a current release with CUDA {first} or newer: `{line}`."


def judge_compiler(
    framework: Framework, software: Software, node: Node, facts: Facts
) -> Iterator[Finding]:
    if framework.name not in _COMPILERS or not framework.cuda:
        return
    label, version = framework.label, framework.package.version
    is_cupy = framework.name == "cupy"
    limits = [(_compiler(framework, software, facts), "compiles its kernels with CUDA {}, which")]
    if is_cupy and version and not versions.at_least(version, _CUPY_FOR_BLACKWELL):
        limits.append((facts.toolkit(_CUDA_BEFORE_BLACKWELL), ""))
    # CuPy writes machine code for the newest GPU that it knows. JAX may leave PTX to the driver.
    status: Status = "fail" if is_cupy else "warn"
    cause = "no-kernel-image" if is_cupy else "gpu-newer-than-toolkit"
    for gpu in node.gpu_kinds:
        cc = gpu.cc or "0"
        fitting = series_for(cc, facts)
        for toolkit, how in limits if fitting else ():
            is_newer = toolkit and not versions.at_least(toolkit.cc_max, cc)
            if toolkit and is_newer and not has_native_target(toolkit, cc, facts):
                words = (label, how.format(toolkit.series), f"cannot compile for {gpu.label}")
                message = f"{' '.join(filter(None, words))} (capability {cc})"
                cure = _cure(framework, fitting[0])
                yield Finding(
                    status, cause, label, message, cure, fault="environment", for_user=cure
                )
                break
