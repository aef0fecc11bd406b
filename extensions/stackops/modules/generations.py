"""The generations under a root, and the link that makes one of them live.

ROOT/current -> generations/3/modules
ROOT/generations/3/{generation.json,modules/}
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stackops.base import files
from stackops.base.errors import StackopsError
from stackops.modules import disk
from stackops.modules.messages import progress, warn
from stackops.modules.tree import Tree

SCHEMA = 1
_RECORD = "generation.json"
_LIVE = re.compile(r"generations/([0-9]+)/modules")


@dataclass(frozen=True)
class Generation:
    number: int
    #: The one that was live when this was published.
    previous: int | None
    published: str
    user: str
    #: The folder of the documented paths.
    apps: str
    tree: Tree


def folder_of(root: Path, number: int) -> Path:
    return root / "generations" / str(number)


def numbers(root: Path) -> list[int]:
    folder = root / "generations"
    names = os.listdir(folder) if folder.is_dir() else []
    return sorted(int(name) for name in names if re.fullmatch("0|[1-9][0-9]*", name))


def require_any(root: Path) -> None:
    if not numbers(root):
        raise StackopsError(f"nothing is published in {root}")


def live_number(root: Path) -> int | None:
    current = root / "current"
    if not os.path.lexists(current):
        return None
    if current.is_symlink() and (found := _LIVE.fullmatch(os.readlink(current))):
        return int(found[1])
    raise StackopsError(f"{current} was not made by stackops; move it away, or use another --root")


def _digest(fields: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def record_text(generation: Generation) -> str:
    fields = vars(generation)
    return json.dumps({"schema": SCHEMA, "sha256": _digest(fields), **fields}) + "\n"


def read_record(path: Path) -> Generation:
    fields = files.read_json(path)
    if not isinstance(fields, dict) or "schema" not in fields:
        raise StackopsError(f"{path} is not the record of a generation")
    if (schema := fields.pop("schema")) != SCHEMA:
        raise StackopsError(f"{path} has format {schema!r:.20}, and this stackops reads {SCHEMA}")
    if fields.pop("sha256", None) != _digest(fields):
        raise StackopsError(f"{path} is damaged or was edited: its checksum is wrong")
    return Generation(**fields)


def read(root: Path, number: int) -> Generation:
    if not folder_of(root, number).is_dir():
        kept = ", ".join(map(str, numbers(root))) or "none"
        raise StackopsError(f"{root} has no generation {number}; it keeps: {kept}")
    return read_record(folder_of(root, number) / _RECORD)


def read_live(root: Path) -> Generation:
    number = live_number(root)
    if number is None:
        raise StackopsError(f"nothing is published in {root}")
    return read(root, number)


def read_all(root: Path) -> dict[int, Generation]:
    """The kept generations. One that is damaged must not stand in the way of its cure."""
    found = {}
    for number in numbers(root):
        try:
            found[number] = read(root, number)
        except StackopsError as error:
            warn(f"generation {number} is skipped: {error}")
    return found


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Wait for the other writers of this root. A killed one's lock goes with its process."""
    live_number(root)
    disk.make_folders(root / "generations")
    descriptor = os.open(root / ".lock", os.O_RDWR | os.O_CREAT, 0o664)
    try:
        if (status := os.fstat(descriptor)).st_uid == os.geteuid():
            os.fchmod(descriptor, status.st_mode & 0o777 | disk.READABLE)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                raise StackopsError(
                    f"cannot lock {root}: {error.strerror}; mount it with locks (Lustre: -o flock)"
                ) from None
            progress(f"waiting for another stackops that is changing {root}")
            fcntl.lockf(descriptor, fcntl.LOCK_EX)
        shutil.rmtree(_aside(root), ignore_errors=True)
        yield
    finally:
        os.close(descriptor)


def _aside(root: Path) -> Path:
    """Where a generation is while it is written or deleted."""
    return root / "generations" / ".aside"


@contextmanager
def drafted(root: Path, generation: Generation, texts: Mapping[str, str]) -> Iterator[Path]:
    """Yield the tree, written aside. It gets its number only if the block ends well."""
    draft = _aside(root)
    try:
        contents = {f"modules/{name}": text for name, text in texts.items()}
        disk.make_folders(draft / "modules")
        disk.write_all(draft, {**contents, _RECORD: record_text(generation)})
        disk.flush(draft / "modules")
        disk.flush(draft)
        yield draft / "modules"
        draft.rename(folder_of(root, generation.number))
        disk.flush(draft.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def differing(root: Path, number: int, texts: Mapping[str, str]) -> list[str]:
    """The files that a kept generation lacks, or holds with another text."""
    tree = folder_of(root, number) / "modules"

    def holds(name: str) -> bool:
        try:
            return (tree / name).read_bytes() == texts[name].encode()
        except OSError:
            return False

    return [name for name in texts if not holds(name)]


def amend(root: Path, generation: Generation, texts: Mapping[str, str]) -> None:
    """Bring a kept generation up to `texts`, one whole file at a time."""
    folder = folder_of(root, generation.number)
    for name in differing(root, generation.number, texts):
        disk.make_folders((folder / "modules" / name).parent)
        files.write_whole(folder / "modules" / name, texts[name], disk.READABLE)
    if read(root, generation.number) != generation:
        files.write_whole(folder / _RECORD, record_text(generation), disk.READABLE)


def switch(root: Path, number: int) -> None:
    disk.point(root / "current", f"generations/{number}/modules")
    disk.flush(root)


def delete(root: Path, number: int) -> None:
    folder_of(root, number).rename(_aside(root))
    shutil.rmtree(_aside(root))
