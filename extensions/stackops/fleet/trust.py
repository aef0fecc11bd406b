"""Which user a guard runs stackops as. Root never runs what another user can write."""

from __future__ import annotations

import os
import pwd
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from stackops.base import paths, processes
from stackops.base.errors import StackopsError
from stackops.base.messages import some

_BY_ANYONE = "-perm -002"
_BY_OTHERS = f"! -user 0 -o {_BY_ANYONE} -o -perm -020 ! -group 0"
_SECONDS = 60


def _existing(places: Iterable[Path | str]) -> list[str]:
    return list(dict.fromkeys(os.path.abspath(each) for each in places if os.path.exists(each)))


def _find(stack_files: Sequence[Path], test: str, action: str = "-print") -> str:
    """A shell command that lists what stackops runs or reads, as far as `test` holds for it."""
    python = [each for each in sys.path if each and each != os.getcwd()]
    spack = [
        paths.state(),
        paths.state() / "config",
        Path(os.environ.get("SPACK_ROOT") or paths.state()),
    ]
    shallow = _existing([sys.executable, sys.prefix, *python, *spack, *stack_files])
    deep = [*_existing([paths.PACKAGE, paths.SITE_CONFIG, paths.RECIPES]), str(paths.site_files())]
    above = _existing(
        parent
        for each in (*shallow, *deep)
        for p in (Path(each), Path(each).resolve())
        for parent in p.parents
    )
    # In a sticky directory such as /tmp, others cannot replace what is there.
    return "; ".join(
        f"find -L {shlex.join(places)} {scope} \\( {test} \\) {action}"
        for places, scope in (
            (above, "-maxdepth 0 ! -perm -1000"),
            (shallow, "-maxdepth 1 ! -type l"),
            (deep, "! -type l"),
        )
    )


def find_unsafe_for_root(stack_files: Sequence[Path]) -> str:
    return _find(stack_files, _BY_OTHERS)


def _found(command: str) -> list[str]:
    return processes.run(["/bin/sh", "-c", command], _SECONDS).stdout.splitlines()


def user_for(stack_files: Sequence[Path], programs: Sequence[str]) -> str:
    """The maker of the guard; or for root, the one other user who owns some of the installation.

    Root itself runs the scheduler's `programs`, and nvidia-smi.
    """
    writable = _found(_find([*stack_files, *(Path(each).parent for each in programs)], _BY_ANYONE))
    if writable:
        raise StackopsError(
            f"every user can write to {some(writable, 3)}, and so make the guard run anything."
            " Remove that right with `chmod o-w`, and make the guard again."
        )
    owners = {os.geteuid()}
    if not os.geteuid() and (unsafe := _found(find_unsafe_for_root(stack_files))):
        owners = {os.stat(path).st_uid for path in unsafe}
        if len(owners) > 1 or 0 in owners:
            raise StackopsError(
                f"users other than root can write to {some(unsafe, 3)}. Make the guard as the user"
                " who owns the stack, or give these files to root."
            )
    try:
        return pwd.getpwuid(owners.pop()).pw_name
    except KeyError as error:
        raise StackopsError(f"the guard's user has no account: {error}") from None
