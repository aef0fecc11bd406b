"""Know a CUDA toolkit by its files, or by what its module sets. Nothing of it is run."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from stackops.compat import versions
from stackops.compat.facts import Facts
from stackops.software import libraries
from stackops.software.trees import Tree
from stackops.survey.records import SHARED

HOME_VARIABLES = (
    *("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_DIR", "CUDADIR", "CUDA_INSTALL_PATH"),
    *("CUDATOOLKIT_HOME", "CUDA_TOOLKIT_ROOT_DIR", "EBROOTCUDA", "EBROOTCUDACORE"),
)
_RELEASE = r"([0-9]{1,2}\.[0-9](?:\.[0-9]{1,3})?)(?![0-9])"
_WORD = r"(?i)(?:^|/)(?:nvidia[-_/])?cuda(?:[-_]?(?:toolkit|core))?"
#: Cray's modules have the release of the HPC SDK first, as in cudatoolkit/23.9_12.2.
_NAMED = _WORD + r"(?:/toolkit)?[-_/]?(?:[0-9.]+_)?v?" + _RELEASE


def library_folders(tree: Tree, prefix: str) -> list[str]:
    found = (p for each in ("lib64", "lib", "targets/*/lib") for p in tree.glob(prefix, each))
    return list(dict.fromkeys(filter(None, map(tree.real, found))))


def _stated_in(tree: Tree, prefix: str) -> str | None:
    patterns = {
        "version.json": r'"cuda"\s*:\s*{[^}]*"version"\s*:\s*"([0-9]+\.[0-9](?:\.[0-9]\b)?)',
        "version.txt": f"CUDA Version {_RELEASE}",
    }
    found = (re.search(each, tree.text(f"{prefix}/{file}")) for file, each in patterns.items())
    return next((each[1] for each in found if each), None)


def _of_runtime(tree: Tree, prefix: str, facts: Facts) -> str | None:
    folders = library_folders(tree, prefix)
    runtimes = (path for each in folders for path in tree.glob(each, "libcudart.so*"))
    release = next(filter(None, (libraries.version_of(tree, p, facts) for p in runtimes)), None)
    return release and versions.series(release)


def at(tree: Tree, prefix: str, facts: Facts) -> str | None:
    """The release, if a toolkit is installed here. What only bundles CUDA's libraries is none."""
    if prefix in SHARED or tree.real(f"{prefix}/conda-meta"):
        return None
    has_nvcc = tree.is_file(f"{prefix}/bin/nvcc")
    return _stated_in(tree, prefix) or (_of_runtime(tree, prefix, facts) if has_nvcc else None)


def is_named_like_one(name: str) -> bool:
    return bool(re.match(_WORD + r"(?:$|/|[-_]?[0-9])", name))


def of_module(
    name: str, sets: Mapping[str, str], tree: Tree, facts: Facts
) -> tuple[str, str] | None:
    """The release and the prefix. An application that only points to a toolkit is none."""
    paths = f"{sets.get('PATH', '')}:{sets.get('LD_LIBRARY_PATH', '')}".split(":")
    folders = [os.path.normpath(each) for each in paths if each.startswith("/")]
    homes = [os.path.normpath(sets[each]) for each in HOME_VARIABLES if sets.get(each)]
    is_named = is_named_like_one(name)
    by_name = re.match(_NAMED, name)
    for prefix in dict.fromkeys([*homes, *map(os.path.dirname, folders)]):
        real = os.path.realpath(prefix)
        is_all = all(f"{os.path.realpath(each)}/".startswith(f"{real}/") for each in folders)
        if not (is_named or is_all) or real in SHARED:
            continue
        by_path = re.search(_NAMED, prefix)
        stated = by_name or (by_path if is_named or (prefix in homes and folders) else None)
        if not tree.is_folder(real):
            release = stated and stated[1]
        elif is_named:
            found = _stated_in(tree, real) or _of_runtime(tree, real, facts)
            release = found or (stated and stated[1])
        else:
            release = at(tree, real, facts) if folders else None
        if release:
            # The name may have the update's number, which the files lack.
            is_closer = by_name and versions.within(by_name[1], release)
            return by_name[1] if by_name and is_closer else release, real
    return None
