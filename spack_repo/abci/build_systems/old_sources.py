"""Helpers for building old software on a current system."""

import re
from pathlib import Path

from spack.package import EnvironmentModifications, InstallError, PackageBase


def replace_in(path: str, pattern: str, replacement: str) -> None:
    """Replace every match of a regular expression in a source file, or stop if there is none.

    Spack's filter_file does nothing when its pattern is missing, so a fix could be lost unseen.
    """
    file = Path(path)
    edited, count = re.subn(
        pattern.encode(), replacement.encode(), file.read_bytes(), flags=re.MULTILINE
    )
    if not count:
        raise InstallError(
            f"The recipe has a fix for {path}, but that file has no text that matches"
            f" '{pattern}'. The source is not the release that the recipe expects."
        )
    file.write_bytes(edited)


def use_empty_home(env: EnvironmentModifications, pkg: PackageBase) -> None:
    """Keep the build from reading or writing the packages and settings in the builder's home."""
    env.set("HOME", pkg.stage.path)
