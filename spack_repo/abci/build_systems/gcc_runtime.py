"""Keep an old gcc's run-time libraries from hiding the system's newer ones.

A process loads one libstdc++.so.6. If that is gcc 4.8.5's, then cmake, ICU and every other C++
program or library of the system fails in it. The newer library runs the old compiler's programs
too, so distributions ship their old compilers with it, and the gcc recipe does the same.
"""

import re
import shutil
from pathlib import Path
from typing import Optional

from spack.package import which

#: Each has kept its name since gcc 4.6 or earlier, and has only gained symbols.
_LIBRARIES = (
    *("libstdc++.so.6", "libgcc_s.so.1", "libgomp.so.1"),
    *("libquadmath.so.0", "libatomic.so.1", "libgfortran.so.5"),
)
# Not PATH: during a build, or with a module loaded, that finds the compiler in question.
_SYSTEM_PATH = ["/usr/bin", "/bin"]


def system_library(name: str) -> Optional[Path]:
    """The operating system's copy of one of gcc's libraries."""
    gcc = which("gcc", path=_SYSTEM_PATH)
    found = Path(gcc(f"-print-file-name={name}", output=str).strip() if gcc else name)
    return found.resolve() if found.is_absolute() else None


def _symbol_versions(library: Path) -> set[str]:
    """Such as GLIBCXX_3.4.19: those that the library defines."""
    objdump = which("objdump", required=True)
    headers = objdump("-p", str(library), output=str, extra_env={"LC_ALL": "C"})
    return set(re.findall(r"^\d+ 0x\w+ 0x\w+ (\S+)$", headers, re.MULTILINE))


def outdated_libraries(folder: Path) -> dict[Path, Path]:
    """The libraries in `folder` that the system has in a later release, each with that file."""
    pairs = {folder / name: system_library(name) for name in _LIBRARIES if (folder / name).exists()}
    return {
        own: system
        for own, system in pairs.items()
        if system and _symbol_versions(own) < _symbol_versions(system)
    }


def replace_outdated_libraries(folder: Path) -> None:
    """Copies and not links, since the compute nodes may lack some of the build host's libraries."""
    for own, system in outdated_libraries(folder).items():
        old = own.resolve()
        names = [path for path in folder.iterdir() if path.resolve() == old]
        for path in names:
            path.unlink()
        shutil.copy(system, own)
        for path in names:
            if path.suffix == ".so":
                path.symlink_to(own.name)
