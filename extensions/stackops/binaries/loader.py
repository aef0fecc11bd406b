"""Would the dynamic loader find the libraries that a file needs?"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from stackops.binaries import ld_cache
from stackops.binaries.prefix_files import Linked, library_folders

# These come with the driver, so the node's own findings cover them.
DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-", "libnvcuvid.so")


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
    def _cached(self) -> dict[str, list[str]]:
        return (
            ld_cache.libraries_in(Path(ld_cache.PATH).read_bytes())
            if os.access(ld_cache.PATH, os.R_OK)
            else {}
        )

    def _finds(self, name: str, folders: Sequence[str]) -> bool:
        if "/" in name:
            return os.path.exists(name)
        in_cache = any(map(os.path.exists, self._cached.get(name, ())))
        return in_cache or any(self._has(folder, name) for folder in folders)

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
                if not name.startswith(DRIVER_LIBRARIES) and not self._finds(name, folders):
                    users.setdefault(name, []).append(file.path)
        return users


def _expanded(file: Linked, folders: Sequence[str]) -> list[str]:
    origin = os.path.dirname(file.path)
    return [each.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for each in folders]
