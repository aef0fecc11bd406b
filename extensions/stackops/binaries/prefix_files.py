"""Which files under a prefix belong to a build, and what they link to."""

from __future__ import annotations

import os
from collections.abc import Iterator
from glob import escape, glob
from typing import NamedTuple

from stackops.binaries import elf
from stackops.binaries.span import Damaged, Span
from stackops.compat.build import Build
from stackops.compat.contents import Binary

# Nothing in these is loaded in a user's run.
_SKIPPED = {".spack", "__pycache__", "compat", "include", "samples", "share", "src", "stubs"}
_PROGRAM_FOLDERS = {"bin", "sbin", "libexec"}
_MAIN_FILES = {"toolkit": ("nvcc", "cudart"), "mpi": ("mpirun", "mpi")}


class Linked(NamedTuple):
    path: str
    linkage: elf.Linkage
    #: Set if the file is damaged or unreadable.
    failure: Binary | None = None


def library_folders(prefix: str) -> list[str]:
    plain = [os.path.join(prefix, name) for name in ("lib", "lib64")]
    return [
        *plain,
        *glob(f"{escape(prefix)}/lib/*-linux-gnu"),
        *glob(f"{escape(prefix)}/targets/*/lib"),
    ]


def _walk(folder: str, programs: bool = False) -> Iterator[str]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            if entry.name not in _SKIPPED:
                yield from _walk(entry.path, programs or entry.name in _PROGRAM_FOLDERS)
        elif (programs or ".so" in entry.name) and entry.is_file(follow_symlinks=False):
            yield entry.path


def _by_name(build: Build, prefix: str) -> list[str]:
    """An external shares its prefix, and a toolkit has optional tools: take the main files."""
    program, library = _MAIN_FILES.get(build.role, (build.name, build.name))
    patterns = [
        f"{escape(prefix)}/bin/{program}",
        *(f"{escape(folder)}/lib{library}.so*" for folder in library_folders(prefix)),
    ]
    found = {os.path.realpath(path) for pattern in patterns for path in glob(pattern)}
    return sorted(filter(os.path.isfile, found))


def _linked(path: str) -> Linked | None:
    try:
        with open(path, "rb") as file:
            span = Span(file.fileno(), os.fstat(file.fileno()).st_size)
            is_elf = elf.is_elf(span)
            return Linked(path, elf.Elf(span).linkage()) if is_elf else None
    except (Damaged, OSError) as error:
        return Linked(path, elf.Linkage(), Binary.failed(path, error))


def linked_files(build: Build) -> list[Linked]:
    """The programs and shared libraries of an installed build."""
    prefix = str(build.prefix)
    paths = _by_name(build, prefix) if build.external or build.role == "toolkit" else _walk(prefix)
    return [linked for path in paths if (linked := _linked(path))]
