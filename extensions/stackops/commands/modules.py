"""Publish builds as modules for Environment Modules and Lmod, in generations that roll back.

The loaded CUDA picks the build of MPI, cuDNN and NCCL. Put ROOT/current on MODULEPATH.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stackops.base.errors import StackopsError, printable
from stackops.modules import generations, listing, sources
from stackops.site.module_rules import load_rules

if TYPE_CHECKING:
    from stackops.modules.diff import Difference

EXAMPLE = "  stackops modules publish -e workstation --root /apps/modules"
JSON_SCHEMA = 1


def _count(word: str) -> int:
    if not word.isascii() or not word.isdigit() or len(word) > 9:
        raise argparse.ArgumentTypeError(f"'{word}' is not a whole number")
    return int(word)


def _path(word: str) -> Path:
    if not word:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(word)


def add_source_options(parser: argparse.ArgumentParser, locks: bool) -> None:
    group = parser.add_argument_group("builds (any number; default: the active environment)")
    many: dict[str, Any] = {"action": "append", "default": []}
    group.add_argument("-e", "--env", metavar="NAME|DIR", help="an environment", **many)
    group.add_argument("--manifest", metavar="FILE", type=_path, help="a manifest", **many)
    if locks:
        group.add_argument("--lock", metavar="FILE", type=_path, help="a Spack lock", **many)
    else:
        parser.set_defaults(lock=[])
    group.add_argument("--rules", metavar="FILE", type=_path, help="further naming rules")


def chosen_sources(args: argparse.Namespace) -> sources.Sources:
    return sources.Sources(args.env, args.lock, args.manifest, load_rules(args.rules))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def action(
        job: Callable[[argparse.Namespace], None], example: str, root: bool | None = True
    ) -> argparse.ArgumentParser:
        name, summary = job.__name__.lstrip("_"), job.__doc__ or ""
        added = actions.add_parser(
            name,
            help=summary[0].lower() + summary.splitlines()[0][1:].rstrip("."),
            description=summary.replace("\n    ", "\n"),
            epilog=f"example:\n  stackops modules {name} {example}",
        )
        added.set_defaults(job=job)
        if root is not None:
            about = "the folder of the generations"
            added.add_argument("--root", metavar="DIR", type=_path, required=root, help=about)
        return added

    publish = action(_publish, "-e abci --root /apps/modules --apps /apps")
    publish.add_argument(
        "--apps",
        metavar="DIR",
        type=_path,
        help="where the documented paths go (default: as last time, at first ROOT/apps)",
    )
    publish.add_argument(
        "--allow-removals", action="store_true", help="go on though users lose a name or a build"
    )
    publish.add_argument("--no-load-test", action="store_true", help="skip the load test")
    names = action(_list, "-e abci", root=False)
    diff = action(_diff, "-e abci --root /apps/modules")
    diff.add_argument(
        "generations",
        metavar="GENERATION",
        type=_count,
        nargs="*",
        help="one: compare the live tree with it; two: compare them",
    )
    rollback = action(_rollback, "--root /apps/modules")
    rollback.add_argument("generation", metavar="GENERATION", type=_count, nargs="?")
    history = action(_history, "--root /apps/modules")
    prune = action(_prune, "--root /apps/modules --keep 5")
    prune.add_argument(
        "--keep", metavar="N", type=_count, default=5, help="how many stay (default: 5)"
    )
    manifest = action(_manifest, "-e abci > abci-manifest.yaml", root=None)
    shell = action(_env, "--root /apps/modules cuda openmpi")
    shell.add_argument("names", metavar="NAME", nargs="+", help="modules, in the order of loading")
    for each in (publish, names, diff, manifest):
        add_source_options(each, locks=each in (names, diff))
    for each in (publish, diff, manifest):
        each.add_argument(
            "--installed-only", action="store_true", help="leave out builds that are not installed"
        )
    for each in (names, diff, history):
        each.add_argument("--format", choices=("text", "json"), default="text")


def _show(text: str) -> None:
    sys.stdout.write(printable(text))


def _show_json(**fields: object) -> None:
    print(json.dumps({"schema": JSON_SCHEMA, **fields}, indent=1))


def _show_changes(changes: Sequence[Difference]) -> None:
    _show("".join(f"{change}\n" for change in changes))


def _publish(args: argparse.Namespace) -> None:
    """Write a new generation, test it, and make it live in one step."""
    from stackops.modules import publishing

    chosen = chosen_sources(args)
    outcome = publishing.publish(
        chosen.installed(args.installed_only),
        args.root,
        args.allow_removals,
        rules=chosen.rules,
        apps=args.apps,
        load_test=not args.no_load_test,
    )
    _show_changes(outcome.changes)
    if outcome.switched:
        _show(f"Generation {outcome.generation} is live in {args.root.absolute() / 'current'}\n")
    else:
        _show(f"Nothing changes: generation {outcome.generation} stays live\n")


def _list(args: argparse.Namespace) -> None:
    """Show the names and their builds, from a lock, a manifest or the live tree."""
    tree = chosen_sources(args).shown_tree(args.root)
    if args.format == "json":
        _show_json(modules=listing.names_json(tree))
    else:
        _show(listing.names_text(tree))


def _diff(args: argparse.Namespace) -> None:
    """Show what a publish or a rollback would change for users.

    With no builds, no generation and no active environment: what the last publish changed.
    """
    from stackops.modules.diff import differences

    chosen = chosen_sources(args)
    if len(args.generations) > (0 if chosen.given else 2):
        raise StackopsError("compare with builds, or with one or two generations")
    old, new = sources.trees_to_compare(args.root, args.generations, chosen, args.installed_only)
    changes = differences(old, new)
    if args.format == "json":
        _show_json(changes=[change._asdict() for change in changes])
    elif changes:
        _show_changes(changes)
    else:
        _show("Nothing changes for users\n")


def _rollback(args: argparse.Namespace) -> None:
    """Return to the generation before, or to a named one.

    Generation 0 stands for the time before the first publish.
    """
    from stackops.modules import publishing

    outcome = publishing.rollback(args.root, args.generation)
    _show_changes(outcome.changes)
    _show(f"Generation {outcome.generation} {'is' if outcome.switched else 'stays'} live\n")


def _history(args: argparse.Namespace) -> None:
    """Show the kept generations."""
    generations.require_any(args.root)
    kept = generations.read_all(args.root)
    history = listing.history_json(kept, generations.live_number(args.root))
    if args.format == "json":
        _show_json(generations=history)
    else:
        _show(listing.history_text(history))


def _prune(args: argparse.Namespace) -> None:
    """Delete old generations, and let `spack gc` have the builds that only they used."""
    from stackops.modules import publishing

    if not args.keep:
        raise StackopsError("--keep must be 1 or more: the live generation stays")
    deleted = publishing.prune(args.root, args.keep)
    _show(f"Deleted generations: {', '.join(map(str, deleted)) or 'none'}\n")


def _manifest(args: argparse.Namespace) -> None:
    """Print an installed environment's manifest, which publishes without Spack."""
    from stackops.modules.manifest import manifest_text

    _show(manifest_text(chosen_sources(args).installed(args.installed_only)))


def _env(args: argparse.Namespace) -> None:
    """Print sh code that sets what loading would, where there is no module program."""
    from stackops.modules.shell_code import shell_code

    code = shell_code(generations.read_live(args.root).tree, args.names)
    sys.stdout.buffer.write(code.encode())


def run(args: argparse.Namespace) -> int:
    args.job(args)
    return 0
