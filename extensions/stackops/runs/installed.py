"""The installed builds of a stack, and the environment that loading one would give."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from stackops.compat import versions
from stackops.compat.build import Build
from stackops.compat.stack import Stack
from stackops.nodes.live import toolkit_on_path

_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")
# Spack's builds find these by their run path, and an old compiler's break the system's programs.
_RUNTIMES = ("gcc", "gcc-runtime", "glibc")


def prefix_of(build: Build) -> Path | None:
    return Path(build.prefix) if build.prefix and os.path.isdir(build.prefix) else None


def with_bare_toolkit_found(stack: Stack) -> Stack:
    """`--cuda V` names no folder: take the toolkit on PATH, else NVIDIA's usual place."""
    if stack.lock or len(stack.builds) != 1 or stack.builds[0].prefix:
        return stack
    (toolkit,) = stack.builds
    series = versions.series(toolkit.version)
    found = toolkit_on_path()
    if not found or versions.series(found[0]) != series:
        found = toolkit.version, Path(f"/usr/local/cuda-{series}")
    return replace(stack, builds=(replace(toolkit, version=found[0], prefix=str(found[1])),))


def with_dependencies(build: Build, stack: Stack) -> list[Build]:
    return [build, *stack.needed_by([build])]


def toolkit_of(build: Build, stack: Stack) -> Build | None:
    """The toolkit that `build` is, runs with, or was only built with.

    A lock can hold one external under several hashes; the first stands for them all.
    """
    toolkits = [each for each in stack.builds if each.name == "cuda"]
    used = [each for each in with_dependencies(build, stack) if each in toolkits]
    for own in used or [each for each in toolkits if each.version == build.cuda]:
        return next(t for t in toolkits if (t.version, t.prefix) == (own.version, own.prefix))
    return None


def matches(builds: Iterable[Build], *patterns: str) -> list[Path]:
    """What the builds have at these places, such as lib*/libnccl.so."""
    prefixes = filter(None, map(prefix_of, builds))
    return [path for prefix in prefixes for each in patterns for path in sorted(prefix.glob(each))]


def prepend(environment: dict[str, str], variable: str, folders: Iterable[Path]) -> None:
    entries = [*map(str, folders), environment.get(variable, "")]
    if joined := os.pathsep.join(filter(None, entries)):
        environment[variable] = joined


def run_environment(build: Build, stack: Stack) -> dict[str, str]:
    """The caller's environment with `build` in front. What the caller set wrongly stays, since
    a job would meet it too."""
    loaded = [
        each
        for each in with_dependencies(build, stack)
        if each.prefix not in _SYSTEM_PREFIXES and each.name not in _RUNTIMES
    ]
    # GPU 2 must be nvidia-smi's GPU 2. A caller who chose GPUs by number chose the order too.
    order = {} if "CUDA_VISIBLE_DEVICES" in os.environ else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    environment = {**order, **os.environ}
    prepend(environment, "PATH", matches(loaded, "bin"))
    prepend(environment, "LD_LIBRARY_PATH", matches(loaded, "lib64", "lib", "openblas/lib"))
    prepend(environment, "PYTHONPATH", matches(loaded, "lib*/python*/site-packages", "python"))
    return environment
