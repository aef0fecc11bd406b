"""The Spack that the project is pinned to, and the oldest that it works with."""

from __future__ import annotations

import re
from pathlib import Path

from stackops.base.errors import StackopsError
from stackops.compat import versions

#: The 1.2 line, 2026-06-16.
SPACK_COMMIT = "63943396d634faa92cb59474df3558ec9b9b2425"
#: v2026.03.0. Later releases download their compiler wrapper, so they cannot install offline.
PACKAGES_COMMIT = "0e093dad700a9be836b0d4aefc4bb5183e4990bd"

#: The environments use groups of specs, which came with 1.2.
OLDEST_SPACK = "1.2"


def require_recent(version: str, where: str | Path) -> None:
    if not versions.at_least(versions.series(version), OLDEST_SPACK):
        raise StackopsError(
            f"the Spack in {where} is {version}, and building with stackops needs {OLDEST_SPACK}"
            " or newer. verify, audit and plan work without Spack, as plain `stackops`"
        )


def check_spack(root: Path) -> None:
    """Refuse a Spack that is too old, without starting it."""
    try:
        source = (root / "lib" / "spack" / "spack" / "__init__.py").read_text(errors="replace")
    except OSError:
        return  # a wrapper script; Spack will speak for itself
    if found := re.search(r"^__version__ = ['\"]([^'\"]+)", source, re.MULTILINE):
        require_recent(found[1], root)
