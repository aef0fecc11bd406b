"""Are the libraries that an environment would load the right ones?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from stackops.base.messages import some

from . import library_rules, versions
from .build_rules import cudnn_floor
from .facts import Facts
from .finding import Finding, Status
from .node import Node
from .software import Framework, Library, Software
from .software_rules import of_environment

#: Any release of these that is as new as the framework's CUDA will do.
_BY_TOOLKIT = ("libcudart", "libnvrtc", "libnvJitLink", "libcupti")
_SAY_WHICH = " If a module provides it, pass --modules or --library-path."


def _named(path: str | None, version: str | None) -> str:
    return f"{path} ({version})" if version else str(path)


def _shadowing(
    library: Library, framework: Framework | None, software: Software
) -> Iterator[Finding]:
    version, own = library.version, library.own_version
    is_same = version and own and (versions.within(own, version) or versions.within(version, own))
    if not library.hides or (is_same and not library.lacks):
        return
    floor = own and versions.series(own)
    if framework and library.name.startswith(_BY_TOOLKIT):
        floor = framework.cuda
    elif framework and library.name.startswith(("libcudnn.", "libnccl")):
        built = framework.cudnn if "cudnn" in library.name else framework.nccl
        floor = versions.series(built) if built else floor
    is_older = bool(version and floor and not versions.at_least(version, floor))
    main = next(
        (
            each
            for each in software.libraries
            if each.name.startswith("libcudnn.") and each.user == library.user
        ),
        None,
    )
    is_part = library.name.startswith("libcudnn_")
    if is_part and main and main.hides:
        return
    status: Status
    why, status = "It may work, but was not built with it", "warn"
    if library.lacks:
        why, status = f"It lacks the symbol {library.lacks}", "fail"
    elif is_older or is_part:
        why, status = (
            "It is too old" if is_older else "cuDNN's parts must be of one release",
            "fail",
        )
    through = f"the modules {some(software.modules)}" if software.modules else "LD_LIBRARY_PATH"
    yield of_environment(
        status,
        "library-shadowed",
        library.name,
        f"{library.user} would load {_named(library.path, version)} in place of its own"
        f" {_named(library.hides, own)}. {why}",
        f"The environment brings its own CUDA libraries, so run it without {through}, or take that"
        " directory off the path.",
    )


def _missing(
    libraries: list[Library], software: Software, python: bool, facts: Facts
) -> Iterator[Finding]:
    """One finding for all that a user of libraries lacks."""
    by_user: dict[str, list[str]] = {}
    for each in (each for each in libraries if not each.path and not each.optional):
        by_user.setdefault(each.user, []).append(each.name)
    for user, (first, *others) in by_user.items():
        finding = library_rules.missing(first, software, python, facts, user)
        also = f". It also lacks {some(others)}" if others else ""
        hint = _SAY_WHICH * (software.library_path is None and finding.cause == "missing-library")
        yield replace(
            finding, subject=user, message=finding.message + also, remedy=finding.remedy + hint
        )


def _other_release(
    framework: Framework, library: Library, node: Node, facts: Facts
) -> Iterator[Finding]:
    is_cudnn = library.name.startswith("libcudnn.")
    built = (
        framework.cudnn
        if is_cudnn
        else framework.nccl
        if library.name.startswith("libnccl")
        else None
    )
    version = library.version
    if not (built and version):
        return
    title, wheel = ("cuDNN", "cudnn") if is_cudnn else ("NCCL", "nccl")
    if not versions.at_least(version, versions.series(built)) and not library.hides:
        yield of_environment(
            "fail",
            "cudnn-version-mismatch" if is_cudnn else "mixed-cuda-wheels",
            library.name,
            f"{framework.label} was built with {title} {built}, and would load {library.path}"
            f" ({version})",
            f"Install the right one: `pip install"
            f" 'nvidia-{wheel}-cu{versions.major(str(framework.cuda))}=={built}.*'`.",
        )
    row = facts.cudnn(version) if is_cudnn else None
    floor = cudnn_floor(row, framework.cuda) if row else "0"
    for gpu in (gpu for gpu in node.gpu_kinds if gpu.cc and not versions.at_least(gpu.cc, floor)):
        # With CUDA 13, the framework itself has already dropped that GPU.
        if versions.major(str(framework.cuda)) < 13:
            message = f"cuDNN {version} needs capability {floor}, and {gpu.label} has {gpu.cc}"
            remedy = "Install cuDNN 9.10: `pip install 'nvidia-cudnn-cu12==9.10.*'`."
            yield of_environment("fail", "cudnn-drops-gpu", library.name, message, remedy)


def of_framework(
    framework: Framework, software: Software, node: Node, facts: Facts
) -> Iterator[Finding]:
    own = [each for each in software.libraries if each.user == framework.label]
    extra = {
        "jax": f"jax[cuda{versions.major(framework.cuda or '12')}]",
        "tensorflow": "tensorflow[and-cuda]",
    }
    for finding in _missing(own, software, True, facts):
        if framework.name in extra and finding.cause == "missing-library":
            remedy = f"Install it with its own libraries: `pip install '{extra[framework.name]}'`."
            hint = _SAY_WHICH * (software.library_path is None)
            finding = replace(finding, remedy=remedy + hint, for_user=remedy)
        yield finding
    for library in own:
        yield from _shadowing(library, framework, software)
        yield from _other_release(framework, library, node, facts)


def of_programs(software: Software, facts: Facts) -> Iterator[Finding]:
    labels = {each.label for each in software.frameworks}
    own = [each for each in software.libraries if each.user not in labels]
    yield from _missing(own, software, bool(software.packages), facts)
    for library in own:
        yield from _shadowing(library, None, software)
    is_certain = software.library_path is not None
    for user in dict.fromkeys(user for _, user in software.unresolved):
        names = [name for name, its_user in software.unresolved if its_user == user]
        yield Finding(
            "fail" if is_certain else "unknown",
            "missing-library",
            user,
            f"it needs {some(names)}, which the loader cannot find",
            "Load the modules that it was built with." + _SAY_WHICH * (not is_certain),
        )
