"""Would the dynamic loader find the libraries that a file needs?"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cached_property

from stackops.binaries.prefix_files import Linked, library_folders

# These come with the driver, so the node's own findings cover them.
_DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-", "libnvcuvid.so")
_CACHE = "/etc/ld.so.cache"


class Loader:
    """This machine's loader. Each directory is listed once."""

    def __init__(self) -> None:
        self._listings: dict[str, frozenset[str]] = {}
        self._defaults = [*library_folders("/usr"), *library_folders("/")]

    def _has(self, folder: str, name: str) -> bool:
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset(os.listdir(folder))
            except OSError:
                self._listings[folder] = frozenset()
        return name in self._listings[folder] and os.path.exists(os.path.join(folder, name))

    @cached_property
    def _cached_folders(self) -> set[str]:
        """The directories of the loader's cache, whose paths are plain strings in every format."""
        try:
            with open(_CACHE, "rb") as cache:
                paths = re.findall(rb"/[^\0]+\.so[^\0/]*(?=\0)", cache.read())
        except OSError:
            return set()
        return {os.path.dirname(os.fsdecode(path)) for path in paths}

    def _finds(self, name: str, folders: Sequence[str]) -> bool:
        if "/" in name:
            return os.path.exists(name)
        return any(self._has(folder, name) for folder in folders) or any(
            self._has(folder, name) for folder in self._cached_folders
        )

    def missing(self, files: Sequence[Linked], library_path: str) -> dict[str, list[str]]:
        """The libraries that one build's files would not find, each with the files that need it."""
        # A plug-in finds what its program has loaded already, and uses that program's RPATH.
        own = {os.path.basename(file.path) for file in files}
        with_rpath = (file for file in files if not file.linkage.runpath)
        inherited = dict.fromkeys(d for f in with_rpath for d in _expanded(f, f.linkage.rpath))
        shared = [*filter(None, library_path.split(":")), *self._defaults]
        users: dict[str, list[str]] = {}
        for file in files:
            needed, rpath, runpath = file.linkage
            folders = [*_expanded(file, runpath or rpath), *shared]
            folders += inherited if not runpath and ".so" in os.path.basename(file.path) else ()
            for name in (name for name in needed if name not in own):
                if not name.startswith(_DRIVER_LIBRARIES) and not self._finds(name, folders):
                    users.setdefault(name, []).append(file.path)
        return users


def _expanded(file: Linked, folders: Sequence[str]) -> list[str]:
    origin = os.path.dirname(file.path)
    return [each.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for each in folders]
