"""Which sources an install of a stack needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stackops.compat import versions
from stackops.compat.build import Build
from stackops.compat.stack import Stack
from stackops.sources import catalog
from stackops.sources.catalog import Catalog, Row
from stackops.sources.record import Source
from stackops.spack_adapter import process


@dataclass
class Needs:
    #: Each source once, with the builds that are made from it.
    sources: dict[Source, list[Build]] = field(default_factory=dict)
    #: Builds whose recipe could not be read, so that their sources are not known.
    unknown: list[Build] = field(default_factory=list)
    #: The mirrors and the download cache that Spack looks in; unknown without Spack.
    folders: list[Path] = field(default_factory=list)


def _in_ranges(version: str, ranges: str) -> bool:
    """Spack's lists of versions: `9.0:9.1,=10.0.130,12`."""

    def inside(part: str) -> bool:
        if part.startswith("="):
            return version == part[1:]
        low, colon, high = part.partition(":")
        if not colon:
            return versions.within(version, low)
        return (not low or versions.at_least(version, low)) and (
            not high or versions.at_most(version, high)
        )

    return any(map(inside, ranges.split(",")))


def _targets(target: str, ranges: str) -> bool:
    """Spack's lists of CPUs: `x86_64:,ppc64le`."""
    from archspec.cpu import TARGETS

    def inside(part: str) -> bool:
        low, colon, high = part.partition(":")
        if not colon or target not in TARGETS:
            return target == low
        cpu = TARGETS[target]
        return (not low or cpu >= TARGETS[low]) and (not high or cpu <= TARGETS[high])

    return any(map(inside, ranges.split(",")))


def _below(build: Build, by_hash: Mapping[str, Build]) -> set[tuple[str, str]]:
    """The names and versions of its compiler and of all that it depends on."""
    reached = list(build.depends)
    for dependency in reached:
        reached += [more for more in by_hash[dependency].depends if more not in reached]
    found = {(by_hash[dependency].name, by_hash[dependency].version) for dependency in reached}
    name, _, version = (build.compiler or "").partition("@")
    return found | {(name, version), *([("cuda", build.cuda)] if build.cuda else [])}


def _applies(when: Row, build: Build, by_hash: Mapping[str, Build]) -> bool:
    for name, wanted in when.get("variants", {}).items():
        value = build.variants.get(name, ())
        if not set(wanted) <= ({*value} if isinstance(value, tuple) else {str(value)}):
            return False
    for name, values in when.get("unless", {}).items():
        if set(values) & set(build.values(name)):
            return False
    for name, ranges in when.get("dependencies", {}).items():
        if not any(n == name and _in_ranges(v, ranges) for n, v in _below(build, by_hash)):
            return False
    if "target" in when and build.target and not _targets(build.target, when["target"]):
        return False
    return bool(when.get("platform", "linux") == "linux")


def _recipe(build: Build) -> str:
    return f"{build.namespace or 'builtin'}.{build.name}@{build.version}"


def _built_from_source(stack: Stack) -> list[Build]:
    # A compiler's runtime is copied from the compiler, and has whatever version that has.
    return [
        build
        for build in stack.builds
        if not build.external
        and build.name not in ("gcc-runtime", "compiler-wrapper")
        and "dev_path" not in build.variants
    ]


def spack_environment(stack: Stack) -> Path | None:
    """The folder to give Spack, so that the stack's own repositories and mirrors count."""
    return stack.folder if stack.folder and (stack.folder / "spack.yaml").is_file() else None


def match(stack: Stack, recipes: Catalog) -> Needs:
    by_hash = {build.hash: build for build in stack.builds}
    needs = Needs(folders=[Path(folder) for folder in recipes.places.folders])
    first: dict[object, Source] = {}
    for build in sorted(_built_from_source(stack), key=lambda b: (b.name, versions.key(b.version))):
        foreign = (
            recipes.machine and build.target and not _targets(build.target, f"{recipes.machine}:")
        )
        if foreign or _recipe(build) not in recipes.recipes:
            needs.unknown.append(build)
            continue
        for source, when in recipes.downloads(_recipe(build)):
            if _applies(when, build, by_hash):
                shared = first.setdefault(source.path or source, source)
                needs.sources.setdefault(shared, []).append(build)
    return needs


def needs_of(stack: Stack) -> Needs:
    """Ask the recipes themselves where there is a Spack, else their saved answer."""
    wanted = sorted({_recipe(build) for build in _built_from_source(stack)})
    if wanted and process.find_spack():
        return match(stack, catalog.from_spack(wanted, spack_environment(stack)))
    return match(stack, catalog.saved())
