"""What a change of the stack means for the names that users load."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from stackops.compat.build import Build
from stackops.modules.naming import outline
from stackops.modules.remembered import Published
from stackops.modules.tree import Tree
from stackops.plan.plan import ModuleChanges


def _toolkits(tree: Tree) -> dict[str, set[str]]:
    return {
        name: {cuda for choice in module["builds"] for cuda in choice["cuda"] or [""]}
        for name, module in tree["modules"].items()
    }


def module_changes(
    before: Sequence[Build], after: Sequence[Build], published: Published, defaults: Sequence[str]
) -> ModuleChanges:
    """Where nothing is published yet, users are taken to have the modules of `before`."""
    was = published.with_defaults(outline(before, published.rules))
    published = replace(published, tree=was, pinned=published.rules.defaults)
    will = published.with_defaults(outline(after, published.rules), defaults)
    old, new = _toolkits(was), _toolkits(will)
    return ModuleChanges(
        gained=[name for name in new if name not in old],
        lost=[name for name in old if name not in new],
        extended=[name for name in new if name in old and new[name] - old[name]],
        narrowed=[name for name in new if name in old and old[name] - new[name]],
        defaults=[
            {"name": short, "before": name, "after": will["defaults"][short]}
            for short, name in was["defaults"].items()
            if will["defaults"].get(short, name) != name
        ],
    )
