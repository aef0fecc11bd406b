import errno
import fcntl
import os
import subprocess
import sys

import pytest

from stackops.base import locks
from stackops.base.errors import StackopsError

RIVAL = """
import pathlib, sys
from stackops.base import locks
with locks.locked(pathlib.Path(sys.argv[1]), "the thing", wait=sys.argv[2] == "wait"):
    print("got it")
"""


def rival(path, mode):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", RIVAL, path, mode], text=True, **pipes)


def test_a_second_process_is_refused_and_told_who_holds_the_lock(tmp_path):
    with locks.locked(tmp_path / "lock", "the thing", wait=False):
        out, err = rival(tmp_path / "lock", "refuse").communicate()
    assert not out and f"(process {os.getpid()} on " in err and "Try again" in err


def test_a_second_process_can_wait(tmp_path):
    with locks.locked(tmp_path / "lock", "the thing", wait=False):
        waiting = rival(tmp_path / "lock", "wait")
        assert "another stackops" in waiting.stderr.readline()
        assert waiting.poll() is None
    assert waiting.communicate()[0] == "got it\n"


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "lockf", unsupported)
    with locks.locked(tmp_path / "lock", "it", wait=True, required=False):
        pass
    required = locks.locked(tmp_path / "lock", "it", wait=True)
    with pytest.raises(StackopsError, match="Lustre"), required:
        pass
