"""Check that an installation has what its spec asks for.

Many build systems leave out a feature whose library they cannot find, and still succeed.
"""

import glob
import os
from collections.abc import Iterable, Mapping

from spack.package import PackageBase

from .detection import archs_in, names_library
from .errors import NotAsRequested


def _stop(pkg: PackageBase, fault: str) -> None:
    raise NotAsRequested(
        f"{pkg.name}@{pkg.version} was installed without something that was asked for: {fault}."
        " The build log may say why it was left out."
    )


def _file(pkg: PackageBase, pattern: str) -> str:
    found = glob.glob(os.path.join(glob.escape(pkg.prefix), pattern))
    if not found:
        _stop(pkg, f"{pattern} is missing")
    return min(found)


def require_files(pkg: PackageBase, patterns: Iterable[str]) -> None:
    """Stop unless each pattern matches a file in the prefix."""
    for pattern in patterns:
        _file(pkg, pattern)


def require_linked(pkg: PackageBase, pattern: str, libraries: Iterable[str]) -> None:
    """Stop unless a file in the prefix links each library, such as libcudnn or libcublas.so.9.1."""
    path = _file(pkg, pattern)
    if missing := [name for name in libraries if not names_library(path, name)]:
        _stop(pkg, f"{os.path.basename(path)} does not link {', '.join(missing)}")


def wanted_libraries(pkg: PackageBase, by_variant: Mapping[str, str]) -> list[str]:
    """The library of each variant that is switched on."""
    return [library for name, library in by_variant.items() if pkg.spec.satisfies(f"+{name}")]


def require_gpu_code(pkg: PackageBase, pattern: str) -> None:
    """Stop unless a library in the prefix has machine code for each value of cuda_arch."""
    path = _file(pkg, pattern)
    if missing := sorted(set(pkg.cuda_archs) - set(archs_in(path))):
        _stop(pkg, f"{os.path.basename(path)} has no code for sm_{', sm_'.join(missing)}")
