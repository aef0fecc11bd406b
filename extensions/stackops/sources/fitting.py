"""Fit `workstation`, `facility` or a copy of one to this machine and to the sources it can get."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from stackops.base import files
from stackops.compat import versions
from stackops.compat.build import Build
from stackops.compat.roles import TOOLKIT
from stackops.compat.stack import Stack
from stackops.sources import catalog
from stackops.sources.fill import fetch_first
from stackops.sources.mirror import Mirror, default_folder
from stackops.sources.needs import match
from stackops.sources.record import Progress, Source
from stackops.spack_adapter import facility, workstation
from stackops.spack_adapter.local_settings import FILE_NAME


def _release(name: str, version: str, origin: str, cuda: str | None = None) -> Build:
    return Build(name, version, cuda=cuda, variants={"origin": origin}, namespace="abci")


def _alternatives(series: str) -> list[list[Build]]:
    """For each of NVIDIA's packages, upstream's archive and then its repack."""
    major = str(versions.major(series))
    toolkits = {
        "12": [("12.9.1", "upstream"), ("12.4.1", "debian")],
        "13": [("13.0.2", "upstream"), ("13.0.2", "pypi")],
    }
    return [
        [_release(TOOLKIT, version, origin) for version, origin in toolkits[major]],
        *(
            [_release(name, version, origin, cuda=major) for origin in ("upstream", "pypi")]
            for name, version in (("cudnn", f"9.13.0.50-{major}"), ("nccl", "2.28.9-1"))
        ),
    ]


def _sources(build: Build) -> list[Source]:
    return list(match(Stack(build.name, (build,)), catalog.saved()).sources)


def _obtainable(choices: Sequence[Sequence[Build]]) -> list[Build]:
    """Of each choice: what the mirror holds, else upstream's if its link is alive, else the repack.

    Nothing is downloaded, since these are gigabytes and preflight has not run yet.
    """
    mirror = Mirror(default_folder())
    held = [
        next((each for each in choice if all(map(mirror.holds, _sources(each)))), None)
        for choice in choices
    ]
    asked = [_sources(choice[0])[0] for choice, found in zip(choices, held) if not found]
    alive = set()
    if asked and not os.environ.get("STACKOPS_NO_UPSTREAM"):
        from stackops.sources.upstream import check_links

        alive = {source for source, link in check_links(asked).items() if link.state == "alive"}
    return [
        found or choice[0 if _sources(choice[0])[0] in alive else 1]
        for choice, found in zip(choices, held)
    ]


def _fetched_version(package: str, series: str, progress: Progress) -> str:
    """If none can be had, upstream's newest: preflight then names the file to bring."""
    source = fetch_first(package, series, progress=progress)
    known = (each for each in catalog.saved().everything() if each.package == package)
    return (source or next(each for each in known if versions.within(each.version, series))).version


def _fit_facility(folder: Path, progress: Progress) -> str:
    external = facility.usable_host_toolkit()
    choices = [
        choice
        for series in facility.SERIES
        for choice in _alternatives(series)
        if not (
            choice[0].role == "toolkit" and external and versions.within(external.version, series)
        )
    ]
    compiled = {
        name: _fetched_version(name, series, progress)
        for name, series in (("ucx", "1"), ("openmpi", "5"))
    }
    return facility.fit(folder, external, _obtainable(choices), compiled)


def can_be_fitted(folder: Path) -> bool:
    return f"path: {FILE_NAME}" in files.read_text(folder / "spack.yaml")


def fit(folder: Path, progress: Progress) -> str:
    """Write the environment's local.yaml, and say what the stack then holds."""
    if "gpu_checks" in files.read_text(folder / "spack.yaml"):
        return workstation.fit(folder, _fetched_version("openmpi", "4.1", progress))
    return _fit_facility(folder, progress)
