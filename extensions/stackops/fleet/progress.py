"""Progress on stderr: a bar on a terminal, and an occasional line in a log."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

from stackops.base.errors import printable

_SECONDS_BETWEEN_LINES = 15

#: Takes the number of jobs that are done, and a few words on the rest.
Show = Callable[[int, str], None]


def say(text: str) -> None:
    """A lost terminal must not stop the run before it has cancelled its jobs."""
    with contextlib.suppress(OSError):
        print(f"stackops: {printable(text)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _bar(noun: str, total: int) -> Iterator[Show]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn(noun),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("", total=total)
    bar.start()
    try:
        yield lambda done, status: bar.update(task, completed=done, description=printable(status))
    finally:
        with contextlib.suppress(OSError):
            bar.stop()


@contextlib.contextmanager
def showing(noun: str, total: int) -> Iterator[Show]:
    if sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        with _bar(noun, total) as show:
            yield show
        return
    shown, when = "", time.monotonic()

    def log(done: int, status: str) -> None:
        nonlocal shown, when
        line = f"{done:,} of {total:,} {noun} done; {status}"
        if line != shown and time.monotonic() - when >= _SECONDS_BETWEEN_LINES:
            shown, when = line, time.monotonic()
            say(line)

    yield log
