"""Which libraries a process would load. It follows the order of glibc's loader."""

from __future__ import annotations

import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from stackops.binaries import elf, ld_cache
from stackops.binaries.loader import DRIVER_LIBRARIES
from stackops.binaries.span import Damaged, Span
from stackops.software.trees import Tree

_DEFAULT_FOLDERS = (
    "/lib/{}-linux-gnu",
    "/usr/lib/{}-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
)


class Header(NamedTuple):
    linkage: elf.Linkage = elf.Linkage()
    soname: str | None = None
    cpu: str | None = None


class Loaded(NamedTuple):
    path: str
    header: Header = Header()
    #: What links it. A library that is opened by name inherits only the program's RPATH.
    by: Loaded | None = None

    def folders(self, listed: Sequence[str]) -> list[str]:
        origin = posixpath.dirname(self.path)
        expanded = (re.sub(r"\$ORIGIN|\$\{ORIGIN\}", lambda _: origin, each) for each in listed)
        return [each for each in expanded if each.startswith("/")]


#: Is told of each library that is looked for, with the paths that are tried, in their order.
Listener = Callable[[str, list[str]], None]


class System:
    """What all processes in one tree share. `assumed` spares the reading of some files."""

    def __init__(
        self,
        tree: Tree,
        library_path: Sequence[str],
        preloads: Sequence[str] = (),
        assumed: Callable[[str], Header | None] = lambda _: None,
        listener: Listener | None = None,
    ) -> None:
        self.tree, self.library_path, self.preloads = tree, library_path, preloads
        self._assumed, self.listener = assumed, listener
        self.header: Callable[[str], Header | None] = cache(self._header)

    @cached_property
    def cached(self) -> dict[str, list[str]]:
        return ld_cache.libraries_in(self.tree.data([ld_cache.PATH]).get(ld_cache.PATH, b""))

    def _header(self, path: str) -> Header | None:
        """None if the loader could not load it."""
        if not self.tree.is_file(path):
            return None
        if known := self._assumed(path):
            return known
        for _, span in self.tree.contents([path]):
            try:
                if not isinstance(span, Span):
                    raise span
                if elf.is_elf(span):
                    file = elf.Elf(span)
                    return Header(file.linkage(), file.soname, file.cpu)
            except (Damaged, OSError) as error:
                self.tree.unread[path] = error
        return None


class Process:
    def __init__(
        self, system: System, program: str | None, is_vital: Callable[[str], bool] = bool
    ) -> None:
        """A program that is None, or no ELF file, needs nothing and has no RPATH.

        A library that is not vital may be missing only here, and so it stops no `open`.
        """
        self.system, self._is_vital = system, is_vital
        #: By each name under which it is known.
        self.loaded: dict[str, Loaded] = {}
        #: Each library that was not found, with what needs it.
        self.missing: dict[str, Loaded] = {}
        real = system.tree.real(program) if program else None
        self.main = Loaded(real or "", (real and system.header(real)) or Header())
        self._cpu = self.main.header.cpu
        first = (self._take(name, self.main) for name in system.preloads)
        self._with_dependencies([self.main, *filter(None, first)])

    def _candidates(self, name: str, by: Loaded) -> Iterator[str]:
        if "/" in name:
            yield from by.folders([name])
            return
        folders: list[str] = []
        above: Loaded | None = None if by.header.linkage.runpath else by
        while above:
            _, rpath, runpath = above.header.linkage
            folders += () if runpath else above.folders(rpath)
            above = above.by
        folders += [*self.system.library_path, *by.folders(by.header.linkage.runpath)]
        yield from (posixpath.join(folder, name) for folder in folders)
        yield from self.system.cached.get(name, ())
        yield from (f"{each.format(self._cpu or 'x86_64')}/{name}" for each in _DEFAULT_FOLDERS)

    def _take(self, name: str, by: Loaded, by_name: bool = False) -> Loaded | None:
        """The library, if it is new to the process."""
        if name in self.loaded or name.startswith(DRIVER_LIBRARIES):
            return None
        if self.system.listener:
            self.system.listener(name, list(self._candidates(name, by)))
        for path in self._candidates(name, by):
            header = self.system.header(path)
            if header and (not header.cpu or not self._cpu or header.cpu == self._cpu):
                real, self._cpu = str(self.system.tree.real(path)), self._cpu or header.cpu
                is_new = real not in self.loaded
                self.loaded[name] = self.loaded.setdefault(
                    real, Loaded(path, header, self.main if by_name else by)
                )
                self.loaded.setdefault(header.soname or name, self.loaded[name])
                self.missing.pop(header.soname or name, None)
                return self.loaded[name] if is_new else None
        self.missing.setdefault(name, by)
        return None

    def _with_dependencies(self, first: Sequence[Loaded]) -> None:
        waiting = deque(first)
        while waiting:
            user = waiting.popleft()
            waiting += filter(None, (self._take(name, user) for name in user.header.linkage.needed))

    def open(self, name: str, by: Loaded | None = None) -> dict[str, Loaded]:
        """As dlopen, which loads all or nothing. It returns the vital libraries that it lacks."""
        before, missed = dict(self.loaded), self.missing
        self.missing = {}
        self._with_dependencies(list(filter(None, [self._take(name, by or self.main, True)])))
        lacking = {name: user for name, user in self.missing.items() if self._is_vital(name)}
        self.missing = missed if lacking else {**self.missing, **missed}
        self.loaded = before if lacking else self.loaded
        return lacking
