"""The scripts in guards/, made to run this installation of stackops on one stack."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from stackops.fleet import invocation

KINDS = ("nhc", "slurm", "sge")

_SCRIPTS = Path(__file__).with_name("guards")
# Within NHC's watchdog of 30 s, so that the reason is verify's own and not "timed out".
_PROBE_SECONDS = 12
_VERIFY_SECONDS = 25


def _path() -> str:
    """The system's directories, and that of Slurm's commands where it is another."""
    folders = ["/usr/sbin", "/usr/bin", "/sbin", "/bin", "/usr/local/bin"]
    if scontrol := shutil.which("scontrol"):
        folders.append(os.path.dirname(os.path.abspath(scontrol)))
    return ":".join(dict.fromkeys(folders))


def script(kind: str, stack_arguments: Sequence[str]) -> str:
    limit = ["timeout", "-k", "2", str(_VERIFY_SECONDS)]
    verify = invocation.verify(stack_arguments, STACKOPS_PROBE_SECONDS=str(_PROBE_SECONDS))
    function = f'stackops_verify() {{\n    {shlex.join([*limit, *verify])} "$@"\n}}\n\n'
    parts = {
        "PATH": shlex.quote(_path()),
        "JUDGE": function + (_SCRIPTS / "judge.sh").read_text().rstrip(),
    }
    template = (_SCRIPTS / f"{kind}.sh").read_text()
    return re.sub(r"@(PATH|JUDGE)@", lambda match: parts[match[1]], template)
