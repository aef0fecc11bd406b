"""Why a library that a user's program needs is missing, or is the wrong one."""

from __future__ import annotations

import re
from collections.abc import Iterator

from . import cures, frameworks, software_rules, versions
from .facts import Facts
from .finding import Finding
from .software import Software
from .software_rules import of_environment

_OF_AN_ENVIRONMENT = r"-packages/|/envs/|conda|mamba|miniforge"


def _provided(software: Software, but_for: str) -> dict[int, str]:
    """The CUDA major versions that the environment has, each with what brings it."""
    found = {
        versions.major(each.cuda): each.label
        for each in software.frameworks
        if each.cuda and each.name == "torch" and each.label != but_for
    }
    if runtime := frameworks.runtime_of(software.packages):
        found.setdefault(versions.major(runtime), "its own packages")
    return {**{versions.major(series): source for series, source in software.toolkits}, **found}


def _needer(software: Software, cuda: str) -> str | None:
    """The package that was built for this CUDA."""
    built = [(each.label, each.cuda) for each in software.frameworks if not each.assumed]
    own = (each for each in software.packages if not each.name.startswith("nvidia-"))
    built += [(each.label, frameworks.cuda_in(f"{each.name} {each.build}")) for each in own]
    major = versions.major(cuda)
    return next((label for label, its in built if its and versions.major(its) == major), None)


def _supply(soname: str, cuda: str | None, software: Software, python: bool, facts: Facts) -> str:
    row = frameworks.library_row(soname, facts)
    if not row:
        return "Load the module that provides it, or add its directory to LD_LIBRARY_PATH."
    number = soname.partition(".so.")[2].partition(".")[0]
    if "module" in row:
        title = f"{row['title']} {number}".rstrip()
        load = cures.load_module(software, row["module"], title, number)
    else:
        load = cures.load_cuda(software, cuda) if cuda else "load a CUDA module"
    used = cuda or next((each.cuda for each in software.frameworks if each.cuda), None)
    major = versions.major(used or "12")
    if not python or major < 11:
        return cures.sentence(load)
    # From CUDA 13 on, only the libraries with releases of their own keep the suffix.
    wheel = row["wheel"] + f"-cu{major}" * (major < 13 or "module" in row)
    pinned = f"'{wheel}=={number}.*'" if "module" in row and number else wheel
    return cures.sentence(f"{load}. Or install it beside your packages: `pip install {pinned}`")


def missing(
    soname: str, software: Software, python: bool, facts: Facts, user: str | None = None
) -> Finding:
    """`python` says that a Python package asked for the library, and `user` which, if known."""
    cuda = frameworks.cuda_of_library(soname, facts)
    needer = user or (_needer(software, cuda) if cuda else None)
    provided = _provided(software, needer or "")
    supply = _supply(soname, cuda, software, python, facts)
    wanted = f"{soname}, which is part of CUDA {cuda}" if cuda else soname
    if cuda and provided and versions.major(cuda) not in provided:
        major, source = max(provided.items())
        has = f"the environment has CUDA {major} ({source})"
        if not python:
            message = f"the program needs {wanted}, but {has}"
            remedy = f"Build the program again for CUDA {major}. Or else: {supply}"
            return of_environment("fail", "missing-library", soname, message, remedy)
        cupy = software.framework("cupy")
        instead = f"Install that package's build for CUDA {major}."
        if cupy and cupy.label == needer:
            instead = (
                f"Change to the build for CUDA {major}: `pip uninstall -y {cupy.package.name} &&"
                f" pip install cupy-cuda{major}x`."
            )
        message = f"{needer or 'a package'} needs {wanted}, but {has}"
        remedy = f"{instead} Or else: {supply}"
        return of_environment("fail", "wheel-toolkit-mismatch", needer or soname, message, remedy)
    number = soname.partition(".so.")[2].partition(".")[0]
    cudnns = software.named("nvidia-cudnn-cu", "cudnn") if soname.startswith("libcudnn") else []
    if (
        number
        and cudnns
        and all(each.version and not versions.within(each.version, number) for each in cudnns)
    ):
        message = f"a package needs {soname} of cuDNN {number}, but there is {cudnns[0].label}"
        remedy = f"Install that package's build for the cuDNN that you have. Or else: {supply}"
        return of_environment("fail", "cudnn-version-mismatch", soname, message, remedy)
    message = f"{needer or 'the program'} needs {wanted}, and the loader cannot find it"
    return of_environment("fail", "missing-library", soname, message, supply)


def _outsider(software: Software, word: str) -> str | None:
    """What puts a library of this family, such as cudnn, in front of the environment's own."""
    for path in software.loaded:
        if word in path.rpartition("/")[2].lower() and not re.search(_OF_AN_ENVIRONMENT, path):
            return f"{path} is loaded"
    folders = [each for each in software.library_path or () if "-packages/" not in each]
    for hint in (word, "cuda", "nvhpc", "hpc_sdk"):
        if folder := next((each for each in folders if hint in each.lower()), None):
            return f"LD_LIBRARY_PATH has {folder}"
        if module := next(
            (each for each in software.modules if each.lower().startswith(hint)), None
        ):
            return f"the module {module} is on LD_LIBRARY_PATH"
    return None


def shadowed(title: str, own: str, outsider: str) -> Finding:
    return of_environment(
        "fail",
        "library-shadowed",
        title,
        f"another {title} loads in place of {own}, because {outsider}",
        "Your packages bring their own CUDA libraries. Unload the CUDA, cuDNN and NCCL modules, or"
        " start the program without that path: `env -u LD_LIBRARY_PATH python ...`.",
    )


def shadowing(library: str, software: Software, facts: Facts) -> Iterator[Finding]:
    """The evidence that another library of this name hides the environment's own."""
    row = frameworks.library_row(library, facts)
    assert row
    own = software.named(row["wheel"])
    if outsider := _outsider(software, row["library"].removeprefix("lib").lower()):
        yield shadowed(row["title"], own[0].label if own else "the environment's own", outsider)


def wrong_one(library: str, needed: str | None, software: Software, facts: Facts) -> list[Finding]:
    """A library that lacks a symbol. `needed` is the release that has it, if the symbol tells."""
    row = frameworks.library_row(library, facts)
    assert row
    title, wheels = row["title"], software.named(row["wheel"])
    if found := list(
        software_rules.overwritten(software, row["wheel"].removeprefix("nvidia-"), "fail")
    ):
        return found
    if needed and wheels and not any(versions.at_least(each.version, needed) for each in wheels):
        message = f"another package needs {title} {needed}, but there is {wheels[0].label}"
        remedy = f"Upgrade it: `pip install --upgrade '{wheels[0].name}>={needed}'`."
        return [of_environment("fail", "mixed-cuda-wheels", wheels[0].label, message, remedy)]
    if found := list(shadowing(library, software, facts)):
        return found
    return [
        of_environment(
            "fail",
            "library-shadowed",
            title,
            f"the {title} that loads is older than the one that a package was built with. Most"
            " often a module or LD_LIBRARY_PATH puts it first. Otherwise the environment has"
            " packages of two CUDA releases",
            "Start the program with `env -u LD_LIBRARY_PATH python ...`. If that cures it, unload"
            " the CUDA modules for this program. If not, send us `pip list` or `conda list`.",
        )
    ]
