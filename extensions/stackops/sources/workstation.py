"""Give a `workstation` environment an Open MPI whose source can be had here."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from stackops.base.errors import StackopsError
from stackops.sources.fill import fetch_first
from stackops.spack_adapter.workstation import fit


def prepare(folder: Path, progress: Callable[[str], None]) -> str:
    """Get the source, fit the environment to it and to this machine, and say what it holds."""
    # Of Debian's releases only 12 has the repack, so the others look there too.
    source = fetch_first("openmpi", "4.1", progress=progress, suites=["bookworm"])
    if source is None:
        raise StackopsError(
            "no source of Open MPI 4.1 can be had here. Bring an archive, run"
            " `stackops mirror add FILE`, and start again"
        )
    return fit(folder, source.version)
