"""Which libraries an item gets from outside itself, and where the loader looks for them."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from functools import cache

from stackops.binaries import elf, ld_cache
from stackops.binaries.gpu_code import SECTIONS
from stackops.binaries.span import Damaged, Span
from stackops.compat.facts import Facts
from stackops.software.programs import is_cudas
from stackops.software.trees import Tree
from stackops.survey.records import Need

SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")


class Searches:
    """Listens to the model of the loader."""

    def __init__(self, tree: Tree, facts: Facts) -> None:
        self._tree = tree
        self._heard: list[tuple[str, list[str]]] = []
        self.is_cudas = cache(lambda name: is_cudas(name, facts))
        self.has_gpu_code = cache(self._has_gpu_code)
        self._file = cache(lambda path: tree.real(path) if tree.is_file(path) else None)

    def __call__(self, name: str, paths: list[str]) -> None:
        self._heard.append((name, paths))

    def _has_gpu_code(self, path: str) -> bool:
        for _, span in self._tree.contents([path]):
            try:
                return isinstance(span, Span) and any(elf.Elf(span).contents(*SECTIONS))
            except Damaged:
                break
        return False

    def taken(
        self, own_folders: Iterable[str], inside: str = "", vital: Collection[str] | None = None
    ) -> tuple[list[Need], list[str]]:
        """The needs since the last call, and the paths whose change would change them.

        A copy in `own_folders` counts as found, since wrappers and packages load such copies.
        What is found below `inside` is no need. Of the CUDA libraries that are not found, only
        the `vital` ones are.
        """
        heard, self._heard, own = self._heard, [], list(own_folders)
        needs, watched = dict[Need, None](), dict[str, None]()
        for name, paths in heard:
            found = [*filter(None, map(self._file, paths))]
            is_cuda = self.is_cudas(name)
            if found and not is_cuda and found[0].startswith(SYSTEM_FOLDERS):
                continue
            found += filter(None, (self._file(f"{folder}/{name}") for folder in own))
            if inside and any(path.startswith(f"{inside}/") for path in found):
                continue
            if found or vital is None or name in vital or not is_cuda:
                needs[Need(os.path.basename(name), tuple(dict.fromkeys(found)))] = None
                others = (path for path in paths if not path.startswith(SYSTEM_FOLDERS))
                watched.update(dict.fromkeys(map(os.path.dirname, others)))
                watched.update(dict.fromkeys([ld_cache.PATH] * is_cuda))
        return list(needs), list(watched)
