"""Keep two stackops processes from changing the same thing at once."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stackops.base import files, messages
from stackops.base.errors import StackopsError


def is_lock_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.read_bytes().startswith(b"process ")


@contextmanager
def locked(path: Path, what: object, *, wait: bool, required: bool = True) -> Iterator[None]:
    """Hold the lock file `path`, which protects `what`. The lock ends when its process does.

    If another process holds it, wait or refuse. If the file system has no locks, refuse where the
    lock is `required`, and else go on without it.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except OSError as error:
        raise StackopsError(f"cannot change {what}: {error.strerror} ({path})") from None
    try:
        if (status := os.fstat(descriptor)).st_uid == os.geteuid():
            os.fchmod(descriptor, status.st_mode & 0o777 | 0o644 | files.shared_bits(path.parent))
        try:
            # Unlike flock, this kind of lock holds between the hosts of GPFS too.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                holder = os.read(descriptor, 200).decode(errors="replace").strip() or "just started"
                busy = f"another stackops ({holder}) is working on {what}"
                if not wait:
                    raise StackopsError(f"{busy}. Try again when it has ended.") from None
                messages.progress(f"{busy}; waiting for it to end")
                fcntl.lockf(descriptor, fcntl.LOCK_EX)
            elif required:
                raise StackopsError(
                    f"cannot lock {path}: {error.strerror}. Mount the file system with support"
                    " for locks (on Lustre, the option is flock)."
                ) from None
        with suppress(OSError):  # a rollback must work on a full disk
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, f"process {os.getpid()} on {os.uname().nodename}\n".encode(), 0)
        yield
    finally:
        os.close(descriptor)
