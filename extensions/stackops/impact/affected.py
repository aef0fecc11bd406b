"""List what a change breaks, with the owner and the users of each."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from stackops.compat import impact_rules
from stackops.compat.facts import Facts
from stackops.compat.finding import WORST_FIRST, Finding
from stackops.impact.change import Change
from stackops.impact.linking import Linking, Links, Loss
from stackops.impact.loading import Fate, Loading
from stackops.impact.running import Running
from stackops.impact.users import NO_USAGE, Usage, Users, summed
from stackops.survey.records import LACKS, Module, needs_from
from stackops.survey.site import Item, Site, Use


class Affected(NamedTuple):
    #: module, binary, venv, conda, image or build.
    kind: str
    subject: str
    owner: str
    #: Items that break alike share it, so it has no subject.
    finding: Finding
    usage: Usage = NO_USAGE
    #: Of a module: its file, and the modules that users load before it.
    file: str = ""
    after: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.subject + (f" (after {', '.join(self.after)})" if self.after else "")


def most_used_first(affected: Iterable[Affected]) -> list[Affected]:
    def rank(each: Affected) -> tuple[object, ...]:
        status = WORST_FIRST.index(each.finding.status)
        return -each.usage.times, status, each.kind != "module", each.subject, each.after

    return sorted(affected, key=rank)


def _worst(findings: Iterable[Finding | None]) -> Finding | None:
    return min(filter(None, findings), key=lambda e: WORST_FIRST.index(e.status), default=None)


@cache
def _of_loss(loss: Loss) -> Finding:
    if loss.older:
        return impact_rules.older_library(loss.library, loss.older)
    if loss.move:
        return impact_rules.default_lacks(loss.library, *loss.move, loss.source, loss.instead)
    return impact_rules.library_goes(loss.library, loss.source, loss.path, loss.instead)


class Analysis:
    def __init__(self, site: Site, change: Change, running: Running, facts: Facts) -> None:
        self._site, self._change, self._running = site, change, running
        self.loading, self.users = Loading(site, change), Users(site)
        self._linking = Linking(site, change, self.loading, facts)
        self._names = {each.file: each.name for each in site.modules}
        by_folder: dict[str, list[Module]] = {}
        for module in site.modules:
            for path in () if module.toolkit else (*module.folders, *module.elsewhere):
                by_folder.setdefault(path, []).append(module)
        reaches = cache(lambda text: self._linking.provided_by([n.name for n in needs_from(text)]))
        self._items = [*site.items.values(), *(e for e in site.others() if reaches(e.needs))]
        #: The modules that put each item on a user's path, and the items of each module.
        self._offering: dict[str, list[Module]] = {}
        self._offered: dict[tuple[str, str], list[Item]] = {}
        for item in self._items if by_folder else ():
            if modules := by_folder.get(item.path) or by_folder.get(item.path.rpartition("/")[0]):
                self._offering[item.path] = modules
                for module in modules:
                    self._offered.setdefault(module.key, []).append(item)
        #: The paths of the items that could not run even before the change.
        self.broken_before: set[str] = set()
        self._of_modules: dict[tuple[str, str], Finding | None] = {}
        self._on_nodes = cache(self._fault_on_nodes)
        self._paths = cache(self._library_paths)
        self._by_key = {each.key: each for each in site.modules}

    def _library_paths(self, key: tuple[str, str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        module = self._by_key[key]
        return module.library_path, self.loading.fate(module).library_path(module)

    def _fault_on_nodes(self, profile: str | None, libraries: tuple[str, ...]) -> Finding | None:
        found = [self._running.of_profile(profile) if profile else None]
        for path in libraries:
            text = self._site.items[path].profile
            if text and (fault := self._running.of_profile(text)):
                found.append(impact_rules.of_a_part(fault, f"its library {path}"))
        return _worst(found)

    def _of_item(self, item: Item, module: Module | None) -> tuple[Finding | None, Links]:
        links = self._linking.of(
            item.needs, item.cuda, *(self._paths(module.key) if module else ())
        )
        loss, fate = links.loss, self.loading.fate(module) if module else Fate()
        if loss and fate.moves and not loss.older and not loss.move:
            lost = (m for m in fate.moves if m.new and loss.source in (m.old.name, *m.old.folders))
            if move := next(lost, None) if not loss.path else None:
                loss = loss._replace(
                    source=move.old.name, move=(move.word, move.new.name if move.new else "")
                )
        if loss and loss.move and not module:
            own = {each.user for each in self.users.of_item(item.path)} or {item.owner}
            loss = None if self.users.always_name(loss.source, own) else loss
        finding = _of_loss(loss) if loss else None
        if self._running.changes_nodes:
            finding = _worst([finding, self._on_nodes(item.profile, links.items)])
        is_dead = links.is_broken or (
            loss and item.profile and self._running.runs_nowhere(item.profile)
        )
        # What people use does run, in some way that the survey has not seen.
        if (
            finding
            and is_dead
            and not (self.users.of_item(item.path) or (module and self.users.of_module(module)))
        ):
            self.broken_before.add(item.path)
            return None, links
        return finding, links

    def _inherited(self, module: Module) -> Iterator[Finding]:
        """For a module in which nothing was seen to use a GPU."""
        for move in self.loading.fate(module).moves:
            if move.old.toolkit or move.old.default_of or not move.new:
                yield impact_rules.default_moves(
                    move.word, move.old.name, move.new and move.new.name
                )
        for other in self.loading.required_by(module) if self._running.changes_nodes else ():
            if (other.toolkit or not module.files_read) and (fault := self.of_module(other)):
                yield impact_rules.of_a_part(fault, f"it loads {other.name}")

    def _module_fault(self, module: Module) -> Finding | None:
        if module.problem:
            # If users load it, then it failed only for the survey.
            is_used = bool(self.users.of_module(module))
            if (is_used or module.is_sound) and (gone := self.loading.named_by(module)):
                removed = impact_rules.module_removed([gone.name], False)
                return removed if is_used else impact_rules.if_it_loads(removed)
            return None
        if (fate := self.loading.fate(module)).chain:
            return impact_rules.module_removed([e.name for e in fate.chain], fate.is_unreachable)
        if module.toolkit:
            return self._running.of_toolkit(module.toolkit)
        found: list[Finding] = []
        for folder in (each for each in module.folders if self._change.gone(each)):
            if not self._offered.get(module.key):
                found.append(impact_rules.folder_goes(folder, str(self._change.gone(folder))))
        items = self._offered.get(module.key, ())
        faults = [(item, self._of_item(item, module)[0]) for item in items]
        if worst := _worst(fault for _, fault in faults):
            path = next(item.path for item, fault in faults if fault is worst)
            found.append(impact_rules.of_a_part(worst, path))
        return _worst(found if items else [*found, *self._inherited(module)])

    def of_module(self, module: Module) -> Finding | None:
        if module.key not in self._of_modules:
            self._of_modules[module.key] = None  # modules may load each other
            self._of_modules[module.key] = self._module_fault(module)
        return self._of_modules[module.key]

    def _with_uses(self, module: Module) -> tuple[Finding | None, list[Use]]:
        """One that goes, or that is no longer the default, is listed only for its users."""
        change = self._change
        if module.file in change.removed:
            other = change.successor(module.name.partition("/")[0], module.tree)
            uses = self.users.of_module(module)
            return impact_rules.retired(other and other.name) if uses else None, uses
        if finding := self.of_module(module):
            return finding, self.users.of_module(module)
        for word in module.default_of:
            if (new := change.defaults.get(word, module).name) != module.name:
                uses = [
                    e._replace(times=e.unnamed) for e in self.users.of_module(module) if e.unnamed
                ]
                return impact_rules.no_longer_default(
                    word, module.name, new
                ) if uses else None, uses
        return None, []

    def _modules(self) -> Iterator[Affected]:
        alike: dict[tuple[str, str, str, Finding], tuple[Module, set[Use]]] = {}
        for module in self._site.modules:
            finding, uses = self._with_uses(module)
            if finding:
                key = module.name, module.real_file, module.with_toolkit, finding
                alike.setdefault(key, (module, set()))[1].update(uses)
        for (name, _, toolkit, finding), (module, own) in alike.items():
            after = (*module.after, *([self._names[toolkit]] if toolkit else []))
            yield Affected("module", name, module.owner, finding, summed(own), module.file, after)

    def _files(self) -> Iterator[Affected]:
        change, of_module = self._change, cache(lambda key: self.users.of_module(self._by_key[key]))
        for item in self._items:
            if change.folders and (
                item.path in change.folders or change.gone(item.path.rpartition("/")[0])
            ):
                continue
            modules = self._offering.get(item.path)
            if modules:
                finding = _worst(self._of_item(item, each)[0] for each in modules)
            else:
                finding = self._of_item(item, None)[0]
            if finding:
                uses = self.users.of_item(item.path)
                # XALT's record of a run names its modules too, so the two are not added up.
                uses = uses or [use for each in modules or () for use in of_module(each.key)]
                kind = "binary" if item.kind == "other" else item.kind
                yield Affected(
                    kind, item.path, item.owner, finding, summed(uses) if uses else NO_USAGE
                )

    def _seen_running(self) -> Iterator[Affected]:
        """The programs that lie outside the survey."""
        for path, uses in self.users.unsurveyed.items() if self._change.folders else ():
            gone = {
                use: (library, what)
                for use in uses
                for library in use.detail.split(":")
                if (what := self._change.gone(library))
            }
            if gone and not self._change.gone(path):
                library, what = gone[max(gone, key=lambda use: use.last)]
                finding = impact_rules.ran_with(os.path.basename(library), what)
                yield Affected("binary", path, "", finding, summed(gone))

    def affected(self) -> list[Affected]:
        return most_used_first([*self._modules(), *self._files(), *self._seen_running()])

    def doubtful(self) -> list[str]:
        """The modules that failed in the survey, and that would break if they load for users."""
        return [
            each.name
            for each in self._site.modules
            if each.problem
            and not each.problem.startswith(LACKS)
            and not self.of_module(each)
            and each.file not in self._change.removed
            and self.loading.named_by(each)
        ]

    def unchecked(self) -> list[str]:
        """The modules with CUDA whose own files would tell whether they run on other nodes."""
        toolkits = {each.file for each in self._site.modules if each.toolkit}
        return [
            each.name
            for each in (self._site.modules if self._running.changes_nodes else ())
            if each.files_read is None
            and not toolkits.isdisjoint(each.loaded)
            and not each.toolkit
            and not ((fault := self.of_module(each)) and fault.status == "fail")
        ]
