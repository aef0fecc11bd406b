"""Check the installed files of a stack on this machine."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property

from stackops.binaries import mpi
from stackops.binaries.loader import Loader
from stackops.binaries.prefix_files import Linked, library_folders, linked_files
from stackops.binaries.scan import read_file
from stackops.compat.build import Build
from stackops.compat.build_rules import Contents
from stackops.compat.finding import Finding
from stackops.compat.stack import Stack

_MOST_NAMED = 3


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _is_there(build: Build) -> bool:
    try:
        return bool(build.prefix and os.listdir(build.prefix))
    except OSError:
        return False


class Installation:
    """The files of a stack. Each build's are read once, however many checks use them."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._loader = Loader()
        self._in_env = f"spack -e {stack.folder or 'ENV'}"

    @cached_property
    def _files(self) -> dict[str, list[Linked]]:
        return {b.hash: linked_files(b) for b in self._stack.runtime if _is_there(b)}

    def _absent(self, build: Build) -> Iterator[Finding]:
        if build.prefix:
            yield Finding(
                "fail",
                "not-installed",
                build.label,
                f"{build.label} should be in {build.prefix}, which is missing, empty or closed",
                "Mount that file system or open it to this user; else "
                + ("correct the external's prefix." if build.external else self._rebuild(build)),
            )
        elif build.external:
            return  # it comes from a module, so it has no prefix to look in
        elif self._stack.store_found:
            install = f"Run `{self._in_env} install`."
            yield Finding(
                "fail",
                "not-installed",
                build.label,
                "in the lock, but not installed in the store",
                install,
            )
        else:
            yield Finding(
                "unknown",
                "store-not-found",
                "installed files",
                "no Spack store was found, so the installed files could not be checked",
                "Set SPACK_ROOT to the Spack that installed this stack, or STACKOPS_STATE.",
            )

    def _rebuild(self, build: Build) -> str:
        return f"run `{self._in_env} install --overwrite /{build.hash:.7}`."

    def _libraries(self, build: Build) -> Iterator[Finding]:
        files = self._files[build.hash]
        folders = [
            folder
            for each in (build, *self._stack.needed_by([build]))
            if each.prefix
            for folder in library_folders(each.prefix)
        ]
        # A plug-in finds the libraries that its own program has loaded already.
        own = {os.path.basename(file.path) for file in files}
        users: dict[str, list[str]] = {}
        for file in files:
            for name in set(self._loader.missing(file, folders)) - own:
                users.setdefault(name, []).append(os.path.relpath(file.path, build.prefix))
        for name, needing in sorted(users.items()):
            yield Finding(
                "fail",
                "missing-library",
                build.label,
                f"{build.label} needs {name} (for {_some(needing)}), which is not found",
                f"Install the system package that has {name} on this node, or "
                + self._rebuild(build),
            )
        for file in (file for file in files if file.problem):
            denied = str(file.problem).startswith("cannot be read")
            yield Finding(
                *(
                    ("unknown", "unreadable-file", build.label)
                    if denied
                    else ("fail", "damaged-file", build.label)
                ),
                f"{file.path} {file.problem}",
                f"Restore the file, or {self._rebuild(build)}",
            )

    def _cuda_awareness(self, build: Build) -> Iterator[Finding]:
        if build.role != "mpi" or build.variants.get("cuda") is not True:
            return
        aware = mpi.cuda_aware(build, self._files[build.hash])
        if not aware:
            found = "its files don't show whether it has" if aware is None else "it has no"
            yield Finding(
                "unknown" if aware is None else "fail",
                "mpi-not-cuda-aware",
                build.label,
                f"{build.label} was asked for with +cuda, but {found} CUDA support",
                "Declare this external as ~cuda, and let Spack build a CUDA-aware one."
                if build.external
                else f"See that the toolkit has include/cuda.h, and {self._rebuild(build)}",
            )

    def faults(self) -> Iterator[Finding]:
        """What is wrong with the files themselves, whatever the node."""
        for build in self._stack.runtime:
            if build.hash in self._files:
                yield from self._libraries(build)
                yield from self._cuda_awareness(build)
            else:
                yield from self._absent(build)

    def summary(self) -> Finding:
        count = sum(map(len, self._files.values()))
        message = f"{len(self._files)} packages are installed, and their {count} binaries link"
        return Finding("ok", "supported", "installed files", message)

    def _contents(self, build: Build, gpu_code: bool) -> Contents:
        files = self._files[build.hash]
        code = {
            os.path.relpath(binary.path, build.prefix): binary.code
            for file in (files if gpu_code else ())
            for binary in read_file(file.path)
            if binary.code
        }
        if build.role != "mpi":
            return Contents(code)
        return Contents(code, mpi.uses_infiniband(build, files, self._stack.needed_by([build])))

    def contents(self, gpu_code: bool = True) -> dict[str, Contents]:
        """What the rules need to know of each installed build, by hash."""
        present = (build for build in self._stack.runtime if build.hash in self._files)
        return {build.hash: self._contents(build, gpu_code) for build in present}


def read_contents(stack: Stack) -> dict[str, Contents]:
    return Installation(stack).contents()
