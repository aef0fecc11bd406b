"""Run the collector on this machine.

It does without `base.processes`, whose imports alone take a third as long as nvidia-smi. The script
limits each of its probes, so it needs neither a time limit nor a watchdog.
"""

from __future__ import annotations

import os

SCRIPT = os.path.join(os.path.dirname(__file__), "collect.sh")
_SIGKILL, _SIGPIPE = 9, 13


class Run:
    def __init__(self, seconds: int | None = None, for_user: bool = False) -> None:
        settings = {"STACKOPS_PROBE_SECONDS": str(seconds)} if seconds else {}
        settings["STACKOPS_COLLECT_USER"] = "yes" if for_user else "no"
        self._output, its_end = os.pipe()
        self._pid = os.posix_spawn(
            "/bin/sh",
            ["sh", SCRIPT],
            {**os.environ, **settings},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, its_end, 1),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ],
            setpgroup=0,
            setsigdef=[_SIGPIPE],
        )
        os.close(its_end)

    def report(self) -> str:
        try:
            with open(self._output, "rb", closefd=False) as output:
                return output.read().decode(errors="replace")
        finally:
            self.stop()

    def stop(self) -> None:
        os.close(self._output)
        try:
            os.killpg(self._pid, _SIGKILL)
            os.waitpid(self._pid, 0)
        except (ProcessLookupError, ChildProcessError):
            return  # our parent ignores SIGCHLD, so the system has already reaped it


_early: list[Run] = []


def start_early() -> None:
    try:
        _early.append(Run())
    except OSError:
        return  # `started` tries again, at a time when the error can be reported


def started() -> Run:
    """The run that `start_early` began, or else a new one."""
    return _early.pop() if _early else Run()


def stop_unused() -> None:
    while _early:
        _early.pop().stop()
