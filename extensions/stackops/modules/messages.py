"""What a publish tells its operator on stderr."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from stackops.base.errors import StackopsError, printable

_MOST_SHOWN = 20


def progress(message: str) -> None:
    print(f"stackops: {printable(message)}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    progress(f"warning: {message}")


def refuse_all(summary: str, faults: Iterable[str], cure: str = "") -> None:
    """Raise one error that lists the faults, if there are any."""
    lines = list(dict.fromkeys(faults))
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = [f"and {len(lines) - _MOST_SHOWN} more"]
    if lines:
        raise StackopsError("\n  ".join([f"{summary}:", *lines]) + (cure and f"\n{cure}"))
