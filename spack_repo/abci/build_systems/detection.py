"""Tell from an existing installation how it was built."""

import mmap
import os
import re
from collections.abc import Mapping

from spack.package import PackageBase, find_libraries

from .cuda import archs_in


def names_library(path: str, library: str) -> bool:
    """Whether a binary names a shared library, such as libcudnn or libcublas.so.9.1.

    It reads the file and doesn't ask the loader, which would need the modules loaded.
    """
    if not os.path.getsize(path):
        return False
    name = f"\0{library}\0" if ".so" in library else f"\0{library}.so"
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return data.find(name.encode()) >= 0


def linked_variants(prefix: str, library: str, marks: Mapping[str, str]) -> str:
    """Variants, such as "+cuda~nccl", by whether `library` names each mark's shared library."""
    found = find_libraries(library, prefix, recursive=True, max_depth=3)
    if not found or not os.path.getsize(found[0]):
        return ""
    linked = {name: names_library(found[0], mark) for name, mark in marks.items()}
    # cuDNN and NCCL are choices only of a build with CUDA.
    if not linked.get("cuda", True):
        linked = {name: on for name, on in linked.items() if name not in ("cudnn", "nccl")}
    variants = "".join(("+" if on else "~") + name for name, on in linked.items())
    archs = archs_in(found[0]) if linked.get("cuda") else []
    return f"{variants} cuda_arch={','.join(archs)}" if archs else variants


def cxx_of(pkg: PackageBase) -> str:
    """The C++ compiler whose ABI a library has. For an external, that must be the system's."""
    return "c++" if pkg.spec.external else pkg["cxx"].cxx


def dated_commit(path: str) -> str:
    """The DATE_COMMIT in a path such as /apps/torch/20180621_0219027, or "" without one."""
    found = re.search(r"/(\d{8}_[0-9a-f]{7})/", path)
    return found.group(1) if found else ""
