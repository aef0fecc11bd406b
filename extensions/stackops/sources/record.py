"""The record of one thing that a recipe downloads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

#: A download of several gigabytes that takes longer than this has stalled.
DOWNLOAD_SECONDS = 4 * 3600

Progress = Callable[[str], None]


class NotObtained(Exception):
    """One way of getting a source did not work. The message says why."""


@dataclass(frozen=True)
class Source:
    """A file pinned by its checksum, a repository pinned by a commit, or a file not pinned yet."""

    package: str
    version: str
    file: str
    url: str | None = None
    sha256: str | None = None
    #: What Spack appends to the checksum to name the file in a mirror, such as ".tar.gz".
    ending: str = ""
    commit: str | None = None
    #: The place in a mirror of a source that only Spack can fetch and pack.
    packed_path: str | None = None
    on_pypi: bool = False
    namespace: str = "abci"

    @property
    def label(self) -> str:
        return f"{self.package}@{self.version}"

    @property
    def title(self) -> str:
        return f"{self.file} at {self.commit[:7]}" if self.commit else self.file

    @property
    def path(self) -> str | None:
        """Its place in a mirror. A file has none until its checksum is known."""
        if self.sha256:
            return f"_source-cache/archive/{self.sha256[:2]}/{self.sha256}{self.ending}"
        return self.packed_path


@dataclass
class Attempts:
    """How the attempts to get one source ended."""

    #: The route that gave the source, if one did.
    route: str | None = None
    #: Why each route that was tried did not.
    refusals: dict[str, str] = field(default_factory=dict)
