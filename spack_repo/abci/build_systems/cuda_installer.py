"""Run the installer of CUDA 10.1 and later on a host that other users share.

It logs to a fixed file in /tmp, and crashes if that file is another user's.
"""

import contextlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from spack.package import Executable, ProcessError, which, working_dir

from .errors import SiteMustSupply

SHARED_LOG = Path("/tmp/cuda-installer.log")


def run_installer(runfile: str, options: Sequence[str], stage: Path) -> None:
    """It leaves no log in /tmp, whether or not it succeeds."""
    try:
        if os.geteuid() == 0:
            # As root it logs to /var/log.
            which("sh", required=True)(runfile, *options)
        elif _claim_shared_log():
            _run_with_shared_log(runfile, options, stage)
        else:
            _run_with_own_log(runfile, options, stage / "runfile")
    except ProcessError:
        # With --silent, the reason is nowhere else.
        for log in (stage / SHARED_LOG.name, stage / "runfile" / SHARED_LOG.name):
            if log.exists():
                print(log.read_text(errors="replace"))
        raise


def _claim_shared_log() -> bool:
    """Make the file this user's, unless another user has left it or is writing to it."""
    with contextlib.suppress(FileExistsError):
        SHARED_LOG.touch(exist_ok=False)
    try:
        return SHARED_LOG.lstat().st_uid == os.geteuid()
    except FileNotFoundError:
        return _claim_shared_log()  # Another install has just ended.


def _run_with_shared_log(runfile: str, options: Sequence[str], stage: Path) -> None:
    try:
        which("sh", required=True)(runfile, *options)
    finally:
        with contextlib.suppress(FileNotFoundError):
            shutil.move(SHARED_LOG, stage / SHARED_LOG.name)


def _run_with_own_log(runfile: str, options: Sequence[str], unpacked: Path) -> None:
    """Unpack the installer, and change its log's path to a relative one of the same length."""
    which("sh", required=True)(runfile, "--noexec", "--nox11", "--target", str(unpacked))
    installer, shared = unpacked / "cuda-installer", os.fsencode(SHARED_LOG)
    program = installer.read_bytes() if installer.exists() else b""
    if shared not in program:
        raise SiteMustSupply(
            f"NVIDIA's installer must write {SHARED_LOG}, which belongs to another user."
            " Ask that user or root to remove the file."
        )
    own = b"." + os.fsencode(SHARED_LOG.name).rjust(len(shared) - 1, b"/")
    installer.chmod(0o755)
    installer.write_bytes(program.replace(shared, own))
    with working_dir(str(unpacked)):
        Executable(str(installer))(*options)
