"""Read the installed files of a stack's builds on this machine."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence

from stackops.binaries import mpi
from stackops.binaries.prefix_files import Linked, linked_files
from stackops.binaries.scan import read_file
from stackops.compat.build import Build
from stackops.compat.contents import Contents, MissingLibrary
from stackops.compat.stack import Stack


def _is_there(build: Build) -> bool:
    try:
        return bool(build.prefix and os.listdir(build.prefix))
    except OSError:
        return False


def read_contents(
    stack: Stack,
    builds: Iterable[Build] | None = None,
    gpu_code: bool = True,
    find_missing: Callable[[Build, Sequence[Linked]], Sequence[MissingLibrary]] | None = None,
) -> dict[str, Contents]:
    """By hash, for those of the builds that are installed; by default, of all that users run."""
    contents = {}
    for build in filter(_is_there, stack.runtime if builds is None else builds):
        files, is_mpi = linked_files(build), build.role == "mpi"
        contents[build.hash] = Contents(
            code={
                os.path.relpath(binary.path, build.prefix): binary.code
                for file in (files if gpu_code else ())
                for binary in read_file(file.path)
                if binary.code
            },
            infiniband=mpi.uses_infiniband(build, files, stack.needed_by([build]))
            if is_mpi
            else None,
            cuda_aware=mpi.cuda_aware(build, files) if is_mpi else None,
            binaries=len(files),
            damaged=[file.failure for file in files if file.failure],
            missing=find_missing(build, files) if find_missing else None,
        )
    return contents
