"""What people put into a generation, or changed there. Its only copy is never destroyed."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from stackops.base import files
from stackops.base.messages import refuse_all, some, warn
from stackops.modules import modulefiles


class Handwritten(NamedTuple):
    """Paths below a generation's modules/."""

    added: list[str]
    edited: list[str]
    #: The files that are as stackops wrote them.
    own: list[str]


def found_in(tree: Path) -> Handwritten:
    found = Handwritten([], [], [])
    for folder, below, names in os.walk(tree):
        links = [name for name in below if os.path.islink(os.path.join(folder, name))]
        for path in (os.path.join(folder, name) for name in sorted([*names, *links])):
            name = os.path.relpath(path, tree)
            content = b"" if os.path.islink(path) else Path(path).read_bytes()
            if not modulefiles.is_written_by_stackops(content):
                found.added.extend([] if name.endswith(".part") else [name])
            else:
                (found.own if modulefiles.is_unedited(content) else found.edited).append(name)
    return found


def _copy(source: Path, target: Path) -> None:
    files.make_public_directories(target.parent)
    if source.is_symlink():
        files.replace_link(target, os.readlink(source))
    else:
        files.write_whole(target, source.read_bytes(), source.stat().st_mode & 0o777)


def _is_copy(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and os.readlink(one) == os.readlink(other)
    return other.is_file() and one.read_bytes() == other.read_bytes()


def carry(live: Path, new: Path, names: Collection[str], written: Collection[str]) -> None:
    """Copy added files from the live tree into the one that replaces it."""
    refuse_all(
        f"these files in {live} were not written by stackops, and it now needs their names",
        (name for name in names if name in written or (new / name).is_dir()),
        "Move them to another directory on MODULEPATH, or delete them.",
    )
    for name in names:
        if not _is_copy(live / name, new / name):
            _copy(live / name, new / name)


def rescue(root: Path, tree: Path, names: Collection[str]) -> None:
    """Move files of a generation to ROOT/rescued, unless the live tree has the same."""
    live = root / "current"
    unique = [
        n for n in names if live.resolve() == tree.resolve() or not _is_copy(tree / n, live / n)
    ]
    place = root / "rescued" / tree.parent.name
    for name in unique:
        target = place / name
        while os.path.lexists(target):
            target = target.with_name(f"{target.name}.again")
        files.make_public_directories(target.parent)
        shutil.move(tree / name, target)
    if unique:
        warn(f"someone wrote or edited {some(unique)} by hand; the files are now in {place}")
