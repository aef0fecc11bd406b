"""Show progress, run programs quietly, and end with one message when set-up cannot go on."""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from stackops.base import paths
from stackops.base.errors import StackopsError

_TAIL_LINES = 15
_HEARTBEAT_SECONDS = 30
_GRACE_SECONDS = 5


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def step(title: str) -> None:
    say(f"==> {title}")


def _stop(child: subprocess.Popen[bytes]) -> None:
    """End a child and all that it started, letting it tidy up first."""
    for sent in (signal.SIGINT, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(child.pid, sent)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS if sent == signal.SIGINT else None)


def logged(
    job: str, *command: str | Path, env: Mapping[str, str] | None = None, timeout: float = 0
) -> None:
    """Run a program with its output in a log. A failure shows the end of that log."""
    log = paths.state() / "logs" / f"{job.replace(' ', '-')}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    with open(log, "wb") as output:
        child = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            start_new_session=True,
        )
    try:
        while child.returncode is None:
            try:
                child.wait(timeout or _HEARTBEAT_SECONDS)
            except subprocess.TimeoutExpired:
                if timeout:
                    raise StackopsError(f"{job}: no answer in {timeout:g} s") from None
                last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                say(f"    {job}, {time.monotonic() - started:.0f} s: {last:.70}")
    finally:
        if child.returncode is None:
            _stop(child)
    if child.returncode:
        tail = log.read_text(errors="replace").strip().splitlines()[-_TAIL_LINES:]
        raise StackopsError("\n    ".join([f"{job} failed; the end of {log}:", *tail]))


@contextmanager
def alone() -> Iterator[None]:
    """Wait until no other set-up works in the state folder."""
    paths.state().mkdir(parents=True, exist_ok=True)
    with open(paths.state() / "setup.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("    waiting for another set-up in this checkout")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def guarded(name: str, main: Callable[[], int]) -> int:
    """The exit status of `main`, with errors and interrupts as one message."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    try:
        return main()
    except (StackopsError, OSError) as error:
        say(f"{name}: error: {error}")
        return 2
    except KeyboardInterrupt:
        say(f"{name}: interrupted; run it again to go on from here")
        return 130
