"""Whether an item still finds its libraries after a change."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from stackops.compat import frameworks, versions
from stackops.compat.facts import Facts
from stackops.impact.change import Change
from stackops.impact.loading import Loading
from stackops.software.programs import is_cudas
from stackops.survey.records import Module, Need, needs_from
from stackops.survey.site import Site


class Loss(NamedTuple):
    library: str
    #: The module or the toolkit that gives it now.
    source: str
    #: The file that a run path or the loader's cache leads to, if no module is needed now.
    path: str = ""
    #: The short name whose default moves, and the module that it will give.
    move: tuple[str, str] | None = None
    #: A module that has the library afterwards.
    instead: str = ""
    #: If the library is still found: the older release that it then comes from.
    older: str = ""


class Links(NamedTuple):
    #: A CUDA library that it needs is not to be had, even before the change.
    is_broken: bool = False
    loss: Loss | None = None
    #: The items that it loads as libraries.
    items: tuple[str, ...] = ()


class Linking:
    def __init__(self, site: Site, change: Change, loading: Loading, facts: Facts) -> None:
        self._site, self._change, self._loading, self._facts = site, change, loading, facts
        modules = [each for each in site.modules if not each.problem]
        toolkits = [each for each in modules if each.toolkit]
        planned = [each for each in change.defaults.values() if each.toolkit and not each.tree]
        self._toolkit_of = {f: each for each in (*toolkits, *planned) for f in each.folders}
        self._toolkits, self._planned = toolkits, planned
        self._offering: dict[str, list[Module]] = {}
        for each in (each for each in modules if not each.toolkit):
            for folder in each.folders:
                self._offering.setdefault(folder, []).append(each)
        self._knows_toolkits = bool(toolkits)
        self._is_cudas = cache(lambda name: is_cudas(name, facts))
        self._providers = cache(self._find_providers)
        self._without_module = cache(self._loss_without_module)
        self.of = cache(self._of)

    def _is_of_release(self, name: str, release: str) -> bool:
        """For a toolkit whose files were not seen."""
        if versions.major(release) >= 11:
            return name == frameworks.soname_for(name.partition(".so")[0], release, self._facts)
        number, series = name.partition(".so.")[2], versions.series(release)
        is_toolkits = "sonames" in (frameworks.library_row(name, self._facts) or {})
        return is_toolkits and (number == series or (number == "10" and series in ("10.1", "10.2")))

    def _found(self, name: str, folders: Sequence[str]) -> str | None:
        files = self._site.library(name)
        for folder in folders:
            if folder in files:
                return files[folder]
            toolkit = self._toolkit_of.get(folder)
            is_unseen = toolkit and toolkit.files_read is None
            if toolkit and is_unseen and self._is_of_release(name, toolkit.toolkit):
                return f"{folder}/{name}"
        return None

    def _find_providers(self, name: str) -> list[Module]:
        """The toolkits that have a library, else the other modules. The newest comes first.

        An application that bundles it is no way out for those who lose their toolkit.
        """
        toolkits = [
            m for m in (*self._toolkits, *self._planned) if self._found(name, m.library_path)
        ]
        others = [m for folder in self._site.library(name) for m in self._offering.get(folder, ())]
        return sorted(
            toolkits or others, key=lambda m: versions.key(m.toolkit or m.name), reverse=True
        )

    def _staying(self, name: str) -> str:
        return next((m.name for m in self._providers(name) if self._loading.stays(m)), "")

    def _on_disk(self, name: str) -> list[str]:
        toolkits = self._site.toolkits.values()
        return [each.path for each in toolkits if self._is_of_release(name, each.cuda or "0")]

    def _loss_without_module(self, name: str) -> Loss | None:
        """For a library that the user must provide, through a module of their own choice."""
        change, providers = self._change, [m for m in self._providers(name) if m.tree]
        if not providers:
            gone = [change.gone(each) for each in self._on_disk(name)]
            return Loss(name, str(gone[0])) if gone and all(gone) else None
        if not (instead := self._staying(name)):
            return Loss(name, providers[0].name)
        for old, word in ((m, w) for m in providers for w in m.default_of if "/" not in w):
            is_removed = old.file in change.removed
            new = change.successor(word, old.tree) if is_removed else change.defaults.get(word)
            if new and not self._found(name, new.library_path):
                return Loss(name, old.name, move=(word, new.name), instead=instead)
        return None

    def _release_at(self, path: str) -> str:
        own = (m for m in self._toolkit_of.values() if path.startswith(f"{m.prefix}/"))
        return next((each.toolkit for each in own), "")

    def _loss(self, need: Need, was: str, after: Sequence[str], cuda: str | None) -> Loss | None:
        name, gone = need.name, self._change.gone
        now = next((each for each in need.places if not gone(each)), None)
        now = now or self._found(name, [each for each in after if not gone(each)])
        if not now:
            path = was if need.places else ""
            return Loss(name, gone(was) or os.path.dirname(was), path, instead=self._staying(name))
        if now != was and cuda and (new := self._release_at(now)):
            had_enough = versions.at_least(self._release_at(was) or "0", cuda)
            if had_enough and not versions.at_least(new, cuda):
                return Loss(name, gone(was) or os.path.dirname(was), older=new)
        return None

    def _steps(
        self,
        text: str,
        cuda: str | None,
        paths: tuple[Sequence[str], Sequence[str]],
        seen: set[str],
    ) -> Iterator[Links]:
        for need in (each for each in needs_from(text) if each.name not in seen):
            seen.add(need.name)
            was = need.places[0] if need.places else self._found(need.name, paths[0])
            if was:
                loss = None if self._change.is_empty else self._loss(need, was, paths[1], cuda)
            else:
                loss, providers = self._without_module(need.name), self._providers(need.name)
                is_cuda = self._knows_toolkits and self._is_cudas(need.name)
                if is_cuda and not any(m.tree for m in providers) and not self._on_disk(need.name):
                    yield Links(is_broken=True)
                # Of several modules that have the library, the user's is not known.
                if len(providers) == 1 and not providers[0].toolkit:
                    (module,) = providers
                    was = self._found(need.name, module.library_path)
                    after = self._loading.fate(module).library_path(module)
                    paths = (*paths[0], *module.library_path), (*paths[1], *after)
            item = self._site.items.get(was or "")
            yield Links(False, loss, (item.path,) if item else ())
            if item and not need.places:
                yield from self._steps(item.needs, item.cuda, paths, seen)

    def _of(
        self,
        needs: str,
        cuda: str | None,
        before: tuple[str, ...] = (),
        after: tuple[str, ...] = (),
    ) -> Links:
        """`before` and `after` are the library paths that the item's own module gives it."""
        steps = list(self._steps(needs, cuda, (before, after), set()))
        losses = (each.loss for each in steps if each.loss)
        return Links(
            any(each.is_broken for each in steps),
            min(losses, key=lambda each: (bool(each.older), bool(each.move)), default=None),
            tuple(path for each in steps for path in each.items),
        )

    def provided_by(self, names: Collection[str]) -> bool:
        """Whether a module would give one of these names a library that uses a GPU."""
        return any(
            p in self._site.items for name in names for p in self._site.library(name).values()
        )
