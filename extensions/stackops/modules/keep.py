"""Keep `spack gc` away from the builds that kept generations point to."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from stackops.base import files
from stackops.modules.disk import READABLE, make_folders
from stackops.modules.messages import warn
from stackops.modules.tree import Tree


def keep_builds(root: Path, trees: Iterable[Tree]) -> None:
    """Protect the Spack builds of these trees, and no others."""
    builds = {
        choice["hash"]: choice
        for tree in trees
        for module in tree["modules"].values()
        for choice in module["builds"]
        if choice["hash"]
    }
    folder = root / "kept"
    if not builds and not folder.exists():
        return
    from stackops.spack_adapter import process

    if not process.find_spack():
        warn("no Spack was found, so nothing keeps `spack gc` from the published builds")
        return
    make_folders(folder)
    prefixes = {digest: choice["prefix"] for digest, choice in builds.items()}
    files.write_whole(folder / "wanted.json", json.dumps(prefixes), READABLE)
    answer = process.ask("keep_builds", folder, job="protecting the builds from `spack gc`")
    if unknown := sorted({builds[digest]["label"] for digest in answer["unknown"]}):
        warn(f"not in this Spack's store, so not protected from `spack gc`: {', '.join(unknown)}")
    if answer["unregistered"]:
        warn(f"{answer['unregistered']}; so add `-e {folder}` to every `spack gc -E`")
