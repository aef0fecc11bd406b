"""The installed files of a stack on this machine: what they hold, and what is wrong with them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from stackops.binaries.installation import read_contents
from stackops.binaries.loader import Loader
from stackops.binaries.prefix_files import Linked
from stackops.compat.build import Build
from stackops.compat.contents import Contents, MissingLibrary
from stackops.compat.file_rules import judge_files
from stackops.compat.finding import Finding
from stackops.compat.stack import Stack

if TYPE_CHECKING:
    from stackops.stack.run_environment import RunEnvironments

# Within a guard's time limit.
_SPACK_SECONDS = 12


class _LibraryCheck:
    """Looks where the build's module lets the loader look.

    Most builds find everything by their run path. The module rules are read, and Spack is asked
    for the recipes' variables, only while something is still missing.
    """

    def __init__(self, stack: Stack) -> None:
        self._stack, self._loader = stack, Loader()

    @cached_property
    def _environments(self) -> RunEnvironments:
        from stackops.site.module_rules import load_rules
        from stackops.stack.run_environment import RunEnvironments

        return RunEnvironments(self._stack, load_rules(), _SPACK_SECONDS)

    def missing(self, build: Build, files: Sequence[Linked]) -> list[MissingLibrary]:
        def under(variables: Mapping[str, str]) -> dict[str, list[str]]:
            return self._loader.missing(files, variables.get("LD_LIBRARY_PATH", ""))

        by_rules = under(os.environ) and under(self._environments.without_recipes(build))
        certain = by_rules and under(self._environments.of(build))
        users = by_rules if by_rules and self._environments.recipes is None else certain
        return [
            MissingLibrary(name, [os.path.relpath(p, build.prefix) for p in paths], name in certain)
            for name, paths in sorted(users.items())
        ]


def check_files(
    stack: Stack, gpu_code: bool = True, for_other_nodes: bool = False
) -> tuple[dict[str, Contents], list[Finding]]:
    """Other nodes share Spack's store, but may have other system libraries and externals."""
    builds = [build for build in stack.runtime if not (for_other_nodes and build.external)]
    find_missing = None if for_other_nodes else _LibraryCheck(stack).missing
    contents = read_contents(stack, builds, gpu_code, find_missing)
    return contents, judge_files(stack, builds, contents)
