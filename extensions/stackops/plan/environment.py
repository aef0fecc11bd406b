"""The digests by which a plan knows that its environment has not changed."""

from __future__ import annotations

import hashlib
from pathlib import Path

from stackops.base import files
from stackops.stack import spack_yaml


def digest(content: bytes) -> str:
    """The same for the same text, whatever its line ends and encoding."""
    return hashlib.sha256(files.decode(content, "replace").encode()).hexdigest()


def fingerprint(folder: Path) -> dict[str, str]:
    """A digest of each file that decides what the environment holds, wherever it is moved.

    site.yaml is left out: recording a new driver there is part of following a plan.
    """
    locks = [lock for lock in (folder / "spack.lock", folder / "reference.lock") if lock.exists()]
    digests: dict[str, str] = {}
    for path in (folder / "spack.yaml", *locks[:1], *spack_yaml.included_files(folder)):
        name = path.name if path.parent == folder else f"{path.parent.name}/{path.name}"
        digests[name] = digest(digests.get(name, "").encode() + files.read_bytes(path))
    return digests
