"""The options that several commands share: which stack, which nodes, which format."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from stackops.base.errors import StackopsError
from stackops.compat.facts import Facts
from stackops.compat.node import Node
from stackops.compat.stack import Stack
from stackops.report.output import FORMATS
from stackops.stack import select

_DRIVER = re.compile(r"[0-9]{2,4}(\.[0-9]{1,4}){0,2}")


def driver_version(word: str) -> str:
    """An argparse type. R535 is the branch 535."""
    version = word.strip().lstrip("Rr")
    if not _DRIVER.fullmatch(version) or int(version.partition(".")[0]) < 100:
        raise argparse.ArgumentTypeError(
            f"'{word}' is not a driver version; they look like 396.44, 535.104.05 or 580"
        )
    return version


def add_stack_options(parser: argparse.ArgumentParser, bare_toolkit: bool = True) -> None:
    section = parser.add_argument_group("stack (default: the active environment)")
    choice = section.add_mutually_exclusive_group()
    choice.add_argument("-e", "--env", metavar="NAME|DIR", help="an environment")
    choice.add_argument("--lock", metavar="FILE", help="a Spack lock")
    if bare_toolkit:
        choice.add_argument("--cuda", metavar="VERSION", help="a bare toolkit, such as 12.4")


def chosen_environment(args: argparse.Namespace) -> Stack | None:
    """The stack of -e or --lock, else of the active environment."""
    if args.env is not None:
        return select.from_environment(args.env)
    if args.lock is not None:
        return select.from_lock(args.lock)
    active = select.active_environment()
    return select.from_environment(active) if active else None


def named_stack(args: argparse.Namespace, facts: Facts) -> Stack | None:
    if args.cuda is not None:
        return select.bare_toolkit(args.cuda, facts)
    return chosen_environment(args)


def stack_on_path(nodes: Sequence[Node] = ()) -> Stack:
    """The toolkit on PATH: of the nodes where they are saved ones, else of this machine.

    With no toolkit the stack is empty, and the nodes alone count.
    """
    if nodes and all(node.origin == "saved" for node in nodes):
        found = {node.nvcc.series for node in nodes if node.nvcc}
        if len(found) == 1:
            return select.toolkit_stack(found.pop())
    else:
        from stackops.nodes.live import toolkit_on_path

        if here := toolkit_on_path():
            return select.toolkit_stack(here[0], str(here[1]))
    return Stack("driver and GPUs", ())


def chosen_stack(args: argparse.Namespace, facts: Facts) -> Stack:
    return named_stack(args, facts) or stack_on_path()


def add_node_options(parser: argparse.ArgumentParser, default: str = "this machine") -> None:
    section = parser.add_argument_group(f"nodes (default: {default})")
    section.add_argument(
        "--from",
        dest="saved",
        metavar="PATH",
        nargs="+",
        action="extend",
        help="saved output: a file, a folder, a folder of folders, or - for stdin",
    )
    section.add_argument(
        "--driver", metavar="VERSION", type=driver_version, help="a what-if: this driver"
    )
    section.add_argument(
        "--gpu",
        metavar="NAME",
        nargs="+",
        action="extend",
        help="a what-if: these GPUs, such as V100, 'gtx 780 ti' or sm_70",
    )
    section.add_argument("--site", action="store_true", help="the environment's site.yaml")


def names_nodes(args: argparse.Namespace) -> bool:
    return bool(args.saved or args.driver or args.gpu or args.site)


def _site_nodes(folder: Path | None, facts: Facts) -> list[Node]:
    from stackops.site import site_yaml

    folder = folder or select.active_environment()
    if folder is None:
        raise StackopsError("--site reads an environment's site.yaml; name one with -e")
    if not (folder / "site.yaml").exists():
        raise StackopsError(
            f"{folder} has no site.yaml; give the nodes with --from, or with --driver and --gpu"
        )
    return site_yaml.site_nodes(site_yaml.read_site(folder / "site.yaml"), facts)


def _what_if(driver: str | None, words: Sequence[str], facts: Facts) -> Node:
    from stackops.site.site_yaml import named_gpu

    try:
        gpus = tuple(named_gpu(word, facts) for word in words)
    except StackopsError as error:
        try:  # a name of several words, typed without quotes
            gpus = (named_gpu(" ".join(words), facts),)
        except StackopsError:
            raise error from None
    return Node("what-if", origin="what-if", driver=driver, gpus=gpus)


def _placed(nodes: list[Node], folder: Path | None) -> list[Node]:
    if not (folder and (folder / "site.yaml").exists()):
        return nodes
    from stackops.site import site_yaml

    return site_yaml.with_site(nodes, site_yaml.read_site(folder / "site.yaml"))


def saved_nodes(paths: list[str], facts: Facts, folder: Path | None) -> list[Node]:
    from stackops.nodes.saved import read_nodes

    return _placed(read_nodes(paths, facts), folder)


def nodes_for(
    args: argparse.Namespace, facts: Facts, folder: Path | None, default_site: bool = False
) -> list[Node]:
    """The nodes that the options name. `folder` is the environment with their site.yaml."""
    what_if = bool(args.driver or args.gpu)
    if bool(args.saved) + what_if + args.site > 1:
        raise StackopsError("choose the nodes in one way: --from, --site, or --driver and --gpu")
    if args.saved:
        return saved_nodes(args.saved, facts, folder)
    if what_if:
        return [_what_if(args.driver, args.gpu or (), facts)]
    if args.site or default_site:
        return _site_nodes(folder, facts)
    from stackops.nodes.live import this_node

    return _placed([this_node(facts)], folder)


def chosen_nodes(
    args: argparse.Namespace, facts: Facts, stack: Stack | None, default_site: bool = False
) -> list[Node]:
    return nodes_for(args, facts, stack.folder if stack else None, default_site)


def add_format_option(parser: argparse.ArgumentParser, formats: Sequence[str] = FORMATS) -> None:
    parser.add_argument("--format", choices=formats, default="text", help="default: text")
