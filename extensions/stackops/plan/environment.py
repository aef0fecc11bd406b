"""What a plan reads from an environment's own files, beyond the lock."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from stackops.base import files
from stackops.base.errors import StackopsError
from stackops.spack_adapter import process
from stackops.stack import spec_text


def _mapping(value: Any, key: str) -> dict[str, Any]:
    """The section `key`, however it is spelt: Spack reads `key::` as "this scope alone"."""
    section = value.get(key, value.get(f"{key}:")) if isinstance(value, dict) else None
    return section if isinstance(section, dict) else {}


@lru_cache(maxsize=32)
def _parsed(text: str, origin: str) -> Any:
    from stackops.base import yaml_text

    return yaml_text.parse(text, origin)


def _read(path: Path) -> Any:
    """A plan asks for the same files a dozen times. The result is shared: don't change it."""
    return _parsed(files.read_text(path), str(path))


def _manifest(folder: Path) -> dict[str, Any]:
    path = folder / "spack.yaml"
    if not (manifest := _mapping(_read(path), "spack")):
        raise StackopsError(f"{path} is not a Spack environment: it has no `spack:` section")
    return manifest


def _included(folder: Path) -> Iterator[Path]:
    entries = _manifest(folder).get("include")
    for entry in entries if isinstance(entries, list) else ():
        name = str(entry.get("path", "") if isinstance(entry, dict) else entry)
        path = folder / process.expand_path(name, folder)
        if name and os.path.isdir(path):
            yield from sorted(path.glob("*.yaml"))
        elif path.name.endswith((".yaml", ".yml")) and os.path.isfile(path):
            yield path


def digest(content: bytes) -> str:
    """The same for the same text, whatever its line ends and encoding."""
    return hashlib.sha256(files.decode(content, "replace").encode()).hexdigest()


def fingerprint(folder: Path) -> dict[str, str]:
    """A digest of each file that decides what the environment holds, wherever it is moved.

    site.yaml is left out: recording a new driver there is part of following a plan.
    """
    locks = [lock for lock in (folder / "spack.lock", folder / "reference.lock") if lock.exists()]
    digests: dict[str, str] = {}
    for path in (folder / "spack.yaml", *locks[:1], *_included(folder)):
        name = path.name if path.parent == folder else f"{path.parent.name}/{path.name}"
        digests[name] = digest(digests.get(name, "").encode() + files.read_bytes(path))
    return digests


def _included_documents(folder: Path) -> list[Any]:
    return [_read(path) for path in _included(folder) if path.read_bytes().strip()]


def included_definitions(folder: Path) -> dict[str, list[str]]:
    """The specs that included files add to each named list."""
    found: dict[str, list[str]] = {}
    for document in _included_documents(folder):
        entries = document.get("definitions") if isinstance(document, dict) else None
        for entry in entries if isinstance(entries, list) else ():
            for name, specs in entry.items() if isinstance(entry, dict) else ():
                if isinstance(specs, list):
                    found.setdefault(name, []).extend(map(str, specs))
    return found


def _cuda_settings(folder: Path) -> list[dict[str, Any]]:
    documents = (_manifest(folder), *_included_documents(folder))
    return [_mapping(_mapping(each, "packages"), "cuda") for each in documents]


def external_toolkits(folder: Path) -> dict[str, str]:
    """The toolkits that the environment declares as installed: where each is, by version."""
    found = {}
    for settings in _cuda_settings(folder):
        externals = settings.get("externals")
        for external in externals if isinstance(externals, list) else ():
            spec = str(external.get("spec", "")) if isinstance(external, dict) else ""
            if version := spec_text.version_range(spec, "cuda"):
                found[version.lstrip("=")] = str(external.get("prefix", "its module"))
    return found


def may_build_toolkits(folder: Path) -> bool:
    return all(settings.get("buildable", True) for settings in _cuda_settings(folder))
