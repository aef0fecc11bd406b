"""Name the programs that this machine lacks, with the packages that have them."""

from __future__ import annotations

import shutil
from collections.abc import Iterable

from stackops.base.errors import StackopsError

#: Debian's package, then Red Hat's.
_PACKAGES = {
    "git": ("git", "git"),
    "gcc": ("gcc", "gcc"),
    "g++": ("g++", "gcc-c++"),
    "make": ("make", "make"),
    "patch": ("patch", "patch"),
    "perl": ("perl", "perl"),
    "tar": ("tar", "tar"),
    "bzip2": ("bzip2", "bzip2"),
    "xz": ("xz-utils", "xz"),
}
TO_BUILD = tuple(name for name in _PACKAGES if name != "git")


def require(programs: Iterable[str], purpose: str) -> None:
    missing = [name for name in programs if not shutil.which(name)]
    if not missing:
        return
    debian, red_hat = (" ".join(_PACKAGES[name][side] for name in missing) for side in (0, 1))
    raise StackopsError(
        f"{purpose} needs {', '.join(missing)}. Install with:\n"
        f"    Debian, Ubuntu:     apt install {debian}\n"
        f"    RHEL, Rocky, Alma:  dnf install {red_hat}"
    )
