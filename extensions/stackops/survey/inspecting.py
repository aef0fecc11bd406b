"""Read an item with the code of `audit`, as it would start with no module loaded."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from stackops.base.errors import StackopsError
from stackops.compat import frameworks, versions
from stackops.compat.facts import Facts
from stackops.compat.software import Software
from stackops.software import images, libraries, programs, recognising
from stackops.software.environments import of_environment
from stackops.software.installed import Environment
from stackops.software.process import Process
from stackops.software.programs import Setting
from stackops.software.trees import Tree
from stackops.survey import profiles, toolkits
from stackops.survey.needs import SYSTEM_FOLDERS, Searches
from stackops.survey.records import OTHER, TOOLKIT, UNREAD, Reading

#: After so many files, what is remembered of the file system is dropped, to bound the memory.
_FILES_PER_TREE = 3000
_BESIDE_A_PROGRAM = ("", "/../lib", "/../lib64")


def _uses_gpus(software: Software) -> bool:
    own = (each for each in software.frameworks if not each.cpu_only)
    return bool(any(own) or software.programs or (software.runtimes and not software.frameworks))


def _cuda(found: Sequence[Software]) -> str | None:
    """A library's name, or CuPy's, tells only the major version."""
    releases = (
        *((f.cuda, f.name not in ("cupy", "jax")) for each in found for f in each.frameworks),
        *((p.cuda, bool(p.binary.making.cuda)) for each in found for p in each.programs),
        *((series, True) for each in found for series, _ in each.runtimes),
    )
    return next(
        (cuda if exact else cuda.removesuffix(".0") for cuda, exact in releases if cuda), None
    )


def _of_software(found: Sequence[Software], path: str, kind: str) -> Reading:
    problems = (f for software in found for f in software.files if f.problem)
    # A damaged file of an environment runs nowhere, so it hides nothing.
    problems = (each for each in problems if each.unreadable or kind == "image")
    problem = next((f"{f.path} {f.problem}".removeprefix(f"{path} ") for f in problems), None)
    if used := list(filter(_uses_gpus, found)):
        return Reading(kind, _cuda(used), profiles.as_text(used, path), problem=problem)
    return Reading(UNREAD if problem else None, problem=problem)


class Inspector:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._setting = facts, Setting(facts)
        self._renew()

    def _renew(self) -> None:
        self._count, self.tree = 0, Tree()
        self._searches = Searches(self.tree, self._facts)
        self._system = replace(self._setting, listener=self._searches).system(self.tree)
        #: The linkages that lead to nothing but the system's own libraries.
        self._plain: set[object] = set()

    def _listen_to(self, path: str) -> None:
        """For a binary without CUDA. Most link nothing but the system's own libraries."""
        header = self._system.header(path)
        if header and header.linkage not in self._plain:
            process = Process(self._system, path)
            is_plain = not process.missing and all(
                each.path.startswith(SYSTEM_FOLDERS) and not self._searches.is_cudas(name)
                for name, each in process.loaded.items()
            )
            if is_plain and not (header.linkage.rpath or header.linkage.runpath):
                self._plain.add(header.linkage)

    def _binary(self, path: str) -> Reading:
        if not (binary := programs.binaries_at(self.tree, [path]).get(path)):
            return Reading()
        if binary.problem:
            # An empty or truncated file runs nowhere, so it hides nothing.
            return Reading(UNREAD, problem=binary.problem) if binary.unreadable else Reading()
        found, searches = None, self._searches
        if programs.uses_cuda(binary):
            found = programs.of_binaries(
                self._system, path, "binary", {path: binary}, self._setting
            )
        elif binary.making.needed:
            self._listen_to(path)
        self.tree.unread.clear()
        needs, watched = searches.taken(os.path.dirname(path) + each for each in _BESIDE_A_PROGRAM)
        if found:
            reading = _of_software([found], path, "binary")
        elif any(
            searches.is_cudas(name) or (places and searches.has_gpu_code(places[0]))
            for name, places in needs
        ):
            majors = (frameworks.cuda_of_library(name, self._facts) for name, _ in needs)
            reading = Reading("binary", next(filter(None, majors), None))
        else:
            needs = [need for need in needs if not need.places]
            reading = Reading(OTHER)
        return reading._replace(needs=needs, watched=watched)

    def _environment(self, path: str) -> Reading:
        tree = Tree()
        searches, environment = Searches(tree, self._facts), Environment(tree, path)
        software = of_environment(tree, path, replace(self._setting, listener=searches))
        vital = {each.name for each in software.libraries if not each.optional}
        needs, watched = searches.taken(environment.library_folders, path, vital)
        # An installer changes these, whatever it installs.
        watched += [
            *environment.site_packages,
            *(f"{path}/{e}" for e in ("bin", "lib", "conda-meta")),
        ]
        # These may be built again in place.
        watched += (each.binary.path for each in software.programs if not each.published)
        reading = _of_software([software], path, software.kind)
        return reading._replace(needs=needs if reading.profile else (), watched=watched)

    def _folder(self, path: str) -> Reading:
        tree = Tree()
        if release := toolkits.at(tree, path, self._facts):
            return Reading(TOOLKIT, release, watched=toolkits.library_folders(tree, path))
        if images.is_root(tree, path):
            found = images.software_in(Tree(path), self._setting, recognising.below)
            inside = ("usr/local", "usr/local/*", "opt", "opt/*", "*/*/lib/*/*-packages")
            watched = [each for pattern in inside for each in tree.glob(path, pattern)]
            return _of_software(found, path, "image")._replace(watched=watched)
        is_environment = recognising.is_environment(tree, path, tree.names(path))
        return self._environment(path) if is_environment else Reading()

    def _file(self, path: str) -> Reading:
        if frameworks.is_by_nvidia(path):
            release = libraries.version_of(self.tree, path, self._facts)
            return Reading(TOOLKIT, versions.series(release)) if release else Reading()
        if path.endswith(recognising.IMAGE_SUFFIXES):
            return _of_software(recognising.in_file(path, self._setting), path, "image")
        return self._binary(path)

    def read(self, path: str, is_folder: bool) -> Reading:
        self._count += 1
        if self._count > _FILES_PER_TREE:
            self._renew()
        try:
            return self._folder(path) if is_folder else self._file(path)
        except (StackopsError, OSError) as error:
            return Reading(UNREAD, problem=f"cannot be read: {error}")

    def toolkit_with(self, library: str) -> str | None:
        """The toolkit that has this library. A distribution's is known by its runtime alone."""
        above = library
        for _ in ("lib", "x86_64-linux", "targets", "the prefix"):
            above = os.path.dirname(above)
            if toolkits.at(self.tree, above, self._facts):
                return above
        return library if library.startswith(SYSTEM_FOLDERS) and "/libcudart." in library else None
