"""Publish, roll back and prune. Whenever one of these stops, a whole tree is live."""

from __future__ import annotations

import getpass
import os
import shlex
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stackops.base import files
from stackops.base.errors import StackopsError
from stackops.base.messages import refuse_all, warn
from stackops.compat.facts import Facts
from stackops.modules import generations, modulefiles, path_checks
from stackops.modules.diff import Difference, differences
from stackops.modules.entry import Entry
from stackops.modules.generations import Generation
from stackops.modules.keep import keep_builds
from stackops.modules.links import Ledger
from stackops.modules.naming import make_tree
from stackops.modules.tree import Tree, empty_tree, folders_of
from stackops.site.module_rules import Rules

#: Stands for the time before the first publish. Its tree only unloads what was loaded since.
NOTHING = 0


@dataclass(frozen=True)
class LiveGeneration:
    generation: int
    changes: list[Difference]
    #: False if that generation was live already.
    switched: bool


def _with_withdrawn_names(tree: Tree, earlier: Iterable[Tree]) -> Tree:
    """Some shell may have any earlier name loaded, and needs a file there to unload it."""
    names = dict(tree["withdrawn"])
    for each in earlier:
        names.update(each["withdrawn"])
        names.update((name, module["package"]) for name, module in each["modules"].items())
    taken = {*tree["modules"], *tree["withdrawn"]}
    folders = {folder for name in taken for folder in folders_of(name)}
    withdrawn = dict(tree["withdrawn"])
    for name in sorted(names.keys() - taken, key=lambda name: (-name.count("/"), name)):
        if name not in folders and taken.isdisjoint(folders_of(name)):
            withdrawn[name] = names[name]
            folders.update(folders_of(name))
    return {**tree, "withdrawn": dict(sorted(withdrawn.items()))}


def _warn_of_replaced_names(old: Tree, new: Tree) -> None:
    for name in old["modules"].keys() - new["modules"].keys() - new["withdrawn"].keys():
        warn(f"a new name replaces {name}, so shells that have it loaded cannot unload it")


def _new_generation(root: Path, live: int | None, apps: str, tree: Tree) -> Generation:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return Generation(max(generations.numbers(root), default=0) + 1, live, now, user, apps, tree)


def _check_apps(apps: Path) -> None:
    there = next(folder for folder in (apps, *apps.parents) if os.path.lexists(folder))
    if not there.is_dir() or not os.access(there, os.W_OK | os.X_OK):
        raise StackopsError(f"cannot make links in {apps}: {there} is not a writable directory")


def _update_links(ledger: Ledger, generation: Generation) -> None:
    try:
        ledger.update(generation.tree, Path(generation.apps))
    except (OSError, StackopsError) as error:
        raise StackopsError(
            f"generation {generation.number} is live, but some of its links are missing: {error}."
            f" Fix that, and run `stackops modules rollback {generation.number} --root"
            f" {shlex.quote(str(ledger.path.parent))}`."
        ) from None


def publish(
    entries: Sequence[Entry],
    root: Path,
    rules: Rules,
    facts: Facts,
    *,
    allow_removals: bool = False,
    apps: Path | None = None,
    load_test: bool = True,
) -> LiveGeneration:
    """Make these builds the live tree. If they are that already, only the links are repaired."""
    root = Path(os.path.abspath(root))
    path_checks.check_root(root)
    tree = make_tree(entries, rules, facts)
    if not tree["modules"]:
        raise StackopsError("none of these builds gets a module, so there is nothing to publish")
    path_checks.check_builds(tree, "nothing was published")
    with generations.locked(root):
        path_checks.warn_of_limits(tree, root)
        kept, number = generations.read_all(root), generations.live_number(root)
        live = None if number is None else kept.get(number)
        if number is not None and not live and not allow_removals:
            raise StackopsError(
                "the live generation cannot be read, so it is not known what users would lose."
                " To publish anyway, add --allow-removals."
            )
        old = live.tree if live else empty_tree()
        changes = differences(old, tree)
        if not allow_removals:
            refuse_all(
                "this publish would remove modules or builds that users can load today",
                (str(each) for each in changes if each.breaks),
                "If that is intended, add --allow-removals.",
            )
        tree = _with_withdrawn_names(tree, [old] if live else [each.tree for each in kept.values()])
        _warn_of_replaced_names(old, tree)
        place = os.path.abspath(apps or rules.apps or (live.apps if live else root / "apps"))
        _check_apps(Path(place))
        ledger, texts = Ledger(root), modulefiles.render(tree)
        stale = generations.differing(root, live.number, texts) if live else list(texts)
        trees = [tree, *(each.tree for each in kept.values())]
        if live and not stale and not changes and place == live.apps and _same_paths(old, tree):
            keep_builds(root, trees)
            _update_links(ledger, live)
            return LiveGeneration(live.number, [], switched=False)
        generation = _new_generation(root, number, place, tree)
        with generations.drafted(root, generation, texts) as draft:
            if load_test:
                from stackops.modules import trial

                trial.load_test(draft, tree, stale)
            keep_builds(root, trees)
        generations.switch(root, generation.number)
        _update_links(ledger, generation)
    return LiveGeneration(generation.number, changes, switched=True)


def _same_paths(old: Tree, new: Tree) -> bool:
    """Whether the trees agree in what no modulefile shows: the links and the hashes."""
    before, after = (
        [(c["path"], c["hash"]) for module in tree["modules"].values() for c in module["builds"]]
        for tree in (old, new)
    )
    return before == after and old["deprecated"] == new["deprecated"]


def _previous_number(root: Path) -> int:
    live = generations.read_live(root)
    if not live.previous:
        raise StackopsError(
            f"no generation came before {live.number}. To withdraw every module, run"
            f" `stackops modules rollback {NOTHING} --root {shlex.quote(str(root))}`."
        )
    return live.previous


def rollback(root: Path, to: int | None = None) -> LiveGeneration:
    """Make an earlier generation live: `to`, or the one that the live one replaced."""
    root = Path(os.path.abspath(root))
    generations.require_any(root)
    with generations.locked(root):
        wanted = _previous_number(root) if to is None else to
        kept, number = generations.read_all(root), generations.live_number(root)
        live = None if number is None else kept.get(number)
        if wanted == NOTHING and NOTHING not in generations.numbers(root):
            apps = live.apps if live else str(root / "apps")
            nothing = replace(_new_generation(root, None, apps, empty_tree()), number=NOTHING)
            with generations.drafted(root, nothing, {}):
                pass
        target = generations.read(root, wanted)
        path_checks.check_builds(target.tree, f"generation {wanted} can no longer be used")
        old, ledger = live.tree if live else empty_tree(), Ledger(root)
        tree = _with_withdrawn_names(
            target.tree, [old] if live else [each.tree for each in kept.values()]
        )
        _warn_of_replaced_names(old, tree)
        target = replace(target, tree=tree)
        generations.amend(root, target, modulefiles.render(tree))
        generations.switch(root, wanted)
        _update_links(ledger, target)
    return LiveGeneration(wanted, differences(old, tree), switched=wanted != number)


def prune(root: Path, keep: int) -> list[int]:
    """Delete all but `keep` generations: the live one, those before it, then the newest."""
    root = Path(os.path.abspath(root))
    generations.require_any(root)
    with generations.locked(root):
        readable = generations.read_all(root)
        order = [generations.read_live(root).number]
        while (before := readable[order[-1]].previous) in readable and before is not None:
            order.append(before)
        order += [number for number in reversed(generations.numbers(root)) if number not in order]
        for number in order[keep:]:
            generations.delete(root, number)
        files.flush(root / "generations")
        keep_builds(root, [readable[number].tree for number in order[:keep] if number in readable])
    return sorted(order[keep:])
