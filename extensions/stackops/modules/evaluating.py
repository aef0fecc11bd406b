"""Ask the site's module program what some modules would set."""

from __future__ import annotations

import os
from collections.abc import Sequence

from stackops.base import processes
from stackops.base.errors import StackopsError
from stackops.modules.trial import module_programs

_SECONDS = 120
# What the caller has loaded or set is not the user's. The first argument is the module program.
_SCRIPT = """
program=$1; shift
eval "$("$program" sh --force purge 2>/dev/null)"
unset LD_LIBRARY_PATH LD_PRELOAD
eval "$("$program" sh load "$@" || echo false)" || exit
/usr/bin/env -0
"""


def variables_with(names: Sequence[str]) -> dict[str, str]:
    programs = list(module_programs().values())
    if not programs:
        raise StackopsError(
            "--modules needs a module program, and neither MODULES_CMD nor LMOD_CMD names one."
            " Give the directories with --library-path instead."
        )
    if odd := [name for name in names if name.startswith("-")]:
        raise StackopsError(f"'{odd[0]}' is not the name of a module")
    command = ["/bin/sh", "-c", _SCRIPT, "modules", programs[-1], *names]
    done = processes.run(command, _SECONDS, env={**os.environ, "LMOD_IGNORE_CACHE": "1"})
    if done.returncode:
        reason = " ".join(done.stderr.split())[:400] or "it gave no reason"
        raise StackopsError(f"`module load {' '.join(names)}` fails: {reason}")
    return processes.variables_in(done.stdout)
