"""The command by which a node runs this very installation of stackops."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from stackops.base import paths

_PASSED_ON = ("STACKOPS_STATE", "STACKOPS_SITE_DIR", "SPACK_ROOT")
# Not PYTHONPATH, which would reach the Pythons of the frameworks that the checks start.
# The working directory leaves the path: a guard runs as root, wherever it was started.
_START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)];"
    " from stackops.cli import run; run()"
)


def verify(arguments: Sequence[str], **variables: str) -> list[str]:
    """It needs nothing from the node's environment, but the same paths as here."""
    own = {name: os.path.abspath(os.environ[name]) for name in _PASSED_ON if os.environ.get(name)}
    settings = [f"{name}={value}" for name, value in {**own, **variables}.items()]
    program = [sys.executable, "-c", _START, str(paths.PACKAGE.parent)]
    return ["env", *settings, *program, "verify", *arguments]
