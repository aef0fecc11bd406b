"""One job: the script that a node runs, and what is made of its output."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from stackops.base.errors import StackopsError
from stackops.fleet import invocation
from stackops.nodes import collector

END = "## end of stackops job"
MAX_OUTPUT_BYTES = 16 * 1024 * 1024
INTERRUPTED = "the run was interrupted"

_CHECKS = "## stackops checks"
_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")

#: The host of a job, or the two of an MPI pair.
Hosts = tuple[str, ...]


@dataclass(frozen=True)
class Script:
    """The same for every job of a round. A pair's hosts arrive as its one argument."""

    name: str
    text: str
    #: How long it may run on a node.
    seconds: int

    @staticmethod
    def arguments(hosts: Hosts) -> list[str]:
        return [",".join(hosts)] if len(hosts) > 1 else []


class Listener(Protocol):
    """Hears once of each job: its whole output, or why there is none."""

    def answered(self, hosts: Hosts, output: str) -> None: ...

    def failed(self, hosts: Hosts, reason: str) -> None: ...

    def waiting(self, status: str) -> None: ...


def check_host(name: str) -> None:
    """A name becomes a directory and an argument, so it must not look like a path or an option."""
    if not _HOST.fullmatch(name):
        raise StackopsError(
            f"'{name:.80}' is not a host name: use letters, digits, '.', '_' and '-' only"
        )


def _verify(arguments: Sequence[str], last_word: str = "") -> str:
    return (
        f"checks=$({shlex.join(invocation.verify(arguments))}{last_word} </dev/null)\n"
        f"printf '\\n%s\\n' '{_CHECKS}' \"$checks\"\n"
    )


def node_script(seconds: int, verify_arguments: Sequence[str] | None) -> Script:
    checks = "" if verify_arguments is None else _verify(verify_arguments)
    # A login banner may end in the middle of a line, and a report starts only at a line's start.
    report = collector.script().replace("\n", "\necho\n", 1)
    return Script("node.sh", f"{report}{checks}echo '{END}'\n", seconds)


def pair_script(seconds: int, verify_arguments: Sequence[str]) -> Script:
    checks = _verify(verify_arguments, ' --mpi-hosts "$1"')
    return Script("pair.sh", f"#!/bin/sh\n{checks}echo '{END}'\n", seconds)


def is_whole(output: str) -> bool:
    return f"\n{END}\n" in output


def last_line(output: str) -> str:
    """The last line of some output, which is usually its error message.

    It loses the report's marks, or a reason that quotes one would be read as a report.
    """
    lines = [line.strip() for line in output[-4000:].splitlines() if line.strip()]
    return re.sub(r"#+ *", "", lines[-1])[:200] if lines else ""


def node_report(output: str) -> str | None:
    """The collector's part, without the banners of prologs and login scripts."""
    report = collector.last_report(output)
    return report if collector.is_ended(report) else None


def checks_report(output: str) -> tuple[str, str]:
    """What `verify` printed on stdout, and its last words on stderr."""
    before, _, after = output.rpartition(f"\n{_CHECKS}\n")
    return after.partition(END)[0].strip(), last_line(before.rpartition(collector.END)[2])
